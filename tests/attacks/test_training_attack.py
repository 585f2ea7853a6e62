"""The attack inside adversarial training."""

import torch
from torch import nn

import rdfs
from rdfs.attacks.training_attack import pgd_l2


def test_the_training_attack_reaches_a_linear_optimum_and_keeps_its_best():
    linear = rdfs.wrap(nn.Sequential(nn.Flatten(), nn.Linear(16, 1)))
    grey, weight = torch.full((2, 1, 4, 4), 0.5), linear.network.layers[1].weight.detach()
    moved = pgd_l2(linear, grey, 0.1, 3) - grey
    assert torch.allclose(moved.flatten(1), -0.1 * weight / weight.norm(), atol=1e-5)

    class Bowl(nn.Module):
        def forward(self, x):
            return (x - 0.5).square().sum(dim=(1, 2, 3))

    # Every step overshoots the bottom, so the second iterate is not the one to keep.
    first, second = (pgd_l2(rdfs.wrap(Bowl()), grey, 0.1, steps) - grey for steps in (0, 1))
    assert second.norm() <= first.norm() + 1e-6


def test_a_start_leads_the_training_attack_where_no_gradient_does():
    class Ledge(nn.Module):
        def forward(self, x):
            return -(x.mean(dim=(1, 2, 3)) - 0.52).relu()

    grey, start = torch.full((2, 1, 4, 4), 0.5), torch.ones(2, 1, 4, 4)
    start[1] = 0
    moved = pgd_l2(rdfs.wrap(Ledge()), grey, 0.1, 3, start) - grey
    assert torch.allclose(moved[0], torch.tensor(0.1 / 4)) and moved[1].mean() < 0.02
