"""The model under attack, seen as margins and their gradients, in grey levels."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from rdfs.errors import ModelError

_USE_BLACKBOX = "or use the attack 'blackbox', which needs only scores"
_RESHAPES = ("View", "Squeeze", "Unsqueeze", "Reshape", "Select", "Slice", "Clone", "ToCopy")


class ManyViews(nn.Module, ABC):
    """A model with several verdicts on each image. An attack must overturn them all."""

    @abstractmethod
    def views(self, images: Tensor) -> Tensor:
        """Logits as N×views×classes."""

    def forward(self, images: Tensor) -> Tensor:
        return self.views(images).mean(dim=1)


def views_of(model: nn.Module, images: Tensor) -> Tensor:
    """Any classifier's logits as N×views×classes. A single logit is that of class 1."""
    if isinstance(model, ManyViews):
        return model.views(images)
    logits = _output(model, images)
    if logits.shape[1] == 1:
        logits = torch.cat([torch.zeros_like(logits), logits], dim=1)
    return logits[:, None]


def _output(model: nn.Module, images: Tensor) -> Tensor:
    output = model(images)
    if not isinstance(output, Tensor) or output.shape[:1] != images.shape[:1]:
        raise ModelError("the model must return one tensor of logits, with a row for each image")
    return output.reshape(len(images), -1).float()


def margins_of(logits: Tensor, labels: Tensor, targets: Tensor | None) -> Tensor:
    """By how much each view errs, as N×views. Above zero, it is fooled."""
    pivot = (labels if targets is None else targets)[:, None, None]
    is_pivot = torch.arange(logits.shape[2], device=logits.device) == pivot
    lead = logits.where(is_pivot, 0).sum(dim=2) - logits.masked_fill(is_pivot, -torch.inf).amax(dim=2)
    return -lead if targets is None else lead


class Victim:
    """Runs a classifier in batches on images in grey levels, 0 to 255."""

    def __init__(self, model: nn.Module, sample: Tensor, batch_size: int, *, gradients: bool) -> None:
        self.model, self.batch_size = model, batch_size
        weights = (weight.dtype for weight in model.parameters() if weight.is_floating_point())
        self.dtype = next(weights, torch.float32)
        if self.dtype.itemsize < 4:
            raise ModelError(f"verdicts need float32, not {self.dtype}; pass model.float()")
        self.probabilities = self._returns_probabilities(sample)
        if gradients and self.probabilities:
            raise ModelError(
                f"the model returns probabilities; remove its softmax or sigmoid, {_USE_BLACKBOX}"
            )
        if gradients and not self._has_gradient(sample):
            raise ModelError(f"the model has no gradient; make it differentiable, {_USE_BLACKBOX}")

    def logits(self, levels: Tensor) -> Tensor:
        """N×views×classes, without a graph."""
        with torch.no_grad():
            return torch.cat([self._logits(batch) for batch in levels.split(self.batch_size)])

    def gradient(self, levels: Tensor, labels: Tensor, targets: Tensor | None) -> tuple[Tensor, Tensor]:
        """Each image's margin, and its gradient. One that is not finite becomes zero."""
        margins, gradients = [], []
        for start in range(0, len(levels), self.batch_size):
            rows = slice(start, start + self.batch_size)
            batch = levels[rows].detach().requires_grad_()
            each = margins_of(self._logits(batch), labels[rows], None if targets is None else targets[rows])
            # A soft minimum, so that a step does not mend one view at the cost of the next.
            weights = torch.softmax(-each.detach(), dim=1)
            gradients += torch.autograd.grad((weights * each).sum(), batch)
            margins.append(each.detach().amin(dim=1))
        return torch.cat(margins), torch.cat(gradients).nan_to_num_(0, 0, 0)

    def _logits(self, levels: Tensor) -> Tensor:
        images = levels.to(self.dtype) / 255
        if not self.probabilities:
            return views_of(self.model, images)
        chances = _output(self.model, images)
        chances = torch.cat([1 - chances, chances], dim=1) if chances.shape[1] == 1 else chances
        return chances.clamp(min=torch.finfo(torch.float32).tiny).log()[:, None]

    def _probes(self, sample: Tensor) -> Tensor:
        """One image and a noisy copy, so that no test hangs on a single dead spot."""
        return torch.cat([sample, (sample + 16 * torch.randn_like(sample)).round().clamp(0, 255)])

    def _returns_probabilities(self, sample: Tensor) -> bool:
        output = _output(self.model, (self._probes(sample).to(self.dtype) / 255).requires_grad_())
        if output.shape[1] > 1:
            return bool((output >= 0).all() and ((output.sum(dim=1) - 1).abs() < 1e-4).all())
        # One value between 0 and 1 could be a logit, so ask which operation made it.
        node = output.grad_fn
        while node is not None and node.name().startswith(_RESHAPES):
            node = node.next_functions[0][0]
        return node is not None and node.name().startswith(("Sigmoid", "Softmax"))

    def _has_gradient(self, sample: Tensor) -> bool:
        probes = self._probes(sample).requires_grad_()
        logits = self._logits(probes)
        if not logits.requires_grad:
            return False
        (gradient,) = torch.autograd.grad(logits, probes, torch.rand_like(logits), allow_unused=True)
        # Rounding inside a model gives a zero gradient although the output moves.
        constant = torch.allclose(logits[0], logits[1], equal_nan=True)
        return gradient is not None and (bool(gradient.any()) or constant)
