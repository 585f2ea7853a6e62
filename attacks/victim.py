"""The model under attack, seen as margins and their gradients, in grey levels."""

import random
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from rdfs.core.compute.batches import batch_size_for
from rdfs.core.compute.devices import (
    autocast,
    device_of,
    exact_evaluation,
    move_together,
    seeded,
    with_gradients,
)
from rdfs.core.compute.layout import in_any_layout
from rdfs.core.compute.logits import LogitModel, adapted, dtype_of
from rdfs.core.errors import NoGradientError

# Room above the margin, relative to the logits, for other batches' and devices' rounding.
_SLACK = 1e-3
# How often a random model is run for one margin or gradient.
_DRAWS = 8
# On fewer values than these, the casts to 16 bits cost more than they save.
_HALVED_ON_A_CPU, _HALVED_ON_A_GPU = 2**14, 2**21


class ManyViews(LogitModel, ABC):
    """A model with several verdicts on each image. An attack must overturn them all."""

    @abstractmethod
    def views(self, images: Tensor) -> Tensor:
        """Logits as N×views×classes."""

    def forward(self, images: Tensor) -> Tensor:
        return self.views(images).mean(dim=1)


def views_of(model: nn.Module, images: Tensor) -> Tensor:
    """A `LogitModel`'s logits as N×views×classes."""
    if isinstance(model, ManyViews):
        return model.views(images)
    return model(images).to(images.device, torch.float32)[:, None]


def margins_of(logits: Tensor, sides: Tensor) -> Tensor:
    """By how much each image errs in its least fooled view. Above zero, it is fooled."""
    by_view = (logits * _rivals(logits, sides)).sum(dim=2)
    return by_view[:, 0] if by_view.shape[1] == 1 else by_view.amin(dim=1)


def _rivals(logits: Tensor, sides: Tensor) -> Tensor:
    """N×views×classes: 1 at the best class that should win, −1 at the best that should lose."""
    sides = sides[:, None]
    if logits.shape[2] == 2:
        return sides.expand_as(logits)
    rivals = torch.zeros_like(logits)
    for side in (1, -1):
        best = logits.masked_fill(sides != side, -torch.inf).argmax(dim=2, keepdim=True)
        rivals.scatter_(2, best, side)
    return rivals


