"""The marks of resizing and of JPEG, against what was really done."""

import numpy as np
import pytest
import skimage.data
from helpers import noise
from PIL import Image

from rdfs.imaging.jpeg_grid import has_lost_its_grid, jpeg_grid
from rdfs.imaging.manipulations import compress_jpeg
from rdfs.imaging.resampling import find_resampling

PHOTO = np.block([[skimage.data.camera(), skimage.data.gravel()]])


@pytest.mark.parametrize("factor", [0.9, 0.95, 1.1, 1.25, 1.5])
@pytest.mark.parametrize("method", [Image.BILINEAR, Image.BICUBIC, Image.LANCZOS])
def test_the_period_gives_the_factor(factor, method):
    size = [round(factor * side) for side in PHOTO.shape[::-1]]
    found = find_resampling(np.array(Image.fromarray(PHOTO).resize(size, method)))
    assert found.strength > 20 and min(abs(factor - each) for each in found.factors) < 0.015


def test_noise_blocks_and_stripes_have_no_period():
    stripes = 100 + 40 * np.sin(1.1 * np.arange(600)) + noise(0, (600, 600)) / 8
    images = [noise(seed, (400, 500)) for seed in range(20)]
    images += [compress_jpeg(PHOTO, 50), stripes.astype(np.uint8), np.zeros((300, 300), np.uint8)]
    assert max(find_resampling(image).strength for image in images) < 10


@pytest.mark.parametrize("quality", [40, 90, 100])
def test_the_grid_of_a_jpeg_is_found_also_after_cropping_until_it_is_edited(quality):
    decoded = compress_jpeg(PHOTO, quality)
    assert jpeg_grid(decoded) == (0, 0) and jpeg_grid(decoded[3:, 1:]) == (5, 7)
    changed = decoded ^ (noise(0, decoded.shape) > 127)
    assert jpeg_grid(changed) is None and jpeg_grid(skimage.data.gravel()) is None
    assert has_lost_its_grid(changed[:256, 512:768]) and not has_lost_its_grid(
        decoded[:256, 512:768]
    )
