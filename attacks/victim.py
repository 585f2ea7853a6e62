"""The model under attack, seen as margins and their gradients, in grey levels."""

import random
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from rdfs.compute.batches import batch_size_for
from rdfs.compute.devices import device_of, exact_evaluation, seeded, with_gradients
from rdfs.compute.logits import LogitModel, dtype_of
from rdfs.errors import NoGradientError

# Room above the margin, relative to the logits, for other batches' and devices' rounding.
_SLACK = 1e-3
# How often a random model is run for one margin or gradient.
_DRAWS = 8


class ManyViews(LogitModel, ABC):
    """A model with several verdicts on each image. An attack must overturn them all."""

    @abstractmethod
    def views(self, images: Tensor) -> Tensor:
        """Logits as N×views×classes."""

    def forward(self, images: Tensor) -> Tensor:
        return self.views(images).mean(dim=1)


def views_of(model: nn.Module, images: Tensor) -> Tensor:
    """A `LogitModel`'s logits as N×views×classes."""
    return model.views(images) if isinstance(model, ManyViews) else model(images).float()[:, None]


def with_gradient_of(surrogate: Tensor, value: Tensor) -> Tensor:
    """Exactly `value`, but differentiated as `surrogate`."""
    return value.detach() + (surrogate - surrogate.detach())


def margins_of(logits: Tensor, labels: Tensor, targets: Tensor | None) -> Tensor:
    """By how much each view errs, as N×views. Above zero, it is fooled."""
    pivot = (labels if targets is None else targets)[:, None, None]
    is_pivot = torch.arange(logits.shape[2], device=logits.device) == pivot
    rival = logits.masked_fill(is_pivot, -torch.inf).amax(dim=2)
    lead = logits.where(is_pivot, 0).sum(dim=2) - rival
    return -lead if targets is None else lead


@dataclass(frozen=True)
class Victim:
    """Runs a `LogitModel` in batches on images in grey levels, 0 to 255.

    Attributes:
        slack: how far rounding may move a logit, relative to the largest.
        draws: the runs that logits and gradients are averaged over; 1 unless the model is random.
    """

    model: nn.Module
    batch_size: int
    classes: int
    slack: float
    draws: int

    @classmethod
    def checked(
        cls, model: nn.Module, sample: Tensor, batch_size: int, *, gradients: bool
    ) -> "Victim":
        """Try the model on one image, and refuse it if the search could not work on it."""
        # With a noisy copy, no test hangs on a single dead spot.
        noisy = (sample + 16 * torch.randn_like(sample)).round().clamp(0, 255)
        probes = (torch.cat([sample, noisy]) / 255).requires_grad_()
        slack = max(_SLACK, 4 * torch.finfo(dtype_of(model)).eps)
        state = _random_state(sample.device)
        logits = views_of(model, probes)
        # A model that drew numbers is watched for longer, as two of its draws can agree.
        repeats = [probes[:1]] if state == _random_state(sample.device) else 20 * [probes]
        is_random = any(_differs(model, images, logits, slack) for images in repeats)
        if gradients and not _has_gradient(logits, probes):
            raise NoGradientError(
                "the model has no gradient; make it differentiable and have it return logits, "
                "or use the attack 'blackbox', which needs only scores"
            )
        return cls(model, batch_size, logits.shape[2], slack, _DRAWS if is_random else 1)

    @property
    def is_random(self) -> bool:
        return self.draws > 1

    def forward(self, levels: Tensor) -> Tensor:
        """N×views×classes for one batch, with a graph."""
        images = levels / 255
        if not self.is_random:
            return views_of(self.model, images)
        return torch.stack([views_of(self.model, images) for _ in range(self.draws)]).mean(dim=0)

    def margins(self, levels: Tensor, labels: Tensor, targets: Tensor | None) -> Tensor:
        """Each image's margin in its least fooled view."""
        return margins_of(self.logits(levels), labels, targets).amin(dim=1)

    def logits(self, levels: Tensor) -> Tensor:
        """N×views×classes, without a graph."""
        with torch.no_grad():
            return torch.cat([self.forward(batch) for batch in levels.split(self.batch_size)])

    def gradient(
        self, levels: Tensor, labels: Tensor, targets: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Each image's margin, and its gradient. One that is not finite becomes zero."""
        margins, gradients = [], list[Tensor]()
        # Every draw keeps a graph of its own.
        batch_size = max(1, self.batch_size // self.draws)
        for start in range(0, len(levels), batch_size):
            rows = slice(start, start + batch_size)
            batch = levels[rows].detach().requires_grad_()
            by_view = margins_of(
                self.forward(batch), labels[rows], None if targets is None else targets[rows]
            )
            # A soft minimum, so that a step does not mend one view at the cost of the next.
            weights = torch.softmax(-by_view.detach(), dim=1)
            gradients += torch.autograd.grad((weights * by_view).sum(), batch)
            margins.append(by_view.detach().amin(dim=1))
        return torch.cat(margins), torch.cat(gradients).nan_to_num_(0, 0, 0)


def try_out(model: nn.Module, images: Tensor, *, gradients: bool) -> Victim:
    """`Victim.checked` on the first of these uint8 images, for use outside an attack."""
    device = device_of(model)
    with with_gradients(), exact_evaluation(model), seeded(0, device):
        sample, batch_size = (
            images[:1].to(device).float(),
            batch_size_for(device, images[0].numel()),
        )
        return Victim.checked(model, sample, batch_size, gradients=gradients)


def _random_state(device: torch.device) -> object:
    """That of every global generator that a model might draw from."""
    states = [torch.get_rng_state()]
    if device.type != "cpu":
        states.append(torch.get_device_module(device).get_rng_state(device))
    numpy_state = np.random.get_state(legacy=False)["state"]["pos"]  # noqa: NPY002
    return [state.numpy().tobytes() for state in states], random.getstate(), numpy_state


def _differs(model: nn.Module, images: Tensor, before: Tensor, slack: float) -> bool:
    with torch.no_grad():
        again, before = views_of(model, images), before[: len(images)]
    return bool(((again - before).abs() > slack / 4 * (1 + before.abs().amax())).any())


def _has_gradient(logits: Tensor, probes: Tensor) -> bool:
    if not logits.requires_grad:
        return False
    (gradient,) = torch.autograd.grad(
        (logits * torch.rand_like(logits)).sum(), probes, allow_unused=True
    )
    # Rounding inside a model gives a zero gradient although the output moves.
    constant = torch.allclose(logits[0], logits[1], equal_nan=True)
    return gradient is not None and (bool(gradient.any()) or constant)
