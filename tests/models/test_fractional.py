"""Fractional texture and kernel PCA, against references."""

import numpy as np
import pytest
import skimage.data
import torch
from benchmark_features import by_scikit_image
from helpers import noise
from scipy import ndimage
from scipy.special import digamma, gamma
from sklearn.decomposition import KernelPCA
from sklearn.svm import SVC

import rdfs
from rdfs.models.classical.fractional import FractionalTexture
from rdfs.models.classical.kernel_pca import ProjectedSvm
from rdfs.models.classical.learner import FittedHead, Samples

BLOCK = skimage.data.camera()[128:256, 192:320]


def test_the_taps_are_the_formulas_and_its_poles_are_refused():
    assert FractionalTexture().taps() == pytest.approx([0.18271, 0.09423, 0.07628], abs=1e-5)
    for alpha in (0.5, 1):
        with pytest.raises(rdfs.UsageError, match="alpha"):
            rdfs.models.FractionalTransformer(alpha=alpha).transform([BLOCK])


@pytest.mark.parametrize("alpha", [0.2, 0.7])
def test_the_enhanced_image_sums_eight_directions_of_the_entropy_weighted_one(alpha):
    texture = FractionalTexture(alpha=alpha, levels=32)
    share = (np.bincount(BLOCK.ravel()) / BLOCK.size)[BLOCK]
    entropy = (
        -(share**-alpha)
        / gamma(alpha + 1)
        * (np.log(share) + digamma(1) - digamma(1 - alpha))
        * share
    )
    total = sum(
        tap
        * ndimage.shift(
            entropy * BLOCK,
            (reach * np.sign(np.round([np.sin(a), np.cos(a)], 3))),
            order=0,
            mode="mirror",
        )
        for a in np.radians(range(0, 360, 45))
        for reach, tap in enumerate(texture.taps())
    )
    expected = np.minimum(32 * (total - total.min()) / np.ptp(total), 31).astype(int)
    assert (texture.enhanced(BLOCK) == expected).mean() > 0.999


@pytest.mark.parametrize("image", [BLOCK, noise(0, (50, 150)), np.zeros((64, 64), np.uint8)])
def test_the_features_are_scikit_images_glcm_statistics(image):
    features = rdfs.models.FractionalTransformer().transform([image])
    assert features[0] == pytest.approx(by_scikit_image(FractionalTexture(), image), abs=1e-9)


def test_the_head_is_scikit_learns_kernel_pca_and_svm():
    rng, labels = np.random.default_rng(0), np.arange(120) % 2
    values, new = rng.normal(size=(120, 6)) + labels[:, None], rng.normal(size=(30, 6))
    learner = ProjectedSvm(dimensions=(5,), gamma=(1,), cost=(2,))
    head = FittedHead.fit(learner, Samples(values, labels, np.arange(120)), [*range(6)], 0)
    mean, scale = values.mean(axis=0), values.std(axis=0) * 6**0.5
    pca = KernelPCA(5, kernel="rbf", gamma=0.5).fit((values - mean) / scale)
    known, unknown = (pca.transform((each - mean) / scale) for each in (values, new))
    theirs = (
        SVC(C=2, gamma=1 / known.var(axis=0).sum()).fit(known, labels).decision_function(unknown)
    )
    ours = head(torch.tensor(new)).numpy()
    assert ours * (theirs @ theirs) / (ours @ theirs) == pytest.approx(theirs, abs=0.01)
