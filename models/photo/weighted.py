"""The photo detector of a hardened network. It leaves an attacker no rule to hide behind."""

import torch
from torch import Tensor

from rdfs.core.classes import MANIPULATED
from rdfs.imaging.image_list import Images
from rdfs.imaging.images import Pixels
from rdfs.models.photo.pooling import contrast_of, weighted_mean
from rdfs.models.photo.tiled import TiledDetector, has_evidence


class WeightedDetector(TiledDetector):
    """Every patch votes, and weighs more the more texture it has.

    With a sample of the patches, an attacker would spend his budget on those alone.
    """

    max_votes = None

    def can_vote(self, images: Images) -> Tensor:
        return torch.ones(len(images), dtype=torch.bool)

    def weights(self, patches: Tensor) -> Tensor:
        return contrast_of(patches) ** (self.detector.info.texture_power or 0)

    def pool(self, votes: Tensor, weights: Tensor) -> Tensor:
        return weighted_mean(votes, weights)

    def _count_evidence(self, voters: Tensor) -> int:
        return sum(int(has_evidence(some).sum()) for some in voters.split(256))

    def why_undecided(self, grey: Pixels, pooled: float, too_few: str | None) -> str | None:
        # The marks of a strong JPEG are cheap to fake, so they cannot lift a flag.
        if not too_few and self.thresholds.label_of(pooled) == MANIPULATED:
            return None
        return super().why_undecided(grey, pooled, too_few)
