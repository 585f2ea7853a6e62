"""The base of every attack. It owns the checks, batching, the model's mode and the verdict."""

import math
from abc import ABC, abstractmethod
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, ClassVar

import torch
from numpy.typing import ArrayLike
from pydantic import Field
from torch import Tensor, nn

from rdfs.attacks.budget import Budget, peak_of
from rdfs.attacks.fast_gradients import sped_up
from rdfs.attacks.problem import Problem, has_direction, per_image
from rdfs.attacks.result import AttackResult
from rdfs.attacks.victim import Victim, margins_of
from rdfs.attacks.wrappers.transferable import InputDiversity, TranslationInvariance
from rdfs.attacks.wrappers.transformations import fresh_trials, parse_transformations
from rdfs.attacks.wrappers.views import Transformed
from rdfs.core.compute.batches import AdaptiveBatches, batch_size_for
from rdfs.core.compute.devices import (
    device_of,
    exact_evaluation,
    move_together,
    seeded,
    with_gradients,
)
from rdfs.core.compute.inputs import as_classes, as_pixels
from rdfs.core.compute.layout import in_any_layout
from rdfs.core.compute.logits import adapted, require_numbers
from rdfs.core.errors import require
from rdfs.core.progress import progress
from rdfs.core.settings import (
    Decibels,
    Fraction,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    Settings,
)
from rdfs.imaging.image_list import ImageList, Images
from rdfs.metrics.distortion import psnr

# Searching several batches together keeps them full while finished samples leave.
_BATCHES_AT_ONCE = 16
# A success against a random model holds in all but so many of these new draws. One that would hold
# in only 90% of all draws passes this about one time in a hundred.
_VERDICT_DRAWS, _ALLOWED_MISSES = 100, 3
# The search aims this many deviations past the margin, and further each time that it falls short.
_DEVIATIONS, _TRIES = 3, 4


