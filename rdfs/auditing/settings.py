"""How hard an audit tries."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from rdfs.settings import LISTED, Count, Decibels, Whole, build


@dataclass(frozen=True)
class Effort:
    """An audit's settings.

    Attributes:
        patches, framed: how many manipulated and pristine patches are attacked.
        budgets: the attacker's budgets, as PSNR in dB.
        steps: gradients for each patch, attacker and budget.
        keys: how many keys of his own an informed attacker tries.
        networks: the most networks that attacks are transferred from.
        probed: how many surviving patches the black-box check tries.
        longer: survivors near 50 dB are attacked again with this many times the steps.
    """

    patches: Count = 200
    framed: Whole = 200
    budgets: Annotated[tuple[Decibels, ...], Field(min_length=1), LISTED] = (65, 60, 55, 50, 45, 40)
    false_alarms: Annotated[float, Field(gt=0, lt=1)] = 0.05
    steps: Count = 50
    keys: Count = 100
    networks: Count = 3
    probed: Whole = 8
    longer: Whole = 10


_QUICK = {"framed": 40, "steps": 15, "keys": 16, "networks": 2, "probed": 2, "longer": 0}


def effort_of(quick: bool, changes: Mapping[str, Any]) -> Effort:
    return build(Effort, {**(_QUICK if quick else {}), **changes}, "audit")
