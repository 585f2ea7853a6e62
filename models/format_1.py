"""Migrates a detector's file from format 1, in which all were grey and had two classes."""

import re
from typing import Any

from torch import Tensor

_NETWORKS = ("bsnet", "bcnet", "vgg", "tracenet", "hardnet")
# In format 1 every detector had features and a head. A composite kept its members' halves in them.
_COMPOSITE_MARK = "head.layers.members.0.threshold"
_COMPOSITE_NAMES = {
    r"features\.members\.(\d+)\.": r"members.\1.features.",
    r"head\.layers\.members\.(\d+)\.": r"members.\1.head.",
    r"head\.layers\.own\.": "decision.layers.",
    r"head\.threshold$": "decision.threshold",
    r"features\.secret$": "secret",
}
_MAX_LEVELS = 16
# A network that is not split was stored as a head. Only the user's code shows which one is.
ALIASES = {"network": "head"}


def upgraded_metadata(fields: Any) -> Any:
    """The fields of `DetectorInfo`. What is damaged passes through, and is refused later."""
    if not isinstance(fields, dict):
        return fields
    fields, architecture = dict(fields), fields.get("architecture")
    size = fields.pop("patch_size", 64)
    fields["input"] = {
        "patch_size": None if size == 0 else size,
        "fixed_size": architecture in _NETWORKS,
        "content": "face pairs" if architecture == "illuminant-knn" else "pixels",
    }
    fields["photo_thresholds"] = fields.pop("whole_image", {})
    match fields:
        case {"architecture": "composite", "settings": {"members": list(members)} as settings}:
            fields["settings"] = {**settings, "members": [*map(upgraded_metadata, members)]}
    return fields


def upgraded_tensors(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Renames the tensors of composites from the outside in, also inside a user's own network."""
    for _ in range(_MAX_LEVELS):
        roots = {
            name.removesuffix(_COMPOSITE_MARK) for name in tensors if name.endswith(_COMPOSITE_MARK)
        }
        if not roots:
            break
        tensors = {_renamed(name, roots): tensor for name, tensor in tensors.items()}
    return tensors


def _renamed(name: str, roots: set[str]) -> str:
    for part in re.finditer(r"(?<![^.])(features|head)\.", name):
        root, rest = name[: part.start()], name[part.start() :]
        if root in roots:
            for old, new in _COMPOSITE_NAMES.items():
                if match := re.match(old, rest):
                    return root + match.expand(new) + rest[match.end() :]
    return name
