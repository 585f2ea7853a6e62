"""How often an attack on one detector also fools another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from rdfs.attacks import Attack, AttackResult, Ensemble
from rdfs.core.classes import OutputSpec
from rdfs.core.goals import Goal
from rdfs.core.progress import one_job
from rdfs.core.settings import PositiveInt, checked
from rdfs.data import Dataset, Patches
from rdfs.evaluation.accuracy import unseen_test_patches
from rdfs.metrics.rates import Rate, rate
from rdfs.models.detector import Detector, InDataOrder
from rdfs.models.own import as_detector
from rdfs.models.scoring import class_logits


@dataclass(frozen=True)
class Transfer:
    """How often an attack fooled its source, and each target.

    Attributes:
        success, median_psnr: on the source.
        targets: each one's fooled share.
        survival: the source's, after the attack's `survive` transformations.
    """

    success: Rate
    median_psnr: float
    targets: dict[str, Rate]
    survival: Rate


@one_job()
def transfer(
    source: nn.Module | Sequence[nn.Module],
    targets: Mapping[str, nn.Module],
    data: Dataset,
    attack: Attack,
    *,
    patches: int = 500,
    direction: str | None = None,
) -> Transfer:
    """Attack one detector, and count how often the same images fool others.

    Args:
        source: the detector to attack. Several are attacked together, as an `Ensemble`.
        targets: the detectors to try the attacked patches on, by name.
        data: a data set. Only test photos that no detector was fitted on are used.
        attack: one from `rdfs.attacks.create`.
        patches: how many to attack.
        direction: `"hide"` a manipulation, `"frame"` a pristine patch, `"untargeted"`, or
            `"to:CLASS"`. The default is to hide; or with no pristine class, untargeted.

    Returns:
        The success and median PSNR on the source, and each target's fooled share.

    Example:
        >>> data, source = rdfs.PatchDataset("photos", task="median"), rdfs.load("bsnet-median")
        >>> attack = rdfs.attacks.create("pgd")
        >>> transfer(source, {"itself": source}, data, attack, patches=2).targets["itself"].value
        1.0
    """
    checked("patches", patches, PositiveInt)
    sources = [source] if isinstance(source, nn.Module) else list(source)
    classes, goal = data.output, Goal.parse(direction, data.output)
    victims = [as_detector(network, data.input, classes) for network in sources]
    judges = {name: as_detector(network, data.input, classes) for name, network in targets.items()}
    for detector in (*victims, *judges.values()):
        detector.info.input.require_pixels("attack on pixels")
    test = unseen_test_patches([*victims, *judges.values()], data)
    chosen = test.spread(goal.applies_to(test.labels), patches)
    for victim in victims:
        # Refuses NaN, which an attack would count as a failure.
        class_logits(victim, chosen.images, classes)
    target = goal.target_among(len(classes.classes))
    result = attack(as_one_model(victims, classes), chosen.images, chosen.labels, target)
    fooled = {}
    for name, judge in judges.items():
        before, after = (class_logits(judge, x, classes) for x in (chosen.images, result.images))
        fooled[name] = fooled_rate(before, after, result.misclassified, chosen, goal)
    return Transfer(
        success_rate(result, chosen), result.median_psnr, fooled, survival_rate(result, chosen)
    )


def as_one_model(detectors: Sequence[Detector], classes: OutputSpec) -> nn.Module:
    """What an attack on all of these sees, with its logits in the data's order."""
    members = [InDataOrder(detector, classes) for detector in detectors]
    return members[0] if len(members) == 1 else Ensemble(members)


def success_rate(result: AttackResult, patches: Patches) -> Rate:
    return rate(result.success, patches.scenes, ~result.misclassified)


def survival_rate(result: AttackResult, patches: Patches) -> Rate:
    """After new draws of the attack's `survive` transformations. Without any, nothing counts."""
    counted = ~result.misclassified & result.survival.isfinite()
    return rate(result.survival.nan_to_num(), patches.scenes, counted)


def fooled_rate(
    before: Tensor, after: Tensor, source_wrong: Tensor, patches: Patches, goal: Goal
) -> Rate:
    """From a target's logits, also for many keys. Counts where it and the source were right."""
    counted = (before.argmax(dim=-1) == patches.labels) & ~source_wrong
    return rate(goal.is_met(after, patches.labels), patches.scenes, counted)
