"""Everything that can be asked for by name."""

from typing import Any

from rdfs import checkpoints
from rdfs.attacks import ATTACKS
from rdfs.core.plugins import first_line_of_docstring
from rdfs.defences.others import DEFENCES
from rdfs.imaging.manipulations import MANIPULATIONS
from rdfs.metrics.rates import Rate
from rdfs.models.registry import KINDS


def catalogue() -> dict[str, dict[str, Any]]:
    """The pretrained detectors with their cards; and a line on each network, task and attack."""
    return {
        "checkpoints": checkpoints.cards(),
        "models": {name: kind.summary for name, kind in KINDS.items()},
        "tasks": {
            name: f"{m.setting.meaning}; default {m.setting.default:g}"
            for name, m in MANIPULATIONS.items()
        },
        "attacks": {name: first_line_of_docstring(kind) for name, kind in ATTACKS.items()},
        "defences": {name: first_line_of_docstring(defence) for name, defence in DEFENCES.items()},
    }


def describe_checkpoint(card: dict[str, Any]) -> str:
    accuracy = Rate(**card["accuracy"])
    lines = (
        f"{card['task']}: {accuracy} balanced accuracy on {accuracy.count} test patches",
        f"data: {card['data']}",
        f"recipe: {card['recipe']}",
        f"limits: {card['limits']}",
    )
    return "\n    ".join(lines)
