"""How often an attack on one detector also fools another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from rdfs.attacks import Attack, AttackResult, Ensemble
from rdfs.data import Dataset, Patches
from rdfs.errors import look_up, require
from rdfs.evaluation import unseen_test_patches
from rdfs.models import wrap
from rdfs.progress import one_job
from rdfs.rates import Rate, rate
from rdfs.scoring import score

# The class that is attacked: hide a manipulation, or frame a pristine image.
DIRECTIONS = {"hide": 1, "frame": 0}
NO_ATTACK_ON_FACES = "illuminant-knn has no attack on pixels, as it judges a map and not the photo"


@dataclass(frozen=True)
class Transfer:
    """`success` and `median_psnr` are on the source. `targets` holds each one's fooled share."""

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
    """Attack `source` on test patches that no detector was fitted on, and try them on `targets`.

    Several sources are attacked together, as an `Ensemble`.
    """
    require(patches >= 1, f"attack at least 1 patch, not {patches}")
    sources = [source] if isinstance(source, nn.Module) else list(source)
    judges = {name: wrap(each, patch_size=data.patch_size) for name, each in targets.items()}
    detectors = [*(wrap(each, patch_size=data.patch_size) for each in sources), *judges.values()]
    require(not any(each.judges_faces for each in detectors), NO_ATTACK_ON_FACES)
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
    counted = is_right(before, patches) & ~source_wrong
    return rate(~is_right(after, patches), patches.scenes, counted)


def is_right(scores: Tensor, patches: Patches) -> Tensor:
    return (scores > 0) == patches.labels
