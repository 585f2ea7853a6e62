import os

import own_code
import pytest
import torch
from helpers import QUICK_HEADS

import rdfs
from rdfs.models.heads import score_heads
from rdfs.training import HeadRecipe
from rdfs.training.features import CachedFeatures
from rdfs.training.heads import fit_heads

KEY = rdfs.Key(bytes(32))


@pytest.fixture(scope="module")
def protected(detector, data):
    return rdfs.protect(detector, data, key=KEY, k=30, device="cpu", **QUICK_HEADS)


def test_a_protected_detector_works_on_frozen_convolutions(protected, detector, data):
    x = data.test.images[:4] / 255
    assert torch.equal(protected.features(x), detector.features(x))
    assert detector.info.protection is None and all(p.requires_grad for p in detector.parameters())
    assert rdfs.evaluate(protected, data).accuracy.value > 0.85


def test_only_the_keys_features_reach_the_head(protected):
    features = torch.randn(8, 1728, requires_grad=True)
    protected.head(features).sum().backward()
    assert features.grad.any(dim=0).nonzero()[:, 0].tolist() == KEY.select(30, 1728)


def test_it_saves_privately_loads_and_can_be_attacked(protected, data, tmp_path):
    protected.save(tmp_path / "a")
    assert os.name == "nt" or (tmp_path / "a").stat().st_mode & 0o777 == 0o600
    loaded, patches = rdfs.load(tmp_path / "a"), data.test.of_class(1, 4)
    assert torch.allclose(rdfs.score(loaded, patches.images), rdfs.score(protected, patches.images))
    assert rdfs.attacks.create("integer")(loaded, patches.images, 1).success_rate == 1
    words = repr(loaded) + repr(loaded.info)
    assert KEY.secret.hex() not in words and str(KEY.select(30, 1728)[-3:])[1:-1] not in words


def test_own_networks_can_be_protected_if_they_have_features(data, tmp_path):
    protected = rdfs.protect(own_code.network(), data, key=KEY, k=16, device="cpu", **QUICK_HEADS)
    protected.save(tmp_path / "a")
    loaded = rdfs.load(tmp_path / "a", model=own_code.network())
    assert rdfs.evaluate(loaded, data) == rdfs.evaluate(protected, data)
    with pytest.raises(rdfs.UsageError, match="no feature layer"):
        rdfs.protect(rdfs.wrap(own_code.unsplit()), data, key=KEY, k=3)


@pytest.mark.parametrize("k", [0, 1729, 2.5])
def test_impossible_k_is_refused(detector, data, k):
    with pytest.raises(rdfs.UsageError, match="1728 features"):
        rdfs.protect(detector, data, key=KEY, k=k)


def gaussian_features(device="cpu"):
    """Forty features whose class means differ by half a deviation, and one dead one."""
    labels = torch.arange(12_000) % 2
    values = (
        torch.randn(12_000, 41, generator=torch.Generator().manual_seed(0)) + 0.5 * labels[:, None]
    )
    values[:, 40] = 0
    parts = (values[:6000], labels[:6000], torch.arange(6000), values[6000:], labels[6000:])
    return CachedFeatures(*(part.to(device) for part in parts))


@pytest.mark.parametrize("k", [4, 16, 41])
def test_heads_reach_the_bayes_accuracy(k, device):
    cached, keys = gaussian_features(device), [rdfs.Key.throwaway(0, n) for n in range(4)]
    heads = fit_heads(cached, keys, k, HeadRecipe(patches=25_600, hidden=(16,)), 0)
    accuracy = (
        ((score_heads(heads, cached.validation) > 0) == cached.validation_labels)
        .float()
        .mean(dim=1)
    )
    bayes = torch.special.ndtr(0.25 * (heads.indices < 40).sum(dim=1).sqrt().cpu())
    assert accuracy.tolist() == pytest.approx(bayes.tolist(), abs=0.02)


@pytest.mark.parametrize("stopping", [{}, {"epoch": 256, "patience": 2, "min_improvement": 0.004}])
def test_heads_fitted_together_equal_heads_fitted_alone(stopping):
    cached, keys = gaussian_features(), [rdfs.Key.throwaway(0, n) for n in range(3)]
    recipe = HeadRecipe(patches=12_800, hidden=(16,), mixed_precision=False, **stopping)
    together = score_heads(fit_heads(cached, keys, 8, recipe, 0), cached.validation)
    for key, scores in zip(keys, together, strict=True):
        alone = score_heads(fit_heads(cached, [key], 8, recipe, 0), cached.validation)
        assert torch.allclose(alone[0], scores, atol=1e-3)
