"""Detectors: their interface, the networks, the classical feature families, and keyed heads."""

from importlib import import_module
from typing import Any

from rdfs.models.classical.illuminant import illuminant_map
from rdfs.models.classical.registry import CLASSICAL
from rdfs.models.classical.spam import spam
from rdfs.models.detector import Detector, wrap
from rdfs.models.info import DetectorInfo
from rdfs.models.registry import ARCHITECTURES, PRESETS, create
from rdfs.models.storage import load

__all__ = [
    "ARCHITECTURES",
    "CLASSICAL",
    "PRESETS",
    "Detector",
    "DetectorInfo",
    "create",
    "illuminant_map",
    "load",
    "spam",
    "wrap",
]


def __getattr__(name: str) -> Any:
    # scikit-learn would add a second to the start of every command.
    if name.endswith("Transformer"):
        return getattr(import_module("rdfs.models.classical.transformers"), name)
    raise AttributeError(f"module 'rdfs.models' has no attribute {name!r}")
