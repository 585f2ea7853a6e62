"""Calls anyone's model, and reads its output as logits. Every part of rdfs does so through here."""

from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rdfs.core.compute.devices import device_of, evaluating, with_gradients
from rdfs.core.compute.precision import allow_older_flags
from rdfs.core.errors import ModelError, NotANumberError

# Stands for an infinite logit, so that differences of logits stay numbers.
_LARGEST_LOGIT = 1e6
# The autograd nodes of layers that make logits, and of functions that make probabilities.
_LINEAR = ("Addmm", "Addmv", "Mm", "Mv", "Bmm", "Baddbmm", "Convolution", "Linear")
_SQUASHING = ("Sigmoid", "Softmax", "Hardsigmoid", "Tanh", "Exp", "Erf", "Reciprocal")


class LogitModel(nn.Module):
    """A model that needs no adapter: it gives N×classes logits, and leaves its input as it is."""

    def suspicion_in(self, logits: Tensor) -> Tensor:
        """Its logits as N scores. Above zero is manipulated."""
        return scores_of(logits)

    def enough_to_try(self, images: Tensor) -> Tensor:
        """As much of these images as it takes to find out how the model behaves."""
        return images


class Adapter(LogitModel):
    """Any classifier as a `LogitModel`."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self._read = model, LogitReader()

    def forward(self, images: Tensor) -> Tensor:
        return self._read(self.model, images).to(images.device)


def adapted(model: nn.Module) -> LogitModel:
    return model if isinstance(model, LogitModel) else Adapter(model)


def dtype_of(model: nn.Module, default: torch.dtype = torch.float32) -> torch.dtype:
    """The type of the model's weights."""
    weights = chain(model.parameters(), model.buffers())
    return next((weight.dtype for weight in weights if weight.is_floating_point()), default)


def call(model: nn.Module, inputs: Tensor, *, copy: bool = True) -> Any:
    """The model's output for inputs that are moved to its weights' device and type.

    With `copy`, the model gets inputs of its own, which it may change in place. They are then
    in the plain layout, as its `view` calls expect.
    """
    weights = (weight for weight in model.parameters() if weight.is_floating_point())
    like = next(weights, inputs)
    layout = torch.contiguous_format if copy else torch.preserve_format
    device = device_of(model, inputs.device)
    try:
        return model(inputs.to(device, like.dtype, copy=copy, memory_format=layout))
    except RuntimeError as error:
        if not allow_older_flags(error):
            raise
    return call(model, inputs, copy=copy)


def two_classes(logits: Tensor) -> Tensor:
    """N or N×1 logits as N×2: a single logit is that of class 1. More logits pass through."""
    logits = logits[:, None] if logits.ndim == 1 else logits
    return torch.cat([torch.zeros_like(logits), logits], dim=1) if logits.shape[1] == 1 else logits


def scores_of(logits: Tensor) -> Tensor:
    """A detector's N×2 logits as N scores. Above zero is manipulated."""
    require_two_classes(logits)
    return logits[:, 1] - logits[:, 0]


def require_two_classes(logits: Tensor) -> None:
    if logits.shape[1] != 2:
        raise ModelError(
            f"this model's output has shape {tuple(logits.shape)}, so it has more than two "
            "classes; name them with rdfs.wrap(..., classes=...)"
        )


def require_numbers(outputs: Tensor) -> Tensor:
    """NaN compares as below every threshold, so it would pass for a verdict."""
    broken = int(outputs.isnan().reshape(len(outputs), -1).any(dim=1).sum()) if len(outputs) else 0
    if broken:
        raise NotANumberError(
            f"the model gave NaN for {broken} of {len(outputs)} images; "
            "check its weights, and what it does with flat or black images"
        )
    return outputs


class LogitReader:
    """Runs one model and returns N×classes logits, in at least float32.

    The output may be a tensor, or lie in a tuple, a mapping or an attribute `logits`. The first
    call finds out whether it holds probabilities.
    """

    def __init__(self) -> None:
        self.gives_probabilities: bool | None = None

    def __call__(self, model: nn.Module, inputs: Tensor) -> Tensor:
        if not self.gives_probabilities:
            output = _output(model, inputs)
            if self.gives_probabilities is None and len(output):
                self.gives_probabilities = in_unit_range(output) and _is_squashed(model, inputs)
            if not self.gives_probabilities:
                limit = _LARGEST_LOGIT
                return two_classes(output.nan_to_num(torch.nan, limit, -limit))
        with LastActivation() as activation:
            output = _output(model, inputs)
        return _undo_activation(output, activation, model.training)


