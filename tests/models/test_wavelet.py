"""Wavelet moments and their heads, against references."""

import numpy as np
import pytest
import skimage.data
import torch
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

import rdfs
from rdfs.models.classical.bayes import GaussianBayes
from rdfs.models.classical.learner import FittedHead, Samples
from rdfs.models.classical.mlp import Mlp

COVER = skimage.data.gravel()[:260, :300]


def rng(seed=0):
    return np.random.default_rng(seed)


def plain_moments(image):
    error = np.zeros(np.subtract(image.shape, 1))
    for y, x in np.ndindex(error.shape):
        corner, above, left, pixel = image[y : y + 2, x : x + 2].ravel().astype(int)
        error[y, x] = pixel - np.median([left, above, left + above - corner])
    moments = []
    for low in (image.astype(float), error):
        bands = [(low, 512)]
        for level in (1, 2, 3):
            a, b, c, d = (
                low[y : len(low) // 2 * 2 : 2, x : low.shape[1] // 2 * 2 : 2]
                for y, x in np.ndindex(2, 2)
            )
            four = [
                (a + b + c + d) / 2,
                (a - b + c - d) / 2,
                (a + b - c - d) / 2,
                (a - b - c + d) / 2,
            ]
            low, bands = four[0], bands + [(band, 512 * 2**level) for band in four]
        for band, bins in bands:
            f = np.arange(1, bins // 2 + 1) / bins
            function = np.abs(np.exp(2j * np.pi * np.outer(f, np.floor(band + 0.5))).sum(axis=1))
            moments += [f**n @ function / function.sum() for n in (1, 2, 3)]
    return moments


@pytest.mark.parametrize(
    "image", [COVER[:19, :26], 255 * rng().integers(2, size=(16, 17), dtype=np.uint8)]
)
def test_wavelet_moments_agree_with_their_definition(image):
    features = rdfs.models.WaveletTransformer().fit_transform(np.stack([image[::-1], image]))
    assert features[1] == pytest.approx(plain_moments(image), rel=1e-6)


def rings(count, seed):
    labels = np.arange(count) % 2
    values = rng(seed).normal(size=(count, 3)) * (1 + 2 * labels[:, None]) @ np.tri(3)
    return Samples(values, labels, np.arange(count))


def test_the_bayes_head_is_scikit_learns_qda_and_the_network_comes_near_it():
    train, test = rings(2000, 0), rings(500, 1)
    qda = QuadraticDiscriminantAnalysis().fit(train.values, train.labels)
    bayes, mlp = (
        FittedHead.fit(each, train, [0, 1, 2], 0)(torch.tensor(test.values)).numpy()
        for each in (GaussianBayes(ridge=1e-9), Mlp())
    )
    assert bayes == pytest.approx(qda.decision_function(test.values), rel=0.01, abs=0.01)
    assert ((mlp > 0) == (bayes > 0)).mean() > 0.93


@pytest.mark.parametrize("model", ["wavelet-bayes", "wavelet-mlp", "fractional-svm"])
def test_each_is_trained_protected_saved_and_attacked_like_any_detector(model, photos, tmp_path):
    data = rdfs.PatchDataset(photos, "awgn:12", split=(10, 4, 6), held_out_patches=48)
    detector = rdfs.train(model, data, patches=240)
    protected = rdfs.protect(detector, data, key=rdfs.Key.throwaway(0, 0), k=60)
    protected.save(tmp_path / "a")
    loaded, images = rdfs.load(tmp_path / "a"), data.test.images
    assert torch.equal(rdfs.score(loaded, images), rdfs.score(protected, images))
    assert rdfs.evaluate(detector, data).accuracy.value > 0.6
    assert rdfs.detect(loaded, photos / "img20.png").patches == 9
    one = images[rdfs.score(detector, images).argmax()][None]
    result = rdfs.attacks.create("blackbox", queries=400, psnr=45)(detector, one, 1)
    assert result.margin > -rdfs.score(detector, one) + 1e-3
    with pytest.raises(rdfs.ModelError, match="blackbox"):
        rdfs.attacks.create("pgd")(detector, one, 1)
