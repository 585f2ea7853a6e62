"""The networks of timm, pretrained or not, under a linear head."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from torch import nn

from rdfs.core.compute.layout import fast_layout, lay_out
from rdfs.core.errors import InputError, UsageError, first_line, require
from rdfs.core.settings import PositiveFloat, Settings, build, checked
from rdfs.core.specs import InputSpec
from rdfs.models.detector import Detector, FeatureDetector, with_features
from rdfs.models.info import DetectorInfo
from rdfs.models.kind import Kind, Trainer
from rdfs.models.preprocessing import Normalised
from rdfs.models.stored import StoredDetector

TIMM = "timm"


@dataclass(frozen=True)
class Backbone(Settings):
    """A timm detector's settings.

    Attributes:
        name: timm's name of the network. It names no place to fetch anything from.
        pretrained: whether it started from pretrained weights; `None` until training decides.
        frozen: whether only the head is fitted.
    """

    name: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
    mean: Annotated[tuple[float, ...], Field(min_length=1, max_length=3)]
    std: Annotated[tuple[PositiveFloat, ...], Field(min_length=1, max_length=3)]
    pretrained: bool | None = None
    frozen: bool = False


class TimmNetwork(Kind):
    """Any network of timm, as timm:NAME. It is fine-tuned from its pretrained weights."""

    default_patch_size = 224
    default_channels = 3

    def describe(self, info: DetectorInfo) -> DetectorInfo:
        name = info.settings.get("name", "")
        published = _configuration(name)
        mean, std = (getattr(published, key, (0.5,) * 3) for key in ("mean", "std"))
        if info.input.channels == 1:
            mean, std = ([sum(values) / len(values)] for values in (mean, std))
        taken = replace(info.input, fixed_size=bool(info.patch_size))
        return replace(info, settings=asdict(Backbone(name, mean, std)), input=taken)

    def build(self, info: DetectorInfo) -> Detector:
        return self._built(info, weights=False)

    def restore(self, stored: StoredDetector) -> Detector:
        detector = super().restore(stored)
        lay_out(detector, fast_layout(stored.device))
        return detector

    def configure(
        self, detector: Detector, data: InputSpec, settings: Mapping[str, Any]
    ) -> tuple[Detector, Mapping[str, Any]]:
        rest, info = dict(settings), detector.info
        weights = checked("pretrained", rest.pop("pretrained", True), bool | str | Path)
        frozen = checked("frozen", rest.pop("frozen", info.settings["frozen"]), bool)
        detector.info = info = replace(info, settings=info.settings | {"frozen": frozen})
        if info.settings["pretrained"] is None:
            detector.info = replace(info, settings=info.settings | {"pretrained": bool(weights)})
            detector = self._built(detector.info, weights) if weights else detector
        require(not frozen or {*rest} <= {"patches"}, "with frozen=true, only patches can be set")
        return super().configure(detector, data, rest)

    def fit(self, detector: Detector, trainer: Trainer) -> Detector:
        if detector.info.settings["frozen"]:
            return trainer.linear_probe(with_features(detector))
        return trainer.by_gradient_descent(detector)

    def _built(self, info: DetectorInfo, weights: bool | str | Path) -> Detector:
        backbone = build(Backbone, info.settings, TIMM)
        require(info.input.side, "a timm network takes patches, or images of one size; set either")
        options: dict[str, Any] = {"num_classes": 0, "in_chans": info.input.channels}
        if getattr(_configuration(backbone.name), "fixed_input_size", False):
            options["img_size"] = info.input.side
        if not isinstance(weights, bool):
            options["pretrained_cfg_overlay"] = {"file": str(weights)}
        try:
            network = _timm().create_model(backbone.name, pretrained=bool(weights), **options)
        # The hub's client raises errors of every kind.
        except Exception as error:
            mend = "; set pretrained to a file of them, or to false" if weights else ""
            what = "get the weights of" if weights else "build"
            raise InputError(f"cannot {what} {backbone.name}: {first_line(error)}{mend}") from error
        width = getattr(network, "head_hidden_size", None) or network.num_features
        features = Normalised(network, backbone.mean, backbone.std)
        return FeatureDetector(features, nn.Linear(width, len(info.output.classes)), info, self)


def _configuration(name: str) -> Any:
    """What timm publishes of the network's input, if anything."""
    is_known = re.fullmatch(r"\w[\w.-]*", name) and _timm().is_model(name)
    require(is_known, f"timm has no network {name!r}; name one as timm:resnet18")
    try:
        return _timm().get_pretrained_cfg(name)
    except RuntimeError as error:
        raise UsageError(first_line(error)) from None


def _timm() -> Any:
    try:
        import timm
    except ImportError:
        raise UsageError("timm is not installed; run pip install timm") from None
    return timm
