"""Times wavelet moments, fractional texture beside scikit-image's GLCM, and the illuminant map.

python scripts/benchmarks/benchmark_features.py
"""

import timeit
from collections.abc import Callable

import cv2
import numpy as np
import skimage.data
from skimage.feature import graycomatrix, graycoprops

import rdfs
from rdfs.core.compute.devices import describe
from rdfs.models.classical.fractional import FractionalTexture
from rdfs.models.classical.wavelet import WaveletMoments


def milliseconds(function: Callable[[], object], repeats: int) -> float:
    function()
    return 1e3 * float(np.median(timeit.repeat(function, number=1, repeat=repeats)))


def by_scikit_image(texture: FractionalTexture, image: np.ndarray) -> np.ndarray:
    """The same features from a loop over the blocks."""
    enhanced, (height, width) = texture.enhanced(image), np.array(image.shape) // 21
    values = []
    for row, column in np.ndindex(21, 21):
        block = enhanced[row * height : (row + 1) * height, column * width : (column + 1) * width]
        matrix = graycomatrix(block, [1], [0], texture.levels, normed=True)
        names = ("contrast", "homogeneity", "energy", "entropy")
        values += [graycoprops(matrix, name).item() for name in names]
    return np.array(values)


def main() -> None:
    print(describe(rdfs.pick_device("cpu")))
    photo, texture = skimage.data.camera(), FractionalTexture()
    print(f"wavelet moments, 512×512: {milliseconds(lambda: WaveletMoments()(photo), 51):.1f} ms")
    block = photo[128:256, 192:320].copy()
    ours, loop = (
        milliseconds(lambda: texture(block), 51),
        milliseconds(lambda: by_scikit_image(texture, block), 5),
    )
    gap = np.abs(texture(block) - by_scikit_image(texture, block)).max()
    print(f"fractional: {ours:.2f} ms; the loop {loop:.0f} ms; {loop / ours:.0f}×; gap {gap:.0e}")
    colour = cv2.resize(skimage.data.astronaut(), (1000, 1000), interpolation=cv2.INTER_CUBIC)
    print(f"map of 1 MP: {milliseconds(lambda: rdfs.models.illuminant_map(colour), 3):.0f} ms")


if __name__ == "__main__":
    main()
