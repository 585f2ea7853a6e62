"""Every kind of detector, by name."""

from rdfs.core.compute.devices import seeded, with_gradients
from rdfs.core.errors import look_up, require
from rdfs.core.plugins import is_reference
from rdfs.core.settings import build
from rdfs.core.specs import InputSpec, parse_size
from rdfs.models.classical.kinds import CLASSICAL
from rdfs.models.composite import COMPOSITE, COMPOSITE_NAME
from rdfs.models.detector import Detector
from rdfs.models.info import DetectorInfo
from rdfs.models.kind import Kind
from rdfs.models.networks.architecture import Architecture, Network
from rdfs.models.networks.backbones import TIMM, TimmNetwork
from rdfs.models.networks.bcnet import BCnet
from rdfs.models.networks.bsnet import BSnet
from rdfs.models.networks.hardnet import HardNet
from rdfs.models.networks.inspectnet import InspectNet
from rdfs.models.networks.tracenet import TraceNet
from rdfs.models.networks.vgg import VGG
from rdfs.models.own import OWN, OWN_NAME, from_factory

ARCHITECTURES: dict[str, type[Architecture]] = {
    "bsnet": BSnet,
    "bcnet": BCnet,
    "vgg": VGG,
    "tracenet": TraceNet,
    "hardnet": HardNet,
    "inspectnet": InspectNet,
}
PRESETS = {
    "compact": "narrow networks and a fast recipe",
    "paper": "the published sizes and training recipes",
}


KINDS: dict[str, Kind] = {name: Network(sizes) for name, sizes in ARCHITECTURES.items()}
KINDS |= CLASSICAL | {TIMM: TimmNetwork()}
# These two are made of other things, so they are found in files but not created by name.
STORED_ONLY: dict[str, Kind] = {OWN_NAME: OWN, COMPOSITE_NAME: COMPOSITE}


def register(name: str, kind: Kind) -> None:
    """Add a kind of detector, so that `train`, `load` and studies know it.

    Args:
        name: what it is asked for by, and what its files will name.
        kind: an instance of your `Kind` subclass.
    """
    require(isinstance(kind, Kind), "register takes an instance of a subclass of rdfs.models.Kind")
    require(name not in KINDS | STORED_ONLY, f"a kind of detector is named {name!r} already")
    KINDS[name] = kind


def kind_named(name: str) -> Kind:
    """The kind that `create` would make."""
    if name.startswith(f"{TIMM}:"):
        return KINDS[TIMM]
    return OWN if is_reference(name) else look_up("model", name, KINDS)


def create(
    name: str,
    *,
    preset: str = "compact",
    patch_size: int | str | None = 64,
    size: int | None = None,
    channels: int = 1,
    seed: int = 0,
) -> Detector:
    """Make an untrained detector.

    Args:
        name: one that `rdfs list` shows, `"timm:NAME"`, or your `"package.module:factory"`.
        preset: `"compact"`, or `"paper"` for the published sizes.
        patch_size: the side of a patch; or `"whole"` for a classical detector.
        size, channels: as in `rdfs.wrap`.
        seed: fixes its starting weights.

    Returns:
        The detector, on the CPU.

    Example:
        >>> create("bsnet").feature_count()
        1728
    """
    look_up("preset", preset, PRESETS)
    kind, patch_size = kind_named(name), None if size else parse_size(patch_size)
    taken = build(InputSpec, {"channels": channels, "patch_size": patch_size, "size": size}, name)
    with seeded(seed), with_gradients():
        if kind is OWN:
            return from_factory(name, taken)
        architecture, _, network = name.partition(":")
        asked = DetectorInfo(architecture, {"name": network} if network else {}, preset, taken)
        return kind.build(kind.describe(asked))
