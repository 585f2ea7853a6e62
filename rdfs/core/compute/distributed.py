"""The ranks of a `torchrun` launch. Without one, a process is the only rank."""

import atexit
import os
import platform
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any

import torch
from torch import Tensor, distributed

from rdfs.core.errors import RdfsError

# A rank may wait for another's whole training run. If one dies, torchrun ends the rest.
_PATIENCE = timedelta(days=14)
_alone = ContextVar("alone", default=False)


@dataclass(frozen=True)
class DistributedContext:
    """This process's place among the ranks. All ranks must call each method at the same point."""

    rank: int = 0
    world_size: int = 1

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    def run_on_rank_zero[T](self, work: Callable[[], T]) -> T:
        """Only rank 0 does the work. All ranks wait, and get its result or its error."""
        if self.world_size == 1:
            return work()
        message: list[Any] = [None, None]
        if self.is_rank_zero:
            try:
                with alone():
                    message[0] = work()
            except RdfsError as error:
                message[1] = error
        distributed.broadcast_object_list(message, src=0)
        if message[1]:
            raise message[1]
        return message[0]

    def all_reduce_sum(self, tensors: Sequence[Tensor]) -> None:
        """Replaces each tensor by its sum over the ranks, in one message."""
        if self.world_size > 1 and tensors:
            joined = torch.cat([tensor.flatten() for tensor in tensors])
            # Gloo knows only the CPU and CUDA, and NCCL only CUDA.
            joined = joined.to("cuda" if distributed.get_backend() == "nccl" else joined.device)
            if joined.is_mps or (joined.is_cuda and _ranks_share_a_gpu(joined.device)):
                joined = joined.cpu()
            distributed.all_reduce(joined)
            for tensor, sums in zip(
                tensors, joined.split([t.numel() for t in tensors]), strict=True
            ):
                tensor.copy_(sums.view(tensor.shape))

    def distribute_jobs(self, jobs: Iterable[Callable[[], object]]) -> None:
        """Each job is done by one rank, whichever is free first. Returns when all are done."""
        store = distributed.group.WORLD.get_group_store()  # type: ignore[union-attr]
        # The store outlives ranks that torchrun restarts, so rank 0 names the counter.
        counter = self.run_on_rank_zero(lambda: f"rdfs/{os.urandom(8).hex()}")
        mine = store.add(counter, 1)
        for number, job in enumerate(jobs, 1):
            if number == mine:
                with alone():
                    job()
                mine = store.add(counter, 1)
        # A barrier would go through NCCL, which refuses two ranks on one GPU.
        self.all_reduce_sum([torch.zeros(1)])


def distributed_context() -> DistributedContext:
    """The caller's process group, or that of the launch, which is joined on first use."""
    if _alone.get() or not distributed.is_available():
        return DistributedContext()
    if not distributed.is_initialized():
        if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "MASTER_ADDR" not in os.environ:
            return DistributedContext()
        backend = "gloo"
        if torch.cuda.is_available() and distributed.is_nccl_available():
            backend = "cpu:gloo,cuda:nccl"
            torch.cuda.set_device(local_rank() % torch.cuda.device_count())
        distributed.init_process_group(backend, timeout=_PATIENCE)
        atexit.register(_leave)
    return DistributedContext(distributed.get_rank(), distributed.get_world_size())


@cache
def _ranks_share_a_gpu(device: torch.device) -> bool:
    """NCCL refuses that. Where the group has Gloo too, the sums then go through the CPU."""
    if distributed.get_backend() == "nccl":
        return False
    gpus: list[Any] = [None] * distributed.get_world_size()
    own = (platform.node(), os.environ.get("CUDA_VISIBLE_DEVICES"), device.index)
    distributed.all_gather_object(gpus, own)
    return len(set(gpus)) < len(gpus)


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


@contextmanager
def alone() -> Iterator[None]:
    """What runs inside does not involve the other ranks."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", "0"))


def ranks_on_this_machine() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
