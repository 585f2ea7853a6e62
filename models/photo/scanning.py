"""Scores all the overlapping patches of a photo in one pass of a fully convolutional network."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from rdfs.core.compute.batches import AdaptiveBatches
from rdfs.core.compute.devices import device_of, exact_evaluation
from rdfs.core.compute.layout import in_any_layout
from rdfs.core.compute.logits import require_numbers
from rdfs.imaging.images import Pixels
from rdfs.models.detector import FeatureDetector

WINDOW, STEP = 64, 32
# Windows along the side of a tile. A CPU's tile stays in its cache.
_TILE_ON_A_CPU, _TILE_ON_A_GPU = 16, 64
_MAX_SATURATED, _MIN_VARYING = 0.5, 0.01
_MIXED = np.array([[1, -1], [-1, 1]], np.float32)

Area = tuple[slice, slice]


def window_counts(shape: tuple[int, ...]) -> tuple[int, int]:
    """How many rows and columns of windows a photo has."""
    return max(0, shape[-2] // STEP - 1), max(0, shape[-1] // STEP - 1)


def tiles(shape: tuple[int, ...], side: int) -> Iterator[tuple[Area, Area]]:
    """Squares of up to side×side windows: each one's place among the windows, and its pixels."""
    rows, columns = window_counts(shape)
    for top in range(0, rows, side):
        for left in range(0, columns, side):
            windows = slice(top, min(top + side, rows)), slice(left, min(left + side, columns))
            down, across = (slice(STEP * s.start, STEP * (s.stop + 1)) for s in windows)
            yield windows, (down, across)


def tile_side(device: torch.device) -> int:
    return _TILE_ON_A_CPU if device.type == "cpu" else _TILE_ON_A_GPU


def window_votes(detector: FeatureDetector, tile: Tensor) -> Tensor:
    """rows×columns×operations, from a float H×W tile: each one's logit over that of "pristine"."""
    extractor: Any = detector.features
    features = extractor.of_windows(tile[None, None], WINDOW, STEP)
    logits = detector.head(features.flatten(0, 2)).view(*features.shape[1:3], -1)
    return logits[..., 1:] - logits[..., :1]


def scan(detector: FeatureDetector, grey: Pixels) -> np.ndarray:
    """The votes as operations×rows×columns. A window that is blank or saturated has NaN."""
    device, operations = device_of(detector), len(detector.info.output.classes) - 1
    votes = torch.zeros(*window_counts(grey.shape), operations, device=device)
    if not votes.numel():
        return np.zeros((operations, *votes.shape[:2]), np.float32)
    pixels = torch.from_numpy(np.require(grey, requirements=["C", "W"])).to(device)

    def fill(side: int) -> None:
        for windows, area in tiles(grey.shape, side):
            votes[windows] = window_votes(detector, pixels[area] / 255)

    with torch.no_grad(), exact_evaluation(detector):
        in_any_layout(detector, lambda: AdaptiveBatches(tile_side(device)).attempt(fill))
    found = require_numbers(votes.cpu()).permute(2, 0, 1).numpy()
    return np.where(voting_windows(grey), found, np.nan)


def voting_windows(grey: Pixels) -> np.ndarray:
    """Marks the windows that are neither blank, nor mostly black or white."""
    rows, columns = window_counts(grey.shape)
    covered = np.ascontiguousarray(grey[: STEP * (rows + 1), : STEP * (columns + 1)])
    # The mixed derivative is zero on a drawn ramp or bar, as it is on a blank area.
    varying = cv2.compare(cv2.filter2D(covered, cv2.CV_16S, _MIXED), np.zeros(1), cv2.CMP_NE)
    unsaturated = cv2.inRange(covered, np.array(2), np.array(253))
    is_varied = window_means(varying) >= 255 * _MIN_VARYING
    return is_varied & (window_means(unsaturated) >= 255 * (1 - _MAX_SATURATED))


def window_means(image: np.ndarray, step: int = STEP) -> np.ndarray:
    """The mean in each window of 2×2 steps. The image's sides are multiples of the step."""
    size = (image.shape[1] // step, image.shape[0] // step)
    cells = cv2.resize(image, size, interpolation=cv2.INTER_AREA).astype(np.float32)
    return (cells[1:, 1:] + cells[1:, :-1] + cells[:-1, 1:] + cells[:-1, :-1]) / 4