@dataclass(frozen=True, kw_only=True)
class Attack(Settings, ABC):
    """An attack: its settings and its search. Call it as `attack(model, images, labels)`.

    Attributes:
        margin: the logit difference by which the model must err.
        psnr, linf: a budget, in dB or in grey levels. With one, the attack seeks the greatest
            margin within it, in place of the least distortion.
        stop_early: under a budget, `integer` and `apgd` leave a sample once it has the margin.
        survive: transformations, such as `"jpeg:90|rotate:-2..2"`, after each of which the
            margin must hold too. A random one is checked on `draws` draws.
        diversity: the probability of input diversity, an aid to transfer.
        translation: the radius of translation invariance in pixels, another.
        exact: search in float32 and in the model's own layout. The verdict always is.
        batch_size: images in one pass through the model. The default suits the device, and
            any size is halved if the device runs out of memory.
    """

    margin: NonNegativeFloat = 0.0
    psnr: Decibels | None = None
    linf: Annotated[PositiveInt, Field(le=255)] | None = None
    stop_early: bool = False
    survive: str | None = None
    draws: PositiveInt = 4
    diversity: Fraction | None = None
    translation: PositiveInt | None = None
    exact: bool = False
    seed: NonNegativeInt = 0
    batch_size: PositiveInt | None = None

    needs_gradient: ClassVar[bool] = True
    # Whether its steps are as few on a whole photo as on a patch.
    suits_photos: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.survive:
            parse_transformations(self.survive)

    @abstractmethod
    def search(self, problem: Problem) -> None:
        """Propose images with `problem.attempt` or `problem.record`."""

    def __call__(
        self,
        model: nn.Module,
        images: Images | ArrayLike,
        labels: Tensor | ArrayLike,
        target: Tensor | ArrayLike | None = None,
    ) -> AttackResult:
        """Attack any classifier that maps [0, 1] images to logits.

        Args:
            model: the classifier. It is left as it was.
            images: N×C×H×W, uint8 or float in [0, 1]. The result lies on their device.
                A data set's whole images, which differ in size, will do too.
            labels: the true classes.
            target: the classes to reach. Without it, any wrong class will do.

        Returns:
            The 8-bit images, and what they achieve.
        """
        require(isinstance(model, nn.Module), "the model must be a torch.nn.Module")
        if isinstance(images, ImageList):
            return self._one_by_one(model, images, labels, target)
        with with_gradients():
            pixels = as_pixels(images)
            classes = [as_classes("labels", labels, len(pixels))]
            if target is not None:
                classes.append(as_classes("target", target, len(pixels)))
                require((classes[0] != classes[1]).all(), "a target must differ from its label")
            if not len(pixels):
                return AttackResult.empty(pixels)
            device = device_of(model, default=pixels.device)
            with exact_evaluation(model), seeded(self.seed, device):
                columns = torch.stack(classes, dim=1)
                attack = partial(self._attack_all, adapted(model), pixels, columns, device)
                return in_any_layout(model, attack)

    def _one_by_one(
        self,
        model: nn.Module,
        images: ImageList,
        labels: Tensor | ArrayLike,
        target: Tensor | ArrayLike | None,
    ) -> AttackResult:
        classes = as_classes("labels", labels, len(images))
        targets = None if target is None else as_classes("target", target, len(images))
        parts = [
            self(model, image, classes[row], None if targets is None else targets[row])
            for row, image in enumerate(progress(images, "attacking", "image"))
        ]
        return AttackResult.join(parts, as_list=True)

    def _wrapped(self, model: nn.Module) -> nn.Module:
        if self.diversity:
            model = InputDiversity(model, self.diversity)
        if self.translation:
            model = TranslationInvariance(model, self.translation)
        return Transformed(model, self.survive, self.draws) if self.survive else model

    def _attack_all(
        self, model: nn.Module, pixels: Tensor, classes: Tensor, device: torch.device
    ) -> AttackResult:
        """`classes` has a column of labels, and perhaps one of targets."""
        batches = AdaptiveBatches(self.batch_size or batch_size_for(device, pixels[0].numel()))
        judge: Victim | None = None

        def attack_rows(rows: slice) -> AttackResult:
            nonlocal judge
            originals, goals = move_together([pixels[rows], classes[rows]], device)
            originals = originals.to(torch.float32, memory_format=torch.contiguous_format)
            judge = judge or self._checked(model, originals[:1], classes)
            result = self._attack_group(replace(judge, batch_size=batches.size), originals, goals)
            return AttackResult(*move_together(result, pixels.device))

        total = math.ceil(len(pixels) / (batches.size * _BATCHES_AT_ONCE))
        groups = batches.over(len(pixels), attack_rows, _BATCHES_AT_ONCE)
        return AttackResult.join([*progress(groups, "attacking", "group", total=total)])

    def _checked(self, model: nn.Module, sample: Tensor, classes: Tensor) -> Victim:
        judge = Victim.checked(model, sample, 1, gradients=self.needs_gradient)
        count = judge.classes
        require(
            classes.min() >= 0 and classes.max() < count,
            f"the model has {count} classes, so labels and targets run from 0 to {count - 1}",
        )
        return judge

    def _attack_group(self, judge: Victim, originals: Tensor, classes: Tensor) -> list[Tensor]:
        """The fields of an `AttackResult`."""
        labels, targets = classes[:, 0], classes[:, 1] if classes.shape[1] > 1 else None
        sides, logits = judge.sides(labels, targets), judge.logits(originals)
        slack = peak_of(logits).add_(1).mul_(judge.slack)
        before = margins_of(logits, sides)
        wrong_by = before if targets is None else margins_of(logits, judge.sides(labels, None))
        # A sample on the boundary is attacked, so that it gets one verdict in every batch.
        misclassified, attacked = wrong_by > slack / 100, wrong_by <= slack / 100
        victim = replace(judge, model=self._wrapped(judge.model))
        budget = self.budget(originals[0].numel())
        needed = slack + self.margin * (1 + judge.slack)
        if judge.is_random:
            needed += _DEVIATIONS * _draws(victim, originals, sides).std(dim=0)

        rounded, queries = originals.clone(), torch.zeros_like(labels)
        rows = attacked.nonzero()[:, 0]
        # One sample that yields NaN merely fails. If all do, a rate of 0% would mislead.
        if not len(rows) and len(before) > 1 and before.isnan().all():
            require_numbers(before)
        # The transformations work on grey levels, which 16 bits would blur.
        is_exact = bool(self.exact or self.survive or self.diversity or self.translation)
        for _ in range(_TRIES):
            was_rough = False
            if len(rows):
                aim = originals[rows], sides[rows], needed[rows]
                faster = sped_up(victim, *aim, has_budget=bool(budget))
                with nullcontext(victim) if is_exact else faster as fast:
                    goals, was_rough = None if targets is None else targets[rows], fast.half
                    problem = Problem(
                        fast, aim[0], labels[rows], goals, aim[2] + fast.doubt, budget
                    )
                    self.search(problem)
                rounded[rows] = problem.best.round().clamp_(0, 255)
                queries.index_add_(0, rows, problem.queries)
            # The verdict trusts nothing that the search said.
            margins = _sure_margins(victim, rounded, sides)
            success = attacked & (margins - self.margin > slack / 2)
            if budget or not (judge.is_random or was_rough):
                break
            again = attacked & ~success & (has_direction(rounded - originals) | was_rough)
            rows = again.nonzero()[:, 0]
            if not len(rows):
                break
            if judge.is_random:
                needed += (needed - self.margin) / 2 + (self.margin - margins)
            is_exact |= was_rough  # Those that failed in 16 bits get their chance in 32.
        if self.survive:
            margins = _sure_margins(judge, rounded, sides)
        if not budget:
            rounded, margins = (
                rounded.where(per_image(success), originals),
                margins.where(success, before),
            )
        survival = self._survival(judge, rounded, sides)
        quality = psnr(rounded, originals)
        return [rounded.byte(), success, misclassified, quality, margins, survival, queries]

    def _survival(self, judge: Victim, rounded: Tensor, sides: Tensor) -> Tensor:
        if not self.survive:
            return rounded.new_full((len(rounded),), torch.nan)
        once = replace(judge, draws=1)
        trials = (transform(rounded, seed) for transform, seed in fresh_trials(self.survive))
        return torch.stack([once.margins(trial, sides) > 0 for trial in trials]).float().mean(dim=0)

    def budget(self, values: int) -> Budget | None:
        """What `psnr` and `linf` allow in an image of so many values."""
        limited = self.psnr is not None or self.linf is not None
        return Budget.of(self.psnr, self.linf, values) if limited else None


def _sure_margins(victim: Victim, rounded: Tensor, sides: Tensor) -> Tensor:
    """The margins; for a random model, those that nearly all of its draws exceed."""
    if not victim.is_random:
        return victim.margins(rounded, sides)
    return _draws(victim, rounded, sides).sort(dim=0).values[_ALLOWED_MISSES]


def _draws(victim: Victim, rounded: Tensor, sides: Tensor) -> Tensor:
    once = replace(victim, draws=1)
    return torch.stack([once.margins(rounded, sides) for _ in range(_VERDICT_DRAWS)])
