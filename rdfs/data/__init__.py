"""From folders of photos to labelled patches."""

from rdfs.data.base import Dataset
from rdfs.data.face_pair_dataset import FacePairDataset
from rdfs.data.image_dataset import ImageDataset
from rdfs.data.patch_dataset import PatchDataset
from rdfs.data.patches import Patches

__all__ = ["Dataset", "FacePairDataset", "ImageDataset", "PatchDataset", "Patches"]
