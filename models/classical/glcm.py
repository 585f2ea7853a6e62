"""Statistics of grey-level co-occurrence matrices, for many small images at once."""

import numpy as np
from scipy.special import entr

from rdfs.models.classical.family import histograms

STATISTICS = ("contrast", "homogeneity", "energy", "entropy", "mean")


def glcm_statistics(first: np.ndarray, second: np.ndarray, levels: int) -> np.ndarray:
    """N×`STATISTICS`, as scikit-image defines them, of the pairs of levels in two N×… arrays."""
    shares = histograms(first.astype(np.intp) * levels + second, levels**2) / first[0].size
    row, column = np.divmod(np.arange(levels**2), levels)
    gaps = (row - column) ** 2
    contrast, homogeneity, mean = np.stack([gaps, 1 / (1 + gaps), row]) @ shares.T
    energy = np.sqrt(np.einsum("ij,ij->i", shares, shares))
    return np.stack([contrast, homogeneity, energy, entr(shares).sum(axis=1), mean], axis=1)
