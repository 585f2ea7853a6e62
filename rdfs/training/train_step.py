"""One optimisation step, as fast as the device allows. Networks and heads both train on it."""

import math
import operator
from collections.abc import Callable, Sequence
from itertools import product

import torch
from torch import Tensor, nn

from rdfs.core.compute.batches import AdaptiveBatches
from rdfs.core.compute.devices import autocast
from rdfs.core.compute.distributed import DistributedContext
from rdfs.core.compute.layout import fast_layout, lay_out
from rdfs.core.errors import ModelError, first_line, is_out_of_memory
from rdfs.core.progress import going_on_without
from rdfs.training.cuda_graph import CaptureError, Graphed
from rdfs.training.optimisers import Optimisers
from rdfs.training.recipes import Recipe

_ALONE = DistributedContext()


class TrainStep:
    """A step in 16 bits and channels-last, replayed from CUDA graphs where `graph` allows.

    If any of these fails on the device or in the model, training goes on without it.

    Args:
        loss_of: the mean loss, from the share of the steps that is done and some rows of each of
            the batch's tensors.
        rows: how many rows all ranks' batches have together. With it, a batch that does not fit
            the device is taken in parts.
    """

    def __init__(
        self,
        model: nn.Module,
        loss_of: Callable[..., Tensor],
        recipe: Recipe,
        dtype: torch.dtype,
        *,
        graph: bool,
        rows: int | None = None,
        ranks: DistributedContext = _ALONE,
    ) -> None:
        self.model, self.loss_of = model, loss_of
        self.recipe, self.rows, self.ranks = recipe, rows, ranks
        self.trained = [weight for weight in model.parameters() if weight.requires_grad]
        self.device = self.trained[0].device
        # Precisions and layouts, from the fastest.
        layouts = (fast_layout(self.device), torch.contiguous_format)
        self._modes = [*dict.fromkeys(product((dtype, torch.float32), layouts))]
        self.dtype, self.layout = self._modes[0]
        lay_out(model, self.layout)
        self.use_graph = graph and self.device.type == "cuda" and dtype != torch.float16
        self.optimisers = Optimisers(self.trained, recipe, dtype, self.use_graph)
        self._progress = torch.zeros((), device=self.device)  # A tensor, which a graph can read.
        self._parts = AdaptiveBatches(math.ceil(rows / ranks.world_size)) if rows else None
        self._part_size = self._parts.size if self._parts else recipe.batch_size
        self._has_stepped = False
        self.forget_graph()

    def __call__(self, step: int, *batch: Tensor) -> Tensor:
        """Take step number `step`. Returns this rank's loss without waiting for the device."""
        self._progress.fill_(step / self.recipe.steps)
        self._differentiate_in_any_mode(batch)
        if self.ranks.world_size > 1:
            self._all_reduce_gradients()
        self.optimisers.set_rate(self.recipe.rate_at(step))
        self._run(self._run_update, self.optimisers.step)
        return self._loss

    def forget_graph(self) -> None:
        """Call this when the network starts to compute something else."""
        # The gradients and the update are apart, as the ranks exchange gradients in between.
        self._run_backward: Callable[..., None] = operator.call
        self._run_update: Callable[..., None] = operator.call
        if self.use_graph:
            stream = torch.cuda.Stream(self.device)
            self._run_backward, self._run_update = Graphed(stream), Graphed(stream)

    def close(self) -> None:
        """Free the graphs, and the gradients that lie in their memory."""
        self.use_graph = False
        self.forget_graph()
        self.optimisers.zero_grad()

    def _differentiate_in_any_mode(self, batch: Sequence[Tensor]) -> None:
        # A first step that fails must leave no trace, or a resumed run would differ.
        undo = _snapshot(self.model, self.device) if not self._has_stepped else lambda: None
        (fast_type, fast), cause = self._modes[0], None
        while True:
            try:
                self._differentiate(batch)
                break
            except RuntimeError as error:
                if is_out_of_memory(error):
                    raise
                cause = cause or first_line(error)
                if len(self._modes) == 1:
                    raise ModelError(f"the network does not train: {first_line(error)}") from error
            undo()
            self._take_next_mode()
        self._has_stepped = True
        if cause and self.dtype != fast_type:
            going_on_without("16-bit training", cause)
        if cause and self.layout != fast:
            going_on_without("channels-last", cause)

    def _take_next_mode(self) -> None:
        del self._modes[0]
        self.dtype, self.layout = self._modes[0]
        self.optimisers.zero_grad()
        lay_out(self.model, self.layout)
        self.optimisers.rebuild(self.dtype)
        self.forget_graph()

    def _differentiate(self, batch: Sequence[Tensor]) -> None:
        def in_parts_of(size: int) -> None:
            if size != self._part_size:
                self._part_size = size
                self.forget_graph()
            self._run(self._run_backward, self._find_gradients, *batch)

        if self._parts:
            self._parts.attempt(in_parts_of)
        else:
            in_parts_of(self._part_size)

    def _run(
        self, runner: Callable[..., None], function: Callable[..., None], *inputs: Tensor
    ) -> None:
        try:
            runner(function, *inputs)
        except CaptureError as error:
            going_on_without("CUDA graphs", str(error))
            self.use_graph = False
            self.forget_graph()
            function(*inputs)

    def _find_gradients(self, *batch: Tensor) -> None:
        self.optimisers.zero_grad()
        losses = []
        for part in zip(*(tensor.split(self._part_size) for tensor in batch), strict=True):
            share = len(part[0]) / (self.rows or len(batch[0]))
            with autocast(self.device, self.dtype):
                loss = self.loss_of(self._progress, *part) * share
            self.optimisers.scaler.scale(loss).backward()
            losses.append(loss.detach())
        self._loss = torch.stack(losses).sum()

    def _all_reduce_gradients(self) -> None:
        # A user's network may skip a layer on one rank and not on another.
        for weight in self.trained:
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
        self.ranks.all_reduce_sum(
            [weight.grad for weight in self.trained if weight.grad is not None]
        )


def _snapshot(model: nn.Module, device: torch.device) -> Callable[[], None]:
    """A function that puts the model's statistics and the random state back as they are now."""
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    accelerator = None if device.type == "cpu" else torch.get_device_module(device)
    on_cpu, on_device = torch.get_rng_state(), accelerator and accelerator.get_rng_state(device)

    def undo() -> None:
        for buffer, before in buffers:
            buffer.copy_(before)
        torch.set_rng_state(on_cpu)
        if accelerator:
            accelerator.set_rng_state(on_device, device)

    return undo
