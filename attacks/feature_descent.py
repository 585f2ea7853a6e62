"""The attack on feature vectors. It makes no image, so it is only a bound on real attacks."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from rdfs.attacks.problem import Active
from rdfs.core.compute.devices import with_gradients
from rdfs.core.compute.inputs import as_classes, as_tensor
from rdfs.core.compute.logits import adapted, require_numbers, scores_of, two_classes
from rdfs.core.errors import require
from rdfs.core.settings import Fraction, NonNegativeFloat, PositiveInt, Settings

_SLACK = 1e-3
_HEAD_STARTS = (0.0, 0.2, 0.4, 0.6, 0.8)


def margin_for(probability: float) -> float:
    """Convert the probability that an attack may leave the true class into a margin.

    Args:
        probability: above 0, and up to 0.5.

    Returns:
        The logit difference ln((1 − p) / p).

    Example:
        >>> margin_for(0.5)
        0.0
    """
    require(0 < probability <= 0.5, f"a probability lies above 0 and up to 0.5, not {probability}")
    return math.log((1 - probability) / probability)


@dataclass(frozen=True)
class FeatureResult:
    """The outcome of an attack on features, for each sample. No image need have these features.

    Attributes:
        features: a sample that failed, or was misclassified already, keeps its own.
        snr: the energy of the features over that of the change, in dB.
    """

    features: Tensor
    success: Tensor
    misclassified: Tensor
    snr: Tensor
    margin: Tensor

    @property
    def median_snr(self) -> float:
        """Among the successes."""
        return self.snr[self.success].quantile(0.5).item() if self.success.any() else math.nan


@dataclass(frozen=True, kw_only=True)
class FeatureDescent(Settings):
    """Gradient descent on the features, until the head errs by the margin (Biggio, 2013).

    Attributes:
        step: the longest step, as a share of the feature vector's length.
        subsets: in a study, attack the mean of this many heads on random subsets of K features,
            in place of the detector's own head.
    """

    margin: NonNegativeFloat = 0.0
    steps: PositiveInt = 200
    step: Fraction = 0.01
    subsets: PositiveInt | None = None

    def __call__(
        self,
        head: Callable[[Tensor], Tensor],
        features: Tensor | ArrayLike,
        labels: Tensor | ArrayLike,
        scale: Tensor | float = 1.0,
        towards: Tensor | None = None,
    ) -> FeatureResult:
        """Attack feature vectors.

        Args:
            head: a function from N×features to N×2 logits, or to N logit differences.
            features, labels: N×features, and their true classes.
            scale: distances and the SNR are those of `features / scale`.
            towards: a vector of the other class. An RBF kernel's slope can lead to a plateau, so a
                sample that fails starts again nearer to this.

        Returns:
            The changed features, and what they achieve.
        """
        with with_gradients():
            start = as_tensor(features).float()
            require(start.ndim == 2, f"features must be N×F, not of shape {tuple(start.shape)}")
            signs = 1 - 2 * as_classes("labels", labels, len(start)).to(start.device)
            require((signs.abs() == 1).all(), "labels are 0 or 1")

            model = adapted(head) if isinstance(head, nn.Module) else head

            def margins_of(some: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
                return signs[rows] * scores_of(two_classes(model(some))).to(some.device)

            misclassified = require_numbers(margins_of(start).detach()) > 0
            reached, success = start.clone(), torch.zeros_like(misclassified)
            for share in (0.0,) if towards is None else _HEAD_STARTS:
                todo = ~misclassified & ~success
                if todo.any():
                    reached[todo] = (
                        start[todo] if towards is None else start[todo].lerp(towards, share)
                    )
                    reached = self._descend(margins_of, reached, todo, scale)
                    success = ~misclassified & (margins_of(reached).detach() > self.margin)
            final = reached.where(success[:, None], start)
            ratio = (start / scale).norm(dim=1) / ((final - start) / scale).norm(dim=1)
            margins = margins_of(final).detach()
        return FeatureResult(final, success, misclassified, 20 * ratio.log10(), margins)

    def _descend(
        self, margins_of: Callable[..., Tensor], start: Tensor, todo: Tensor, scale: Tensor | float
    ) -> Tensor:
        reached, slack = start.clone(), _SLACK * (1 + self.margin)
        active = Active(
            rows=torch.arange(len(start), device=start.device),
            longest=self.step * (start / scale).norm(dim=1),
        )
        for _ in range(self.steps if active.keep(todo) else 0):
            points = reached[active.rows].requires_grad_()
            margins = margins_of(points, active.rows)
            if not margins.requires_grad:
                break  # A vote of neighbours has no slope.
            gradients = torch.autograd.grad(margins.sum(), points)[0] * scale
            slope, shortfall = gradients.norm(dim=1), self.margin + slack - margins.detach()
            going = (shortfall > 0) & (slope > 0)
            # The last steps are Newton's, so that the descent ends on the margin and not past it.
            length = ((shortfall + slack) / slope).clamp(max=active.longest)
            reached[active.rows] += (length / slope).where(going, 0)[:, None] * gradients * scale
            if not active.keep(going):
                break
        return reached
