"""Detectors: their interface, the networks, and the heads that RDFS fits."""

from rdfs.models.detector import Detector, wrap
from rdfs.models.info import DetectorInfo
from rdfs.models.registry import ARCHITECTURES, PRESETS, create
from rdfs.models.storage import load

__all__ = ["ARCHITECTURES", "PRESETS", "Detector", "DetectorInfo", "create", "load", "wrap"]
