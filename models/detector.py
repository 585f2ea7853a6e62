"""The detector interface: features, then a head, then a threshold."""

from collections.abc import Iterable
from dataclasses import asdict

import torch
from torch import Tensor, nn

from rdfs import checkpoints
from rdfs.compute.devices import device_of
from rdfs.compute.logits import (
    LogitModel,
    LogitReader,
    call,
    require_two_classes,
    two_classes,
)
from rdfs.disk.files import PathLike, write_bytes
from rdfs.disk.tensor_files import encode_tensors
from rdfs.errors import UsageError, require
from rdfs.keys import holds_secret
from rdfs.models.classical.registry import CLASSICAL, FACES
from rdfs.models.info import (
    COMPOSITE,
    CUSTOM,
    FORMAT_VERSION,
    MAX_SIGNATURES,
    MOST_FILE_GIGABYTES,
    DetectorInfo,
)

# Smaller tensors include first layers and normalisation statistics, which need float32.
_HALVED_FROM = 1024


class ThresholdedHead(LogitModel):
    """A head with its threshold folded in, so that a logit difference of zero is the decision.

    With `is_own`, the layers are the user's, and may return their verdict in any form.
    """

    threshold: Tensor

    def __init__(self, layers: nn.Module, *, is_own: bool = False) -> None:
        super().__init__()
        self.layers, self._read = layers, LogitReader() if is_own else None
        self.register_buffer("threshold", torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        if self._read:
            logits = self._read(self.layers, features)
        else:
            logits = two_classes(call(self.layers, features, copy=False))
        require_two_classes(logits)
        logits = logits.to(
            self.threshold.device, torch.promote_types(self.threshold.dtype, torch.float32)
        )
        return torch.stack([logits[:, 0], logits[:, 1] - self.threshold], dim=1)


class Detector(LogitModel):
    """Maps float N×1×P×P patches in [0, 1] to N×2 logits: 0 pristine, 1 manipulated.

    `detector.head(detector.features(x))` is the same in two steps. `info` holds the patch size,
    the task and the detector's history.
    """

    def __init__(self, features: nn.Module, head: nn.Module, info: DetectorInfo) -> None:
        super().__init__()
        self.features = features
        is_own = info.architecture == CUSTOM and not info.protection
        self.head = ThresholdedHead(head, is_own=is_own)
        self.head.to(device_of(head, default=device_of(features)))
        self.info = info

    @property
    def is_secret(self) -> bool:
        return self.info.has_secret

    @property
    def is_classical(self) -> bool:
        """Hand-made features, which exist for an image of any size."""
        return self.info.architecture in CLASSICAL

    @property
    def can_be_captured(self) -> bool:
        """By a CUDA graph, which would freeze a Python branch and cannot wait for the CPU."""
        return not self.is_classical and self.info.architecture not in (CUSTOM, COMPOSITE)

    @property
    def judges_faces(self) -> bool:
        """Its inputs are pairs of faces cut from an illuminant map, and no photos."""
        return self.info.architecture == FACES

    def forward(self, images: Tensor) -> Tensor:
        size = self.info.patch_size
        fits = images.shape[1:] == (1, size, size) or self.info.architecture in (CUSTOM, COMPOSITE)
        if self.is_classical:
            fits = images.ndim == 4 and images.shape[1] == 1
        if not (fits and images.is_floating_point()):
            shape = "H×W images" if self.is_classical else f"{size}×{size} patches"
            raise UsageError(
                f"this detector takes float N×1×{shape} in [0, 1], "
                f"not {images.dtype} of shape {tuple(images.shape)}"
            )
        return self.head(self.extract(images))

    def extract(self, images: Tensor) -> Tensor:
        """The features of images that may lie on any device, and be of any float type."""
        is_own = self.info.architecture == CUSTOM
        return call(self.features, images.to(self.head.threshold.device), copy=is_own)

    def save(self, path: PathLike, *, force: bool = False, half: bool = False) -> None:
        """Write one safetensors file. `half` stores a network's large tensors in float16.

        A protected detector's weights reveal its key's selection, so its file gets mode 0600.
        """
        write_bytes(path, self.to_bytes(half=half), force=force, secret=holds_secret(self))

    def to_bytes(self, *, half: bool = False) -> bytes:
        """The content of the file that `save` writes."""
        half = half and not self.is_classical and self.info.architecture != COMPOSITE
        tensors = {
            name: tensor.half()
            if half and tensor.is_floating_point() and tensor.numel() >= _HALVED_FROM
            else tensor
            for name, tensor in self.state_dict().items()
        }
        require(
            sum(each.nbytes for each in tensors.values()) < 0.99 * MOST_FILE_GIGABYTES * 10**9,
            f"a detector's file is limited to {MOST_FILE_GIGABYTES} GB; save it with torch instead",
        )
        header = {"format": FORMAT_VERSION, "threshold": self.head.threshold.item()}
        fields = asdict(self.info)
        # Format 1 has no field for them, but `data` takes anything.
        fields["data"]["signatures"] = fields.pop("seen_signatures")[:MAX_SIGNATURES]
        return encode_tensors(tensors, header | fields)


def wrap(
    module: nn.Module | None = None,
    *,
    features: nn.Module | None = None,
    head: nn.Module | None = None,
    patch_size: int = 64,
) -> Detector:
    """Make a detector of your own network, which takes N×1×P×P in [0, 1] and gives logits.

    Give `features` and `head` if it is to be protected, since RDFS replaces the head.
    """
    usage = "wrap takes either one module, or both features= and head="
    if module is not None:
        require(features is None and head is None, usage)
        if isinstance(inner := _unwrapped(module), Detector):
            return inner
        features, head = nn.Identity(), module
    if not (isinstance(features, nn.Module) and isinstance(head, nn.Module)):
        raise UsageError(usage)
    return Detector(features, head, DetectorInfo(patch_size=patch_size))


def photos_seen_by(models: Iterable[nn.Module]) -> tuple[set[str], set[str]]:
    """The hashes and signatures of the photos that any detector inside these was fitted on."""
    infos = [
        part.info for model in models for part in model.modules() if isinstance(part, Detector)
    ]
    hashes = {file for info in infos for file in info.seen_images}
    signatures = {signature for info in infos for signature in info.seen_signatures}
    published = checkpoints.signatures()
    return hashes, signatures | {published[file] for file in hashes & published.keys()}


def _unwrapped(module: nn.Module) -> nn.Module:
    """What `DataParallel`, `DistributedDataParallel` or `torch.compile` was given."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(module.module)
    compiled = (
        dict(module.named_children()).get("_orig_mod") if isinstance(module, nn.Module) else None
    )
    return module if compiled is None else _unwrapped(compiled)
