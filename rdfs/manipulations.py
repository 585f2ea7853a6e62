"""The image operations that detectors learn to find. Each maps grey uint8 to grey uint8."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from PIL import Image

from rdfs.images import Pixels


@dataclass(frozen=True)
class Manipulation:
    """An operation with one numeric setting. With a `step`, only every step-th value is valid."""

    apply: Callable[[Pixels, float, np.random.Generator], np.ndarray]
    setting: str
    default: float
    lowest: float
    highest: float
    step: int | None = None

    def accepts(self, value: float) -> bool:
        on_step = self.step is None or (value - self.lowest) % self.step == 0
        return self.lowest <= value <= self.highest and on_step


def _median(image: Pixels, window: float, rng: np.random.Generator) -> np.ndarray:
    return cv2.medianBlur(image, int(window))


def _resize(method: int, image: Pixels, factor: float, rng: np.random.Generator) -> np.ndarray:
    if min(image.shape) * factor < 1:
        return image[:1, :1]
    return cv2.resize(image, None, fx=factor, fy=factor, interpolation=method)


def _clahe(image: Pixels, clip: float, rng: np.random.Generator) -> np.ndarray:
    return cv2.createCLAHE(clipLimit=clip, tileGridSize=(8, 8)).apply(image)


def _awgn(image: Pixels, sigma: float, rng: np.random.Generator) -> np.ndarray:
    noisy = rng.standard_normal(image.shape, dtype=np.float32)
    noisy *= sigma
    noisy += image
    return np.rint(noisy, out=noisy).clip(0, 255, out=noisy).astype(np.uint8)


def _blur(image: Pixels, sigma: float, rng: np.random.Generator) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _jpeg(image: Pixels, quality: float, rng: np.random.Generator) -> np.ndarray:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=int(quality))
    return np.array(Image.open(buffer))


def _resizing(name: str, method: int) -> Manipulation:
    return Manipulation(partial(_resize, method), f"scale factor, {name}", 0.8, 0.01, 4)


MANIPULATIONS = {
    "median": Manipulation(_median, "odd window size", 5, 3, 99, step=2),
    "resize": _resizing("cubic", cv2.INTER_CUBIC),
    "resize-linear": _resizing("bilinear", cv2.INTER_LINEAR),
    "resize-lanczos": _resizing("Lanczos", cv2.INTER_LANCZOS4),
    "resize-area": _resizing("area average", cv2.INTER_AREA),
    "clahe": Manipulation(_clahe, "clip limit", 5, 0.1, 256),
    "awgn": Manipulation(_awgn, "noise deviation in grey levels", 1, 0.1, 255),
    "blur": Manipulation(_blur, "Gaussian deviation in pixels", 1, 0.1, 50),
    "jpeg": Manipulation(_jpeg, "whole-number quality", 75, 1, 100, step=1),
}
