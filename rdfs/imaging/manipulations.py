"""The image operations that detectors learn to find. Each takes grey or RGB uint8."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from PIL import Image

from rdfs.core.errors import look_up, require
from rdfs.imaging import embedders
from rdfs.imaging.decoding import MAX_PIXELS
from rdfs.imaging.images import Pixels
from rdfs.imaging.splicing import splice

Edit = Callable[[Pixels, float, np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class Setting:
    """The one number that an operation takes. With a `step`, only every step-th value is valid."""

    meaning: str
    default: float
    lowest: float
    highest: float
    step: int | None = None

    def parse(self, text: str) -> tuple[float, float]:
        """The bounds in `name`, `name:value` or `name:low..high`."""
        name, _, given = text.partition(":")
        try:
            bounds = [float(end) for end in given.split("..")] if given else [self.default]
        except ValueError:
            bounds = []
        require(
            len(bounds) in (1, 2) and bounds[0] <= bounds[-1] and all(map(self._accepts, bounds)),
            f"bad setting in {text!r}: {name} takes its {self.meaning}, "
            f"from {self.lowest:g} to {self.highest:g}",
        )
        return bounds[0], bounds[-1]

    def _accepts(self, value: float) -> bool:
        on_step = self.step is None or (value - self.lowest) % self.step == 0
        return self.lowest <= value <= self.highest and on_step


@dataclass(frozen=True)
class Manipulation:
    apply: Edit
    setting: Setting


def _median(image: Pixels, window: float, rng: np.random.Generator) -> np.ndarray:
    return cv2.medianBlur(image, int(window))


def _resize(method: int, image: Pixels, factor: float, rng: np.random.Generator) -> np.ndarray:
    if min(image.shape[:2]) * factor < 1:
        return image[:1, :1]
    require(
        image.shape[0] * image.shape[1] * factor**2 <= MAX_PIXELS,
        f"resizing would pass the limit of {MAX_PIXELS // 10**6} megapixels; use a smaller factor",
    )
    return cv2.resize(image, None, fx=factor, fy=factor, interpolation=method)


def _clahe(image: Pixels, clip: float, rng: np.random.Generator) -> np.ndarray:
    if image.ndim == 3:  # Editors equalise the brightness, and keep the hues.
        planes = cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb)
        planes[..., 0] = _clahe(np.ascontiguousarray(planes[..., 0], np.uint8), clip, rng)
        return cv2.cvtColor(planes, cv2.COLOR_YCrCb2RGB)
    return cv2.createCLAHE(clipLimit=clip, tileGridSize=(8, 8)).apply(image)


def _awgn(image: Pixels, sigma: float, rng: np.random.Generator) -> np.ndarray:
    noisy = rng.standard_normal(image.shape, dtype=np.float32)
    noisy *= sigma
    noisy += image
    return np.rint(noisy, out=noisy).clip(0, 255, out=noisy).astype(np.uint8)


def _blur(image: Pixels, sigma: float, rng: np.random.Generator) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _sharpen(image: Pixels, amount: float, rng: np.random.Generator) -> np.ndarray:
    return cv2.addWeighted(image, 1 + amount, cv2.GaussianBlur(image, (0, 0), 1), -amount, 0)


def _denoise(image: Pixels, sigma: float, rng: np.random.Generator) -> np.ndarray:
    """He, Sun and Tang's guided filter: it flattens what varies by less than sigma."""
    values, window = image.astype(np.float32), (5, 5)
    mean = cv2.blur(values, window)
    variance = np.maximum(cv2.blur(values * values, window) - mean * mean, 0)
    kept = variance / (variance + sigma**2)
    smooth = cv2.blur(kept, window) * values + cv2.blur((1 - kept) * mean, window)
    return cv2.convertScaleAbs(smooth)


def _jpeg(image: Pixels, quality: float, rng: np.random.Generator) -> np.ndarray:
    return compress_jpeg(image, int(quality))


def compress_jpeg(image: Pixels, quality: int) -> Pixels:
    """Grey or RGB pixels as they come back from a real JPEG file."""
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=quality)
    return np.array(Image.open(buffer))


def _in_each_channel(embed: Edit) -> Edit:
    def apply(image: Pixels, value: float, rng: np.random.Generator) -> np.ndarray:
        if image.ndim == 2:
            return embed(image, value, rng)
        return np.dstack([embed(image[..., channel], value, rng) for channel in range(3)])

    return apply


def _resizing(name: str, method: int) -> Manipulation:
    return Manipulation(partial(_resize, method), Setting(f"scale factor, {name}", 0.8, 0.01, 4))


def _splicing(seam: str, *, is_free: bool, is_random: bool) -> Manipulation:
    meaning = f"block size, for a {seam} in each block"
    edit = partial(splice, is_free=is_free, is_random=is_random)
    return Manipulation(edit, Setting(meaning, 64, 16, 1024, step=1))


MANIPULATIONS = {
    "median": Manipulation(_median, Setting("odd window size", 5, 3, 99, step=2)),
    "resize": _resizing("cubic", cv2.INTER_CUBIC),
    "resize-linear": _resizing("bilinear", cv2.INTER_LINEAR),
    "resize-lanczos": _resizing("Lanczos", cv2.INTER_LANCZOS4),
    "resize-area": _resizing("area average", cv2.INTER_AREA),
    "clahe": Manipulation(_clahe, Setting("clip limit", 5, 0.1, 256)),
    "awgn": Manipulation(_awgn, Setting("noise deviation in grey levels", 1, 0.1, 255)),
    "blur": Manipulation(_blur, Setting("Gaussian deviation in pixels", 1, 0.1, 50)),
    "sharpen": Manipulation(_sharpen, Setting("amount of unsharp masking", 1, 0.05, 10)),
    "denoise": Manipulation(_denoise, Setting("deviation of the noise to remove", 4, 0.5, 50)),
    "jpeg": Manipulation(_jpeg, Setting("whole-number quality", 75, 1, 100, step=1)),
    "splice": _splicing("straight seam at a fixed place", is_free=False, is_random=False),
    "splice-random": _splicing("straight seam at a random place", is_free=False, is_random=True),
    "splice-free": _splicing("free-form seam at a fixed place", is_free=True, is_random=False),
    "splice-free-random": _splicing(
        "free-form seam at a random place", is_free=True, is_random=True
    ),
    "cox": Manipulation(
        _in_each_channel(embedders.cox), Setting("strength of Cox's spread spectrum", 0.1, 0.001, 1)
    ),
    "piva": Manipulation(
        _in_each_channel(embedders.piva),
        Setting("strength of Piva's spread spectrum", 0.2, 0.001, 1),
    ),
    "block": Manipulation(
        _in_each_channel(embedders.block), Setting("strength of 8×8 spread spectrum", 3, 0.1, 50)
    ),
    "qim": Manipulation(
        _in_each_channel(embedders.qim), Setting("QIM rate in bits a pixel", 0.1, 0.001, 0.3)
    ),
    "lsb": Manipulation(
        _in_each_channel(embedders.lsb), Setting("LSB rate in bits a pixel", 0.3, 0.001, 1)
    ),
}


def alternatives(text: str) -> list[str]:
    """The operations in `a|b`. A task draws one of them, and an attack must survive all."""
    return [option.strip() for option in text.split("|")]


def parse_step(text: str, kind: str, settings: Mapping[str, Setting]) -> tuple[str, float, float]:
    """The name, and the bounds of the setting, in `name`, `name:value` or `name:low..high`."""
    name = text.partition(":")[0]
    return name, *look_up(kind, name, settings).parse(text)
