"""Replays a function's kernels as one CUDA graph, which saves the time of launching each."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from rdfs.core.errors import first_line

# Libraries allocate and pick algorithms in their first calls, which a graph must not record.
_CALLS_BEFORE_CAPTURE = 3


class CaptureError(Exception):
    """The function could not be captured. Nothing of it has run."""


class Graphed:
    """Runs a function eagerly at first, and then replays it as a CUDA graph.

    Call it with the same function each time, on tensors of fixed shapes. The function must not wait
    for the device. It is not kept, so its owner is freed at once.
    """

    def __init__(self, stream: torch.cuda.Stream) -> None:
        self.stream, self.calls = stream, 0

    def __call__(self, function: Callable[..., None], *inputs: Tensor) -> None:
        with torch.cuda.device(self.stream.device):
            if self.calls < _CALLS_BEFORE_CAPTURE:
                self._warm_up(function, *inputs)
            else:
                if self.calls == _CALLS_BEFORE_CAPTURE:
                    self._capture(function, *inputs)
                for recorded, given in zip(self._inputs, inputs, strict=True):
                    recorded.copy_(given)
                self._graph.replay()
        self.calls += 1

    def _warm_up(self, function: Callable[..., None], *inputs: Tensor) -> None:
        self.stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self.stream):
                function(*inputs)
        finally:
            torch.cuda.current_stream().wait_stream(self.stream)

    def _capture(self, function: Callable[..., None], *inputs: Tensor) -> None:
        try:
            self._inputs, self._graph = (
                [tensor.clone() for tensor in inputs],
                torch.cuda.CUDAGraph(),
            )
            # NCCL's watchdog polls the device, which would abort a capture in the global mode.
            graph = torch.cuda.graph(
                self._graph, stream=self.stream, capture_error_mode="thread_local"
            )
            with _recoverable(self.stream.device), graph:
                function(*self._inputs)
        except Exception as error:
            raise CaptureError(first_line(error)) from None


@contextmanager
def _recoverable(device: torch.device) -> Iterator[None]:
    """A capture that fails leaves its stream current, and the random generator in capture mode."""
    generators = torch.cuda.default_generators[device.index : device.index + 1]
    states = [generator.clone_state() for generator in generators]
    was_collecting = gc.isenabled()
    gc.disable()  # To free another graph during a capture is an error.
    try:
        with torch.cuda.stream(torch.cuda.current_stream()):
            yield
    except Exception:
        for generator, state in zip(generators, states, strict=True):
            generator.graphsafe_set_state(state)
        raise
    finally:
        if was_collecting:
            gc.enable()
