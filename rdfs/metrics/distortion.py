"""PSNR and squared error, in grey levels from 0 to 255."""

import math

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


def squared_error(images: Tensor, originals: Tensor) -> Tensor:
    """Each sample's sum of squared changes, in grey levels."""
    return functional.mse_loss(images.float(), originals, reduction="none").sum(dim=(1, 2, 3))


def psnr(images: Tensor, originals: Tensor) -> Tensor:
    """Each sample's peak signal-to-noise ratio in dB. It is infinite where nothing changed."""
    return 10 * torch.log10(255**2 * images.shape[1:].numel() / squared_error(images, originals))


def photo_psnr(photo: np.ndarray, original: np.ndarray) -> float:
    """The same for one uint8 photo, without a copy in floats."""
    return math.inf if np.array_equal(photo, original) else cv2.PSNR(photo, original)


def squared_error_at(psnr: float, values: int) -> float:
    """The sum of squared changes that leaves an image of so many values this PSNR."""
    return values * 255**2 / 10 ** (psnr / 10)