@dataclass(frozen=True)
class Victim:
    """Runs a `LogitModel` in batches on images in grey levels, 0 to 255.

    Attributes:
        slack: how far rounding may move a logit, relative to the largest.
        draws: the runs that logits and gradients are averaged over; 1 unless the model is random.
        half: whether `gradient` computes in bfloat16. Its margins may then be off by `doubt`.
        smallest_halved: the fewest values in a batch for which that pays; by default, the device's.
    """

    model: nn.Module
    batch_size: int
    classes: int
    slack: float
    draws: int
    half: bool = False
    doubt: float = 0.0
    smallest_halved: int | None = None

    @classmethod
    def checked(
        cls, model: nn.Module, sample: Tensor, batch_size: int, *, gradients: bool
    ) -> "Victim":
        """Try the model on one image, and refuse it if the search could not work on it."""
        sample = adapted(model).enough_to_try(sample)
        # With a noisy copy, no test hangs on a single dead spot.
        noisy = sample.add(torch.randn_like(sample), alpha=16).round_().clamp_(0, 255)
        probes = torch.cat([sample, noisy]).div_(255).requires_grad_()
        slack = max(_SLACK, 4 * torch.finfo(dtype_of(model)).eps)
        state = _random_state(sample.device)
        logits = views_of(model, probes)
        # A model that drew numbers is watched for longer, as two of its draws can agree.
        repeats = [probes[:1]] if state == _random_state(sample.device) else 20 * [probes]
        with torch.no_grad():
            again = torch.cat([views_of(model, images) for images in repeats])
        steepest = _steepest_slope(logits, probes) if gradients else logits.new_ones(())
        logits, again, steepest = move_together([logits.detach(), again, steepest], "cpu")
        before = logits.repeat(len(repeats), 1, 1)[: len(again)]
        is_random = bool(((again - before).abs() > slack / 4 * (1 + before.abs().amax())).any())
        # Rounding inside a model gives a zero gradient although the output moves.
        is_constant = torch.allclose(logits[0], logits[1], equal_nan=True)
        if steepest < 0 or (steepest == 0 and not is_constant):
            raise NoGradientError(
                "the model has no gradient; make it differentiable and have it return logits, "
                "or use the attack 'blackbox', which needs only scores"
            )
        return cls(model, batch_size, logits.shape[2], slack, _DRAWS if is_random else 1)

    @property
    def is_random(self) -> bool:
        return self.draws > 1

    def is_rough(self, levels: Tensor) -> bool:
        """Whether `gradient` takes these images in bfloat16."""
        usual = _HALVED_ON_A_CPU if levels.is_cpu else _HALVED_ON_A_GPU
        smallest = usual if self.smallest_halved is None else self.smallest_halved
        return self.half and min(len(levels), self.batch_size) * levels[0].numel() >= smallest

    def sides(self, labels: Tensor, targets: Tensor | None) -> Tensor:
        """The goal, as N×classes: 1 for each class that may win, and −1 for each that must lose."""
        named = labels if targets is None else targets
        sign = -1.0 if targets is None else 1.0
        sides = torch.full((len(named), self.classes), -sign, device=named.device)
        return sides.scatter_(1, named[:, None], sign)

    def forward(self, images: Tensor) -> Tensor:
        """N×views×classes for one batch of images in [0, 1], with a graph."""
        if not self.is_random:
            return views_of(self.model, images)
        return torch.stack([views_of(self.model, images) for _ in range(self.draws)]).mean(dim=0)

    def margins(self, levels: Tensor, sides: Tensor) -> Tensor:
        return margins_of(self.logits(levels), sides)

    def logits(self, levels: Tensor) -> Tensor:
        """N×views×classes, without a graph."""
        with torch.no_grad():
            return _cat([self.forward(batch / 255) for batch in levels.split(self.batch_size)])

    def gradient(self, levels: Tensor, sides: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's margin, and its gradient. One that is not finite becomes zero."""
        margins, gradients = [], list[Tensor]()
        # Every draw keeps a graph of its own.
        size = max(1, self.batch_size // self.draws)
        dtype = torch.bfloat16 if self.is_rough(levels) else torch.float32
        for batch, goals in zip(levels.split(size), sides.split(size), strict=True):
            images = (batch.detach() / 255).requires_grad_()
            with autocast(images.device, dtype):
                logits = self.forward(images)
            rivals = _rivals(logits.detach(), goals)
            by_view = (logits.detach() * rivals).sum(dim=2, keepdim=True)
            if by_view.shape[1] > 1:
                # A soft minimum, so that a step does not mend one view at the cost of the next.
                rivals = rivals * torch.softmax(-by_view, dim=1)
                by_view = by_view.amin(dim=1)
            gradients += torch.autograd.grad(logits, images, rivals)
            margins.append(by_view.flatten())
        return _cat(margins), _cat(gradients).div(255).nan_to_num_(0, 0, 0)


def _cat(batches: list[Tensor]) -> Tensor:
    return batches[0] if len(batches) == 1 else torch.cat(batches)


def try_out(model: nn.Module, images: Tensor, *, gradients: bool) -> Victim:
    """`Victim.checked` on the first of these uint8 images, for use outside an attack."""
    device = device_of(model)
    with with_gradients(), exact_evaluation(model), seeded(0, device):
        sample, batch_size = (
            images[:1].to(device).float(),
            batch_size_for(device, images[0].numel()),
        )
        return in_any_layout(
            model, lambda: Victim.checked(model, sample, batch_size, gradients=gradients)
        )


def _random_state(device: torch.device) -> object:
    """That of every global generator that a model might draw from."""
    states = [torch.get_rng_state()]
    if device.type != "cpu":
        states.append(torch.get_device_module(device).get_rng_state(device))
    numpy_state = np.random.get_state(legacy=False)["state"]["pos"]  # noqa: NPY002
    return [state.numpy().tobytes() for state in states], random.getstate(), numpy_state


def _steepest_slope(logits: Tensor, probes: Tensor) -> Tensor:
    """The largest gradient of a random mix of the logits; −1 if there is no graph at all."""
    gradient = None
    if logits.requires_grad:
        mix = torch.rand_like(logits)
        (gradient,) = torch.autograd.grad(logits, probes, mix, allow_unused=True)
    return logits.new_full((), -1) if gradient is None else gradient.abs().amax()
