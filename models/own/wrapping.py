"""Makes a detector of a user's network, from what she says that it takes and gives."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Literal

import torch
from numpy.typing import ArrayLike
from torch import nn

from rdfs.core.classes import CLASS_NAMES, OutputSpec
from rdfs.core.compute.devices import device_of, exact_evaluation, seeded
from rdfs.core.disk.tensor_files import fingerprint
from rdfs.core.errors import ModelError, UsageError, require
from rdfs.core.plugins import import_reference
from rdfs.core.settings import LISTED, PositiveFloat, Settings, build, checked
from rdfs.core.specs import InputSpec
from rdfs.models.detector import Detector, FeatureDetector, PlainDetector
from rdfs.models.info import DetectorInfo
from rdfs.models.kind import Kind
from rdfs.models.own.channels import channels_for
from rdfs.models.own.splitting import SplitDetector, layer_named
from rdfs.models.photo.masks import PooledMask
from rdfs.models.preprocessing import Normalised
from rdfs.models.stored import StoredDetector


class OwnNetwork(Kind):
    """Your own network. Its file holds only the weights, so loading needs your code."""

    needs_code = True
    why_no_features = (
        "this network has no feature layer to select from; make it with "
        'rdfs.wrap(network, features="LAYER") or rdfs.wrap(features=..., head=...)'
    )

    def build(self, info: DetectorInfo) -> Detector:
        raise UsageError("name your own network as package.module:factory")

    def restore(self, stored: StoredDetector) -> Detector:
        code = stored.next_code()
        require(isinstance(code, str | nn.Module), "model is a module, or package.module:factory")
        module = _unwrapped(module_from(code) if isinstance(code, str) else copy.deepcopy(code))
        if isinstance(module, Detector):
            require(
                _wrapping_in(module.info) == _wrapping_in(stored.info),
                f"{stored.path} was saved with another mean, std or features than your code has",
            )
            detector = module
        else:
            detector = _assembled(module, replace(stored.info, protection=None, input_scale=1.0))
        detector.info = stored.info
        detector.name_classes(stored.info.output)
        with torch.device("meta"):
            stored.check_fits(stored.with_defences(detector))
        return stored.with_defences(detector)

    def configure(
        self, detector: Detector, data: InputSpec, settings: Mapping[str, Any]
    ) -> tuple[Detector, Mapping[str, Any]]:
        require(not detector.info.output.per_pixel, "rdfs does not train networks of masks")
        if not detector.info.input.size:
            taken = replace(detector.info.input, patch_size=data.patch_size, size=data.size)
            detector.info = replace(detector.info, input=taken)
        return super().configure(detector, data, settings)

    def for_classes(self, detector: Detector, classes: OutputSpec) -> Detector:
        """Classes that the user has named stay, and must be the data's."""
        if detector.info.output == OutputSpec():
            detector.name_classes(classes)
        return detector

    def fingerprint(self, detector: Detector) -> str:
        """Its answers count too, for what no attribute shows, such as a helper in another file."""
        device, images = device_of(detector), detector.info.input.probe(2)
        images[1] = 0.5 + images[1] / 50
        with torch.no_grad(), exact_evaluation(detector), seeded(0, device):
            # Rounded, so that another number of threads seldom makes a difference.
            answers = detector(images.to(device)).bfloat16()
        return fingerprint(super().fingerprint(detector), answers)


OWN_NAME, OWN = "custom", OwnNetwork()


@dataclass(frozen=True)
class _Wrapping(Settings):
    """What `wrap` puts around a network. A file records it, so the bare network can load it."""

    mean: Annotated[tuple[float, ...], LISTED] | None = None
    std: Annotated[tuple[PositiveFloat, ...], LISTED] | None = None
    features: str | None = None


