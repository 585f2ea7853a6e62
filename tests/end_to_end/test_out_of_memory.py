"""A device that runs out of memory gets smaller batches, and gives the same results."""

import copy

import pytest
import torch
from helpers import QUICK_HEADS, needs_cuda
from torch import nn

import rdfs
from rdfs.training import HeadRecipe, dense_heads
from rdfs.training.features import cache_features


class Cramped(nn.Module):
    """Fails as a GPU does, on batches of more than `room` images."""

    def __init__(self, room, error=torch.OutOfMemoryError):
        super().__init__()
        self.room, self.error, self.failures = room, error, 0
        self.conv = nn.Conv2d(1, 4, 3)

    def forward(self, x):
        if len(x) > self.room:
            self.failures += 1
            raise self.error("MPS backend out of memory")
        return self.conv(255 * x.diff()).abs().log1p().mean(dim=(2, 3))


def twins(room, **options):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        small = rdfs.wrap(features=Cramped(room, **options), head=nn.Linear(4, 2))
    large = copy.deepcopy(small)
    large.features.room = 10**6
    return small, large


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, RuntimeError])
def test_scoring(data, error):
    small, large = twins(5, error=error)
    scores = [rdfs.score(each, data.test.images) for each in (small, large)]
    assert torch.allclose(*scores, atol=1e-5) and small.features.failures == 3


def test_attacks(data):
    small, large = twins(3)
    images = data.test.images[:70]
    labels = (rdfs.score(large, images) > 0).long()
    a, b = (rdfs.attacks.create("fgsm", linf=2)(each, images, labels) for each in (small, large))
    assert small.features.failures and torch.allclose(a.margin, b.margin, atol=1e-3)
    assert (a.images != images).any()


def test_training_adds_up_the_gradients_of_smaller_parts(data):
    small, large = twins(10)
    start = small.features.conv.weight.clone()
    for each in (small, large):
        rdfs.train(each, data, patches=320, mixed_precision=False, learning_rate=0.02)
    weights = [each.features.conv.weight.cpu() for each in (small, large)]
    assert torch.allclose(*weights, atol=1e-4) and not torch.allclose(weights[0], start, atol=1e-2)


def test_heads_are_fitted_in_smaller_groups(data, monkeypatch):
    recipe = HeadRecipe(**QUICK_HEADS | {"patches": 640, "mixed_precision": False})
    cached = cache_features(twins(1)[1], data, recipe, 0)
    keys, fit = [rdfs.Key.throwaway(0, number) for number in range(5)], dense_heads._fit_group
    together = dense_heads.fit_dense_heads(cached, keys, 2, recipe, 0)

    def cramped(heads, *others):
        if len(heads.indices) > 2:
            raise torch.OutOfMemoryError
        return fit(heads, *others)

    monkeypatch.setattr(dense_heads, "_fit_group", cramped)
    apart = dense_heads.fit_dense_heads(cached, keys, 2, recipe, 0)
    assert torch.allclose(together(cached.validation), apart(cached.validation), atol=1e-3)


def test_a_network_that_never_fits_gets_a_clear_error(data):
    with pytest.raises(rdfs.ModelError, match="smallest batch does not fit"):
        rdfs.score(twins(0)[0], data.test.images)


@needs_cuda
@pytest.mark.real_machine
def test_a_real_gpu_with_little_memory(data, caplog):
    caplog.set_level("INFO", "rdfs")
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e9 / torch.cuda.mem_get_info()[1])
    try:
        detector = rdfs.train("bcnet", data, patches=81_920, batch_size=4096, device="cuda")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "ran out of memory" in caplog.text and rdfs.evaluate(detector, data).auc > 0.7
