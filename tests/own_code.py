"""What a user might bring: a network, a task and an attack."""

from dataclasses import dataclass

import torch
from torch import nn

import rdfs


class Features(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 8, 3, bias=False)
        self.norm = nn.BatchNorm2d(8)

    def forward(self, x):
        maps = self.norm(self.conv(255 * x.diff()).abs().log1p())
        # `view` fails on channels-last tensors, and much user code has it.
        return nn.functional.adaptive_avg_pool2d(maps, 2).view(len(x), -1)


def network():
    return rdfs.wrap(features=Features(), head=nn.Linear(32, 1))


def unsplit():
    return nn.Sequential(Features(), nn.Linear(32, 2))


def posterise(image):
    return image & 0xF0


@dataclass(frozen=True, kw_only=True)
class Speckle(rdfs.attacks.Attack):
    strongest: int = 30

    def search(self, problem):
        pattern = problem.gradient(problem.originals, problem.rows)[1].sign() * torch.rand_like(
            problem.originals[0]
        )
        rows = problem.rows
        for strength in range(1, self.strongest + 1):
            rows = rows[~problem.attempt(problem.originals[rows] + strength * pattern[rows], rows)]
