"""The edits that `rdfs inspect` names, and harmless ones, at random strengths by two libraries."""

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageFilter

from rdfs.imaging.manipulations import MANIPULATIONS

_OPENCV_FILTERS = (cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_LANCZOS4)
_PILLOW_FILTERS = (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS)


def log_uniform(low: float, high: float, rng: Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def to_levels(values: np.ndarray) -> np.ndarray:
    return np.rint(values).clip(0, 255).astype(np.uint8)


def median(image: np.ndarray, rng: Generator) -> np.ndarray:
    return cv2.medianBlur(image, int(rng.choice((3, 5, 7, 9), p=(0.36, 0.44, 0.17, 0.03))))


def blur(image: np.ndarray, rng: Generator) -> np.ndarray:
    sigma = (1.0, log_uniform(0.85, 1.6, rng), log_uniform(1, 4, rng))[rng.integers(3)]
    way = rng.random()
    if way < 0.25:
        return np.array(Image.fromarray(image).filter(ImageFilter.GaussianBlur(sigma)))
    if way < 0.3:
        return cv2.blur(image, (int(rng.choice((3, 5))),) * 2)
    window = 5 if way < 0.4 and sigma < 2 else 0
    return cv2.GaussianBlur(image, (window, window), sigma)


def awgn(image: np.ndarray, rng: Generator) -> np.ndarray:
    sigma = (2.0, log_uniform(1, 3, rng), log_uniform(2, 12, rng))[rng.integers(3)]
    return MANIPULATIONS["awgn"].apply(image, sigma, rng)


def clahe(image: np.ndarray, rng: Generator) -> np.ndarray:
    """The image is a small crop, so it gets as few tiles as it would have in its photo."""
    tiles = int(rng.choice((1, 2, 3, 4), p=(0.3, 0.35, 0.15, 0.2)))
    equalise = cv2.createCLAHE(log_uniform(1.8, 7, rng), (tiles, tiles)).apply
    if image.ndim == 2:
        return equalise(image)
    there, back = (
        (cv2.COLOR_RGB2YCrCb, cv2.COLOR_YCrCb2RGB),
        (cv2.COLOR_RGB2Lab, cv2.COLOR_Lab2RGB),
    )[rng.integers(2)]
    planes = cv2.cvtColor(image, there)
    planes[..., 0] = equalise(planes[..., 0].copy())
    return cv2.cvtColor(planes, back)


def resize(image: np.ndarray, rng: Generator) -> np.ndarray:
    factor = (
        rng.uniform(0.75, 0.96),
        log_uniform(1.04, 2.2, rng),
        rng.choice((0.75, 0.8, 0.8, 0.9, 1.1, 1.2, 1.25, 4 / 3, 1.5, 1.6, 2, 2, 3)),
    )[rng.choice(3, p=(0.25, 0.4, 0.35))]
    # Only as much is enlarged as fills the image again.
    side = min(len(image), int(len(image) / factor) // 60 * 60 + 60)
    return scaled(image[:side, :side], factor, rng)[: len(image), : len(image)]


def scaled(image: np.ndarray, factor: float, rng: Generator) -> np.ndarray:
    way = rng.integers(7 if factor < 1 else 6)
    if way < 3:
        size = round(image.shape[1] * factor), round(image.shape[0] * factor)
        return np.array(Image.fromarray(image).resize(size, _PILLOW_FILTERS[way]))
    method = (*_OPENCV_FILTERS, cv2.INTER_AREA)[way - 3]
    return cv2.resize(image, None, fx=factor, fy=factor, interpolation=method)


EDITS = {"median": median, "blur": blur, "awgn": awgn, "clahe": clahe, "resize": resize}


def sharpen(image: np.ndarray, rng: Generator) -> np.ndarray:
    amount = log_uniform(0.3, 2, rng)
    soft = cv2.GaussianBlur(image, (0, 0), log_uniform(0.6, 2.5, rng))
    return cv2.addWeighted(image, 1 + amount, soft, -amount, 0)


def denoise(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Smooths what is faint and keeps the edges, as a phone does."""
    if rng.random() < 0.5:
        return cv2.bilateralFilter(image, int(rng.choice((5, 7))), log_uniform(4, 25, rng), 2)
    return MANIPULATIONS["denoise"].apply(image, log_uniform(2, 10, rng), rng)


def tone(image: np.ndarray, rng: Generator) -> np.ndarray:
    """One curve for the whole photo: gamma, contrast and brightness."""
    curve = np.linspace(0, 1, 256) ** log_uniform(0.7, 1.4, rng)
    curve = (curve - 0.5) * log_uniform(0.75, 1.35, rng) + rng.uniform(0.43, 0.57)
    return cv2.LUT(image, to_levels(255 * curve))


HARMLESS = (sharpen, sharpen, denoise, tone)


def photographed(scene: np.ndarray, rng: Generator) -> np.ndarray:
    """A sharp scene through another lens, sensor and processor, before any compression."""
    light: np.ndarray = scene.astype(np.float32)
    if rng.random() < 0.55:  # Out of focus: a point becomes a disc.
        radius = log_uniform(0.8, 9, rng)
        places = np.arange(-np.ceil(radius), np.ceil(radius) + 1)
        disc = (radius + 0.5 - np.hypot(places[:, None], places)).clip(0, 1)
        light = cv2.filter2D(light, -1, disc / disc.sum())
    if light.ndim == 2:
        light = np.dstack([light] * 3)
    mosaic = light[..., 1].copy()
    mosaic[::2, ::2], mosaic[1::2, 1::2] = light[::2, ::2, 0], light[1::2, 1::2, 2]
    noise = rng.standard_normal(mosaic.shape, np.float32) * log_uniform(0.8, 6, rng)
    levels = to_levels(mosaic + noise * (1.2 - mosaic / 400))
    photo = cv2.cvtColor(levels, cv2.COLOR_BayerRGGB2RGB_EA)
    if rng.random() < 0.4:
        photo = denoise(photo, rng)
    return sharpen(photo, rng) if rng.random() < 0.6 else photo
