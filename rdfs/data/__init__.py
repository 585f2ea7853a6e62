"""From folders of photos to labelled patches."""

from rdfs.data.dataset import PatchDataset
from rdfs.data.patches import Patches

__all__ = ["PatchDataset", "Patches"]
