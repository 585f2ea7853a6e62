"""Creates detectors by name."""

from dataclasses import asdict

from torch import nn

from rdfs.devices import seeded, with_gradients
from rdfs.errors import ModelError, look_up
from rdfs.models.architecture import Architecture
from rdfs.models.bcnet import BCnet
from rdfs.models.bsnet import BSnet
from rdfs.models.detector import Detector, wrap
from rdfs.models.info import DetectorInfo
from rdfs.models.layers import dense_head
from rdfs.models.tracenet import TraceNet
from rdfs.models.vgg import VGG
from rdfs.plugins import import_reference, is_reference
from rdfs.settings import build

ARCHITECTURES: dict[str, type[Architecture]] = {
    "bsnet": BSnet,
    "bcnet": BCnet,
    "vgg": VGG,
    "tracenet": TraceNet,
}
PRESETS = {
    "compact": "narrow networks and a fast recipe",
    "paper": "the published sizes and training recipes",
}


def create(name: str, *, preset: str = "compact", patch_size: int = 64, seed: int = 0) -> Detector:
    """An untrained detector: a built-in network, or what `package.module:factory` returns."""
    look_up("preset", preset, PRESETS)
    with seeded(seed), with_gradients():
        if is_reference(name):
            model = import_reference(name)()
            if not isinstance(model, nn.Module):
                raise ModelError(f"{name} returned {type(model).__name__}, not a torch module")
            return wrap(model, patch_size=patch_size)
        kind = look_up("model", name, ARCHITECTURES)
        sizes = kind.published() if preset == "paper" else kind()
        return assemble(DetectorInfo(name, asdict(sizes), preset, patch_size))


def assemble(info: DetectorInfo) -> Detector:
    """The built-in network that `info` describes, with fresh weights."""
    kind = look_up("model", info.architecture, ARCHITECTURES)
    sizes = build(kind, info.settings, info.architecture)
    head = dense_head(sizes.feature_count(info.patch_size), sizes.hidden, sizes.dropout)
    return Detector(sizes.extractor(), head, info)
