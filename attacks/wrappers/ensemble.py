"""Several source models, attacked as one."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from rdfs.attacks.victim import ManyViews, views_of
from rdfs.compute.logits import adapted
from rdfs.errors import require


class Ensemble(ManyViews):
    """An attack succeeds when it fools every member. Called as a model, it gives their mean."""

    def __init__(self, members: Iterable[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        # Not submodules, so that `members` are the caller's own.
        self._adapted = [adapted(member) for member in self.members]
        require(len(self.members), "an ensemble needs at least one model")

    def views(self, images: Tensor) -> Tensor:
        return torch.cat([views_of(member, images) for member in self._adapted], dim=1)
