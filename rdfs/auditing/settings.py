"""How hard an audit tries."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from rdfs.core.goals import check_direction
from rdfs.core.settings import (
    LISTED,
    Decibels,
    FalseAlarmRate,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Settings,
    build,
)


@dataclass(frozen=True)
class AuditSettings(Settings):
    """An audit's settings.

    Attributes:
        level: what is attacked: patches, the verdict on whole photos, or both. The default is both
            for a detector that cuts photos into patches.
        photos, megapixels: the most manipulated photos that are attacked, and their most area.
        photo_side: a larger photo is cropped to this before it is attacked.
        patches, framed: how many manipulated and pristine patches are attacked.
        direction: one or several, as in `rdfs.transfer`. The default is to hide and to frame; or
            with no pristine class, untargeted. Any but framing attacks `patches` patches.
        budgets: the attacker's budgets, as PSNR in dB.
        steps: gradients for each patch, attacker and budget.
        keys: how many keys of his own an informed attacker tries.
        networks: the most networks that attacks are transferred from.
        probed: how many surviving patches the black-box check tries.
        longer: survivors near 50 dB are attacked again with this many times the steps.
    """

    level: Literal["patch", "photo", "both"] | None = None
    photos: PositiveInt = 100
    megapixels: PositiveFloat = 200
    photo_side: Annotated[int, Field(ge=128)] | None = None
    patches: PositiveInt = 200
    framed: NonNegativeInt = 200
    budgets: Annotated[tuple[Decibels, ...], Field(min_length=1), LISTED] = (65, 60, 55, 50, 45, 40)
    false_alarms: FalseAlarmRate = 0.05
    steps: PositiveInt = 50
    keys: PositiveInt = 100
    networks: PositiveInt = 3
    probed: NonNegativeInt = 8
    longer: NonNegativeInt = 10
    direction: Annotated[tuple[Annotated[str, AfterValidator(check_direction)], ...], LISTED] = ()


_QUICK = {"framed": 40, "steps": 15, "keys": 16, "networks": 2, "probed": 2, "longer": 0}
_QUICK |= {"photos": 30, "megapixels": 10, "photo_side": 1024}


def audit_settings(quick: bool, changes: Mapping[str, Any]) -> AuditSettings:
    return build(AuditSettings, {**(_QUICK if quick else {}), **changes}, "audit")
