"""How hard an audit tries."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from rdfs.core.goals import check_direction
from rdfs.core.settings import (
    LISTED,
    Decibels,
    FalseAlarmRate,
    NonNegativeInt,
    PositiveInt,
    Settings,
    build,
)


@dataclass(frozen=True)
class AuditSettings(Settings):
    """An audit's settings.

    Attributes:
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


def audit_settings(quick: bool, changes: Mapping[str, Any]) -> AuditSettings:
    return build(AuditSettings, {**(_QUICK if quick else {}), **changes}, "audit")
