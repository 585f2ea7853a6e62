"""JPEG quality from pixels alone."""

import cv2
import numpy as np
import pytest
import skimage.data

from rdfs.imaging.images import to_grey
from rdfs.imaging.jpeg_quality import jpeg_quality
from rdfs.imaging.manipulations import compress_jpeg

COFFEE = to_grey(skimage.data.coffee())


@pytest.mark.parametrize("quality", [10, 50, 75, 90])
def test_jpeg_quality_is_read_from_the_pixels_even_after_turning(quality):
    compressed = compress_jpeg(COFFEE[:397, :595], quality)
    assert jpeg_quality(compressed) == pytest.approx(quality, abs=2)
    assert jpeg_quality(np.rot90(compressed)) == pytest.approx(quality, abs=3)


def test_an_uncompressed_photo_has_full_quality():
    assert jpeg_quality(COFFEE) == jpeg_quality(cv2.medianBlur(COFFEE, 7)) == 100
