"""SPAM features, and each pixel's effect on them, against plain definitions."""

import runpy

import numpy as np
import pytest
import skimage.data
import torch
from numba.core.caching import CacheImpl
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import rdfs
from rdfs.models import spam
from rdfs.models.classical.spam import Spam

STRAIGHT, DIAGONAL = [(0, 1), (0, -1), (1, 0), (-1, 0)], [(1, 1), (-1, -1), (1, -1), (-1, 1)]


def plain_spam(image):
    def frequencies(down, across):
        counts = np.zeros((7, 7, 7))
        for y, x in np.ndindex(image.shape):
            if 0 <= y + 3 * down < image.shape[0] and 0 <= x + 3 * across < image.shape[1]:
                run = [int(image[y + n * down, x + n * across]) for n in range(4)]
                counts[tuple(np.clip(run[n] - run[n + 1], -3, 3) + 3 for n in range(3))] += 1
        return counts.ravel() / counts.sum()

    groups = [[frequencies(*step) for step in steps] for steps in (STRAIGHT, DIAGONAL)]
    return np.mean(groups, axis=1).ravel()


def random_image(seed):
    rng = np.random.default_rng(seed)
    low, spread = [(0, 4), (100, 7), (251, 5), (0, 256)][seed % 4]
    return (low + rng.integers(spread, size=rng.integers(4, 20, 2))).astype(np.uint8)


@pytest.mark.parametrize("seed", range(12))
def test_spam_agrees_with_its_definition(seed):
    image = random_image(seed)
    assert spam(image[None])[0] == pytest.approx(plain_spam(image), abs=1e-12)


def test_every_way_of_passing_images_gives_the_same_features():
    photo = skimage.data.camera()
    stack = np.stack([photo, photo.T, photo[::-1], photo // 2, 255 - photo])
    one_by_one = np.stack([spam(image) for image in stack])
    assert np.array_equal(spam(stack), one_by_one) and np.array_equal(spam([*stack]), one_by_one)
    assert np.array_equal(spam([photo[::2, ::3]])[0], spam(photo[::2, ::3].copy()))
    assert np.allclose(one_by_one[0], one_by_one[1]) and spam(stack[:0]).shape == (0, 686)
    assert np.allclose(spam(photo, root=True) ** 2, one_by_one[0])


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.zeros((2, 8, 8)), "uint8"),
        (np.zeros((2, 8, 8, 3), np.uint8), "grey"),
        (np.zeros((8, 8, 3), np.uint8), "too small"),
        ([np.zeros((3, 9), np.uint8)], "9×3 is too small"),
    ],
)
def test_wrong_images_are_refused(images, message):
    with pytest.raises(rdfs.UsageError, match=message):
        spam(images)


@pytest.mark.parametrize("seed", range(4))
def test_local_updates_equal_recomputing_the_features(seed):
    image, weights = random_image(seed), np.random.default_rng(seed).normal(size=686)
    expected = np.zeros(image.shape)
    for at in np.ndindex(image.shape):
        for move in (-1, 1):
            if 0 <= int(image[at]) + move <= 255:
                moved = image.copy()
                moved[at] = int(image[at]) + move
                gain = weights @ (spam(moved) - spam(image))
                expected[at] = move * gain if gain > abs(expected[at]) - 1e-12 else expected[at]
    pixels = torch.tensor(image / 255)[None, None].requires_grad_()
    (Spam(root=False).layer()(pixels) @ torch.tensor(weights)).backward()
    assert pixels.grad[0, 0].abs().numpy() / 255 == pytest.approx(np.abs(expected), abs=1e-6)
    clear = np.abs(expected) > 1e-6
    assert (pixels.grad[0, 0].sign().numpy() == np.sign(expected))[clear].mean() > 0.95


def test_the_transformer_works_in_a_pipeline(data):
    transformer = clone(rdfs.models.SpamTransformer().set_params(root=True))
    images, labels = data.test.images[:, 0].numpy(), data.test.labels.numpy()
    assert np.array_equal(transformer.transform(images), spam(images, root=True))
    assert cross_val_score(make_pipeline(transformer, SVC()), images, labels, cv=2).mean() > 0.9
    assert len(transformer.get_feature_names_out()) == 686


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_spam_works_where_numba_has_no_folder_for_its_cache(monkeypatch):
    monkeypatch.setattr(CacheImpl, "_locator_classes", [])
    loops = runpy.run_module("rdfs.models.classical.spam_loops")
    assert loops["count_triples"](np.zeros((1, 4, 4), np.uint8)).sum() == 4 + 4 + 1 + 1
