"""What a classical head must define, and the module that holds a fitted one."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from rdfs.core.compute.logits import two_classes
from rdfs.core.errors import InputError, require
from rdfs.core.settings import NonNegativeInt, Settings
from rdfs.models.heads import scale_from
from rdfs.models.info import DetectorInfo, Protection

Fitted = Mapping[str, Tensor]


@dataclass(frozen=True)
class Samples:
    """N×K values, their classes, and a number for the photo that each came from."""

    values: np.ndarray
    labels: np.ndarray
    photos: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Samples":
        return Samples(self.values[rows], self.labels[rows], self.photos[rows])


@dataclass(frozen=True, kw_only=True)
class Learner(Settings, ABC):
    """A head's settings. It is fitted to plain tensors, so that saving needs no pickle.

    Attributes:
        normalise: divide each feature by its deviation on the training set.
        patches: the most patches, or whole images, to fit on.
        crops: how many random squares of each whole image are fitted on beside it, so that the
            detector also judges patches.
    """

    normalise: bool = True
    patches: Annotated[int, Field(ge=4, le=12_000)] = 3000
    crops: Annotated[NonNegativeInt, Field(le=64)] = 0

    # Each fitted tensor's sizes, a letter for each axis; k is the number of features.
    shapes: ClassVar[Mapping[str, str]]

    # What a recipe for dense heads lets the user choose.
    augment: ClassVar[bool] = False
    attack_psnr: ClassVar[None] = None
    attack_steps: ClassVar[int] = 0
    max_votes: ClassVar[int] = 1

    @property
    def cached_patches(self) -> int:
        return self.patches

    def recorded_in(self, info: DetectorInfo, k: int, votes: int) -> DetectorInfo:
        """The metadata of a detector that has such a head on `k` features."""
        return replace(info, protection=Protection(k, ()), settings=info.settings | asdict(self))

    @abstractmethod
    def fit(self, samples: Samples, seed: int) -> Mapping[str, np.ndarray | float]:
        """The values are centred, and their variances sum to 1."""

    @abstractmethod
    def score(self, fitted: Fitted, values: Tensor) -> Tensor:
        """The log-odds of "manipulated" for N×K values, differentiably."""


class FittedHead(nn.Module):
    """N×features to N logits. It computes on the CPU in float64, as kernel sums cancel."""

    indices: Tensor
    scale: Tensor
    on_host: dict[str, Tensor]

    def __init__(self, learner: Learner, tensors: Fitted, feature_count: int) -> None:
        super().__init__()
        self.learner = learner
        _check_shapes({"indices": "k", "mean": "k", "scale": "k", **learner.shapes}, tensors)
        indices = tensors["indices"]
        require(
            indices.dtype == torch.int64 and indices.min() >= 0 and indices.max() < feature_count,
            f"the head must select among {feature_count} features",
        )
        require(
            all(
                tensor.dtype in (torch.float32, torch.float64)
                for name, tensor in tensors.items()
                if name != "indices"
            ),
            "the head's numbers must be floats of 32 or 64 bits",
        )
        self.is_secret = len(indices) < feature_count
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)
        _keep_host_copies(self)
        self.register_load_state_dict_post_hook(_keep_host_copies)

    @classmethod
    def fit(cls, learner: Learner, samples: Samples, indices: list[int], seed: int) -> "FittedHead":
        """A head on those of the samples' features that `indices` names."""
        values = samples.values[:, indices]
        mean, deviation = values.mean(axis=0), values.std(axis=0)
        scale = scale_from(deviation, floor=1e-3) if learner.normalise else np.ones_like(deviation)
        scale *= np.linalg.norm(deviation / scale) or 1
        standard = Samples(((values - mean) / scale).astype(float), samples.labels, samples.photos)
        arrays = {"mean": mean, "scale": scale, **learner.fit(standard, seed)}
        tensors = {name: torch.tensor(array, dtype=torch.float32) for name, array in arrays.items()}
        return cls(learner, tensors | {"indices": torch.tensor(indices)}, samples.values.shape[1])

    def extra_repr(self) -> str:
        return repr(self.learner)

    def forward(self, features: Tensor) -> Tensor:
        fitted = self.on_host
        values = (features.cpu()[:, fitted["indices"]].double() - fitted["mean"]) / fitted["scale"]
        return self.learner.score(fitted, values).to(features.dtype).to(features.device)


def _keep_host_copies(head: FittedHead, *_: object) -> None:
    """The buffers follow the module to a GPU, but are needed on the CPU in every call."""
    head.on_host = {
        name: tensor.to("cpu", torch.float64 if tensor.is_floating_point() else None)
        for name, tensor in head.named_buffers()
    }


class FittedBank(nn.ModuleList):
    """The heads of several keys: N×features to keys×N×2 logits."""

    rows_at_once = 4096

    def __init__(self, heads: Iterable[FittedHead]) -> None:
        super().__init__(heads)

    def forward(self, features: Tensor) -> Tensor:
        return torch.stack([two_classes(head(features)) for head in self])


def _check_shapes(shapes: Mapping[str, str], tensors: Fitted) -> None:
    require({*shapes} == {*tensors}, f"the head must hold exactly {', '.join(sorted(shapes))}")
    sizes = {"2": 2, "3": 3}
    for name, letters in shapes.items():
        shape = tensors[name].shape
        expected = tuple(map(sizes.setdefault, letters, shape))
        require(
            len(shape) == len(letters) and shape == expected and tensors[name].numel(),
            f"the head's {name} has shape {tuple(shape)}, which does not fit the rest",
        )


def folds_by_photo(samples: Samples, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows to fit on and to test on, for up to `count` folds."""
    _, photo = np.unique(samples.photos, return_inverse=True)
    # Photos with the same classes are dealt out in runs, as neighbouring shots show one scene.
    classes = np.zeros(photo.max() + 1, np.int64)
    np.bitwise_or.at(classes, photo, 1 << samples.labels)
    fold = np.zeros_like(classes)
    for kind in np.unique(classes):
        members = np.flatnonzero(classes == kind)
        fold[members] = np.arange(len(members)) * count // len(members)
    tests = (fold[photo] == number for number in np.unique(fold))
    splits = [(np.flatnonzero(~test), np.flatnonzero(test)) for test in tests]
    if any(len(np.unique(samples.labels[rows])) < 2 for rows, _ in splits):
        raise InputError("cross-validation needs at least two training photos of each class")
    return splits
