"""Heads on keyed subsets of features: many side by side, or one as a detector's head."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rdfs.core.classes import lead_over
from rdfs.core.compute.batches import AdaptiveBatches


class HeadBank(nn.Module):
    """One small dense network for each of several keys, computed as batched products.

    Maps N×features to keys×N×classes logits. That of the first class is always zero.
    """

    is_secret = True
    indices: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(
        self, keys: int, k: int, hidden: Sequence[int], dropout: float = 0, classes: int = 2
    ) -> None:
        super().__init__()
        self.dropout = dropout
        self.register_buffer("indices", torch.zeros(keys, k, dtype=torch.int64))
        self.register_buffer("mean", torch.zeros(keys, 1, k))
        self.register_buffer("scale", torch.ones(keys, 1, k))
        shapes = list(pairwise([k, *hidden, classes - 1]))
        self.weights = nn.ParameterList(torch.zeros(keys, *shape) for shape in shapes)
        self.biases = nn.ParameterList(torch.zeros(keys, 1, width) for _, width in shapes)

    def forward(self, features: Tensor) -> Tensor:
        leads = self.score_standardised((self.select(features) - self.mean) / self.scale)
        return functional.pad(leads, (1, 0))

    @property
    def rows_at_once(self) -> int:
        widest = max(weight.shape[1] for weight in self.weights)
        return max(64, 8_000_000 // (len(self.indices) * widest))

    def select(self, features: Tensor) -> Tensor:
        """Each key's features, as keys×N×K."""
        # Rows of the transpose are copied whole, which is far quicker than picking columns.
        columns = features.flatten(1).T.contiguous().index_select(0, self.indices.flatten())
        return columns.unflatten(0, self.indices.shape).mT

    def score_standardised(self, values: Tensor) -> Tensor:
        """The logits of all classes but the first."""
        for depth, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if depth:
                values = functional.dropout(values.relu_(), self.dropout, self.training)
            values = torch.baddbmm(bias, values, weight)
        return values


class KeyedHead(HeadBank):
    """A bank as a detector's head: the mean logits of its `votes` heads, in the given `order`."""

    def __init__(
        self, k: int, hidden: Sequence[int], votes: int = 1, order: Sequence[int] = (0, 1)
    ) -> None:
        super().__init__(votes, k, hidden, classes=len(order))
        self.order = tuple(order)

    def forward(self, features: Tensor) -> Tensor:
        by_class = super().forward(features).mean(dim=0).unbind(1)
        return torch.stack([by_class[column] for column in self.order], dim=1)


def head_logits(heads: Any, features: Tensor) -> Tensor:
    """keys×N×classes logits from every head of a bank, dense or classical."""
    with torch.no_grad():
        scores = AdaptiveBatches(heads.rows_at_once).over(
            len(features), lambda rows: heads(features[rows])
        )
        return torch.cat([*scores], dim=1)


def score_heads(heads: Any, features: Tensor) -> Tensor:
    """The same as keys×N suspicion scores."""
    return lead_over(head_logits(heads, features))


def scale_from[Array: (Tensor, np.ndarray)](deviation: Array, floor: float) -> Array:
    """What standardises each feature: its deviation, but at least that share of the mean one.

    Without a floor, a feature that is all but dead would blow up where it does fire.
    """
    return deviation.clip(min=max(floor * float(deviation.mean()), 1e-12))
