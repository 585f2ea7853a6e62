"""What a search costs a GPU outside the model."""

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from rdfs.attacks import create
from rdfs.attacks.budget import round_within


class Counting(TorchDispatchMode):
    """Counts the operations that would wait for a GPU, and all that would launch a kernel."""

    WAITING = ("_local_scalar_dense", "nonzero", "equal")

    def __init__(self):
        super().__init__()
        self.waits = self.launches = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        masked = name.startswith("index") and isinstance(args[1], list)
        masked = masked and any(
            index is not None and index.dtype == torch.bool for index in args[1]
        )
        self.waits += name in self.WAITING or masked
        self.launches += not operation.is_view
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("budget", [{}, {"psnr": 30}])
@pytest.mark.parametrize(
    ("name", "launches"), [("integer", 140), ("pgd", 70), ("ifgsm", 45), ("cw", 65)]
)
def test_a_search_waits_once_for_each_pass_of_the_model(name, launches, budget):
    def counted(self, problem):
        passes.clear()
        with counter:
            type(attack).search(self, problem)
        counter.passes = len(passes)

    model, counter, passes = (
        nn.Sequential(nn.Flatten(), nn.Linear(256, 2, bias=False)),
        Counting(),
        [],
    )
    model[1].weight.data = torch.randn(2, 256, generator=torch.Generator().manual_seed(0))
    model.register_forward_hook(lambda *_: passes.append(1))
    images = torch.randint(
        99, 150, (8, 1, 16, 16), generator=torch.Generator().manual_seed(0)
    ).byte()
    attack = create(name, margin=3, **budget)
    watched = type("Watched", (type(attack),), {"search": counted})(margin=3, **budget)
    watched(model, images, model(images / 255).argmax(dim=1))
    assert 0 < counter.waits <= counter.passes
    assert counter.launches <= launches * counter.passes


@pytest.mark.parametrize("reach", [1, 3, 255])
def test_rounding_within_a_budget_spends_it_as_a_fine_search_would(reach, device):
    generator = torch.Generator().manual_seed(0)
    changes = 4 * torch.randn(6, 500, generator=generator) ** 3
    limits = torch.tensor([0, 1, 30, 400, 5000, 1e9])
    ours = round_within(changes.to(device), limits.to(device), reach).cpu()
    assert (ours.square().sum(dim=1) <= limits).all()
    tried = (torch.logspace(-4, 0, 3000)[:, None, None] * changes).round().clamp(-reach, reach)
    gains = (tried * changes).sum(dim=2).where(tried.square().sum(dim=2) <= limits, 0)
    assert ((ours * changes).sum(dim=1) >= 0.99 * gains.amax(dim=0)).all()
    assert torch.equal(ours[-1], changes[-1].round().clamp(-reach, reach))
