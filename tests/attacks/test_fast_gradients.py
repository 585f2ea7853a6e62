"""A search may change the layout and the precision, but neither the model nor the verdict."""

import pytest
import torch
from torch import nn

import rdfs
from rdfs.core.compute.devices import seeded

IMAGES = torch.randint(60, 200, (8, 3, 32, 32), generator=torch.Generator().manual_seed(0)).byte()


class Network(nn.Module):
    """It notes how its second layer is run."""

    def __init__(self, views=False, offset=0):
        super().__init__()
        with seeded(0):
            self.first, self.second = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3, 2)
            self.head = nn.Linear(8 * 14 * 14, 2)
        self.views, self.offset, self.seen = views, offset, set()

    def forward(self, x):
        first = self.first(x - 0.5)
        maps = self.second(first.relu())
        self.seen.add((first.dtype, maps.dtype, maps.is_contiguous()))
        maps = maps + self.offset - self.offset
        return self.head(maps.view(len(x), -1) if self.views else maps.flatten(1))


def attacked(network, **settings):
    labels = network(IMAGES / 255).argmax(dim=1)
    result = rdfs.attacks.create("integer", margin=1, **settings)(network, IMAGES, labels)
    logits = network(result.images / 255)
    assert result.success.all() and (logits.diff()[:, 0] * (1 - 2 * labels) > 1).all()
    return result


@pytest.fixture(autouse=True)
def with_bfloat16(monkeypatch):
    monkeypatch.setattr("rdfs.attacks.fast_gradients.fast_dtype", lambda _: torch.bfloat16)


def test_the_search_is_fast_and_the_model_is_left_as_it_was():
    network = Network()
    before = [(weight.data_ptr(), weight.stride()) for weight in network.parameters()]
    fast = attacked(network)
    assert (torch.float32, torch.bfloat16, False) in network.seen
    assert {first for first, *_ in network.seen} == {torch.float32}
    assert before == [(weight.data_ptr(), weight.stride()) for weight in network.parameters()]
    assert not any(layer._forward_hooks or layer._forward_pre_hooks for layer in network.modules())
    plain = Network()
    assert fast.median_psnr == pytest.approx(attacked(plain, exact=True).median_psnr, abs=0.2)
    assert plain.seen == {(torch.float32, torch.float32, True)}


def test_a_model_that_needs_its_layout_keeps_it():
    attacked(network := Network(views=True))
    assert (torch.float32, torch.bfloat16, True) in network.seen


def test_a_model_that_16_bits_would_spoil_is_searched_in_32():
    spoilt = attacked(Network(offset=300))
    assert spoilt.median_psnr == pytest.approx(attacked(Network()).median_psnr, abs=0.2)
