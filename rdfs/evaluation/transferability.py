"""How often an attack on one detector also fools another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from rdfs.attacks import Attack, AttackResult, Ensemble
from rdfs.core.errors import look_up
from rdfs.core.progress import one_job
from rdfs.core.settings import PositiveInt, checked
from rdfs.core.specs import DIRECTIONS
from rdfs.data import Dataset, Patches
from rdfs.evaluation.accuracy import unseen_test_patches
from rdfs.metrics.classification import is_right
from rdfs.metrics.rates import Rate, rate
from rdfs.models import wrap
from rdfs.models.scoring import score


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
    direction: str = "hide",
) -> Transfer:
    """Attack one detector, and count how often the same images fool others.

    Args:
        source: the detector to attack. Several are attacked together, as an `Ensemble`.
        targets: the detectors to try the attacked patches on, by name.
        data: a data set. Only test photos that no detector was fitted on are used.
        attack: one from `rdfs.attacks.create`.
        patches: how many to attack.
        direction: `"hide"` a manipulation, or `"frame"` a pristine patch.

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
    judges = {name: wrap(network, patch_size=data.patch_size) for name, network in targets.items()}
    detectors = [
        *(wrap(network, patch_size=data.patch_size) for network in sources),
        *judges.values(),
    ]
    for detector in detectors:
        detector.info.input.require_pixels("attack on pixels")
    label = look_up("direction", direction, DIRECTIONS)
    chosen = unseen_test_patches(detectors, data).of_class(label, patches)
    victims = detectors[: len(sources)]
    for victim in victims:
        score(victim, chosen.images)  # Refuses NaN, which an attack would count as a failure.
    model = victims[0] if len(victims) == 1 else Ensemble(victims)
    result = attack(model, chosen.images, chosen.labels)
    fooled = {
        name: fooled_rate(
            score(target, chosen.images), score(target, result.images), result.misclassified, chosen
        )
        for name, target in judges.items()
    }
    return Transfer(
        success_rate(result, chosen), result.median_psnr, fooled, survival_rate(result, chosen)
    )


def success_rate(result: AttackResult, patches: Patches) -> Rate:
    return rate(result.success, patches.scenes, ~result.misclassified)


def survival_rate(result: AttackResult, patches: Patches) -> Rate:
    """After new draws of the attack's `survive` transformations. Without any, nothing counts."""
    counted = ~result.misclassified & result.survival.isfinite()
    return rate(result.survival.nan_to_num(), patches.scenes, counted)


def fooled_rate(before: Tensor, after: Tensor, source_wrong: Tensor, patches: Patches) -> Rate:
    """From a target's scores, N or keys×N. Counts where it and the source were right before."""
    counted = is_right(before, patches.labels) & ~source_wrong
    return rate(~is_right(after, patches.labels), patches.scenes, counted)