def _output(model: nn.Module, inputs: Tensor) -> Tensor:
    """N×values."""
    output, count = call(model, inputs), len(inputs)
    if isinstance(output, Mapping):
        output = output["logits"] if "logits" in output else [*output.values()]
    output = getattr(output, "logits", output)
    if isinstance(output, tuple | list):
        output = _logits_among(output, count)
    if not _has_logit_shape(output, count):
        raise ModelError(
            f"the model must return logits of shape N or N×classes, but for {count} images it "
            f'returned {_describe(output)}; wrap a network of masks with output="mask"'
        )
    output = output.flatten(1) if output.ndim > 1 else output.reshape(count, 1)
    return output.to(torch.promote_types(output.dtype, torch.float32))


def _has_logit_shape(value: Any, count: int) -> bool:
    if not isinstance(value, Tensor):
        return False
    if count == 1 and value.ndim < 2:  # The model squeezed the batch away.
        return value.numel() == 1
    return value.shape[:1] == (count,) and sum(side != 1 for side in value.shape[2:]) == 0


def _logits_among(values: tuple | list, count: int) -> Any:
    """The first tensor that could be logits, unless a narrower one shows that it is features."""
    found = [v for v in values if _has_logit_shape(v, count) and v.is_floating_point()]
    if found and found[0].numel() <= max(2 * count, min(tensor.numel() for tensor in found)):
        return found[0]
    raise ModelError(
        f"cannot tell the logits among the model's outputs ({', '.join(map(_describe, values))}); "
        'return them alone, or under the key "logits"'
    )


def _describe(value: Any) -> str:
    return f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__


def in_unit_range(output: Tensor) -> bool:
    numbers = output[~output.isnan()]
    return bool(len(numbers) and numbers.min() >= 0 and numbers.max() <= 1)


def _is_squashed(model: nn.Module, inputs: Tensor) -> bool:
    """Whether the output stays in [0, 1] by design. A logit can lie there by chance."""
    sample = inputs[:1].detach()
    noise = torch.rand(sample.shape, generator=torch.Generator().manual_seed(0)).to(sample)
    probes = [sample, noise, noise.round(), 0.5 + noise / 50, 0 * noise, 1 + 0 * noise]
    if sample.ndim != 4:  # Features, which have no fixed range.
        probes += [sample * scale * (2 * noise - 1) for scale in (10, -10)]
    with with_gradients(), evaluating(model):
        for probe in probes:
            output = _output(model, probe.clone().requires_grad_())
            if ends_in_linear_layer(output):
                return False
            if not (output.isnan().all() or in_unit_range(output)):
                return False
    return True


def ends_in_linear_layer(output: Tensor) -> bool:
    node: Any = output.grad_fn
    while node is not None and not node.name().startswith(_LINEAR + _SQUASHING):
        node = next((source for source, _ in node.next_functions if source is not None), None)
    return node is not None and node.name().startswith(_LINEAR)


class LastActivation(TorchFunctionMode):
    """Keeps what the model's last sigmoid or softmax was given."""

    name: str = ""
    logits: Tensor | None = None

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "").removeprefix("special_").rstrip("_")
        if args and name in ("sigmoid", "expit", "softmax", "log_softmax"):
            self.name, self.logits = name, args[0].clone()
        return function(*args, **kwargs or {})


def _undo_activation(probabilities: Tensor, activation: LastActivation, training: bool) -> Tensor:
    """The logits behind N×values probabilities: the model's own, where they give that output."""
    single = probabilities.shape[1] == 1
    if single:
        probabilities = torch.cat([1 - probabilities, probabilities], dim=1)
    # What is no probability after all becomes NaN, and is refused.
    logits = probabilities.clamp(min=torch.finfo(torch.float32).tiny).log()
    logits = logits.where(probabilities > -1e-3, torch.nan)
    if single and not training:
        # Near 1 a probability has no slope left. With no gradient at all, attacks refuse it.
        logits = logits.detach()
    own = activation.logits
    if own is None or not len(logits) or own.numel() % len(logits):
        return logits
    tolerance = max(1e-5, 4 * torch.finfo(own.dtype).eps)
    own = own.reshape(len(logits), -1).to(logits.dtype)
    one_sigmoid_each = "softmax" not in activation.name and own.shape[1] > 1
    own = two_classes(own)
    if own.shape == logits.shape:
        # The model may return the probability of either class.
        for candidate in (own.flip(1), own) if own.shape[1] == 2 else (own,):
            squashed = candidate.sigmoid() if one_sigmoid_each else candidate.softmax(dim=1)
            agrees = (squashed - probabilities).abs().amax(dim=1, keepdim=True) <= tolerance
            logits = candidate.where(agrees, logits)
    return logits