def wrap(
    module: nn.Module | None = None,
    *,
    features: nn.Module | str | None = None,
    head: nn.Module | None = None,
    channels: int | None = None,
    size: int | None = None,
    patch_size: int | None = 64,
    mean: ArrayLike | None = None,
    std: ArrayLike | None = None,
    classes: Sequence[str] | None = None,
    pristine: str | int | None = None,
    output: Literal["logits", "mask"] = "logits",
) -> Detector:
    """Make a detector of your own network. The detector takes N×C×H×W in [0, 1].

    Args:
        module: the whole network. A detector is returned as it is.
        features, head: the name of the submodule to split `module` after; or the network in two
            parts, in place of `module`. Only a network that is split can take a key.
        channels: 1 for grey, or 3 for RGB. The default is what its first convolution needs.
        size: the side of the square that each image is resized to.
        patch_size: without `size`, the side of the squares that photos are cut into.
        mean, std: the normalisation that the network expects, on the scale of [0, 1].
        classes: their names, in the order of its logits. One logit speaks for the second.
        pristine: the class of untouched images, unless it is named real, pristine, authentic or
            original.
        output: `"mask"` if it gives logits for each pixel. It then gets whole photos.

    Returns:
        A detector that shares the network's weights.

    Example:
        >>> net = nn.Sequential(nn.Conv2d(3, 8, 3), nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 1, 1))
        >>> mine = rdfs.wrap(net, features="1", channels=3, size=32, classes=("real", "fake"))
        >>> mine(torch.rand(5, 3, 100, 150)).shape, mine.feature_count()
        (torch.Size([5, 2]), 8)
    """
    layer = features if isinstance(features, str) else None
    first, last = (module, None) if head is None else (features, head)
    in_one_piece = head is None and features is layer
    in_two_parts = module is None and isinstance(head, nn.Module)
    if not (isinstance(first, nn.Module) and (in_one_piece or in_two_parts)):
        raise UsageError("wrap takes either one module, or both features= and head=")
    if last is None and isinstance(inner := _unwrapped(first), Detector):
        described = (layer, channels, size, mean, std, classes, pristine)
        require(all(value is None for value in described), "this is a detector already")
        return inner
    per_pixel = checked("output", output, Literal["logits", "mask"]) == "mask"
    require(not (per_pixel and features is not None), "a network of masks takes no features=")
    require(not size or patch_size in (None, 64), "give size or patch_size, and not both")
    require(not isinstance(classes, str), 'classes is a list, such as ("real", "fake")')
    wrapping = _Wrapping(_numbers(mean), _numbers(std), layer)
    counts = {len(values) for values in (wrapping.mean, wrapping.std) if values}
    channels = channels_for(first, channels or (3 if 3 in counts else None), size or patch_size)
    require(counts <= {1, channels}, f"mean and std need one value, or {channels}")
    shape = {"size": size, "patch_size": None if size or per_pixel else patch_size}
    info = DetectorInfo(
        OWN_NAME,
        {name: value for name, value in asdict(wrapping).items() if value is not None},
        input=build(InputSpec, {"channels": channels, **shape}, "wrap"),
        output=replace(
            OutputSpec.named(classes or _unnamed(pristine), pristine), per_pixel=per_pixel
        ),
    )
    if last is None:
        return _assembled(first, info)
    return FeatureDetector(_normalised(first, wrapping), last, info, OWN)


def as_detector(module: nn.Module, taken: InputSpec, classes: OutputSpec | None = None) -> Detector:
    """A detector as it is; or a bare module as one that takes a data set's images."""
    if isinstance(inner := _unwrapped(module), Detector):
        return inner
    detector = wrap(module, channels=taken.channels, size=taken.size, patch_size=taken.patch_size)
    if classes and len(classes.classes) > 2:
        detector.name_classes(classes)
    return detector


def from_factory(reference: str, taken: InputSpec) -> Detector:
    """The network that `package.module:factory` returns."""
    return as_detector(module_from(reference), taken)


def module_from(reference: str) -> nn.Module:
    model = import_reference(reference)()
    if not isinstance(model, nn.Module):
        raise ModelError(f"{reference} returned {type(model).__name__}, not a torch module")
    return model


def _numbers(values: ArrayLike | None) -> tuple[float, ...] | None:
    return None if values is None else tuple(torch.as_tensor(values).flatten().tolist())


def _unnamed(pristine: str | int | None) -> tuple[str, ...]:
    return CLASS_NAMES[::-1] if pristine == 1 else CLASS_NAMES


def _assembled(network: nn.Module, info: DetectorInfo) -> Detector:
    wrapping = _wrapping_in(info)
    whole = _normalised(network, wrapping)
    if wrapping.features:
        return SplitDetector(whole, layer_named(network, wrapping.features), info, OWN)
    if info.output.per_pixel:
        info.output.require_two_classes("a network of masks")
        whole = PooledMask(whole, marks_pristine=info.output.pristine == 1)
    return PlainDetector(whole, info, OWN)


def _wrapping_in(info: DetectorInfo) -> _Wrapping:
    known = {key: info.settings.get(key) for key in ("mean", "std", "features")}
    return build(_Wrapping, known, "its metadata is damaged")


def _normalised(network: nn.Module, wrapping: _Wrapping) -> nn.Module:
    if not (wrapping.mean or wrapping.std):
        return network
    return Normalised(network, wrapping.mean or [0.0], wrapping.std or [1.0])


def _unwrapped(module: nn.Module) -> nn.Module:
    """What `DataParallel`, `DistributedDataParallel` or `torch.compile` was given."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    compiled = dict(module.named_children()).get("_orig_mod")
    return module if compiled is None else _unwrapped(compiled)
