"""The samples of a torch `Dataset`, as if each were a file."""

import threading
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from rdfs.core.compute.inputs import as_pixels
from rdfs.core.errors import require
from rdfs.data.listings import Item
from rdfs.imaging.image_list import as_stack
from rdfs.imaging.images import Pixels, checked_photo


class TorchItems:
    """A data set of (image, class) pairs. An image is a Pillow image, a tensor or an array."""

    def __init__(self, dataset: Any) -> None:
        require(hasattr(dataset, "__len__"), "a torch Dataset must have a length, and take indices")
        self.dataset = dataset
        # Images are loaded on several threads, which the user's code need not expect.
        self._lock = threading.Lock()

    @property
    def classes(self) -> list[str]:
        """The names that it gives its class numbers, also through a `Subset`."""
        owner = self.dataset
        while not hasattr(owner, "classes") and hasattr(owner, "dataset"):
            owner = owner.dataset
        return [str(name) for name in getattr(owner, "classes", ())]

    def items(self) -> list[Item]:
        labels = (self.dataset[index][1] for index in range(len(self.dataset)))
        return [
            Item(Path(str(index)), label if isinstance(label, str) else str(int(label)))
            for index, label in enumerate(labels)
        ]

    def decode(self, path: Path) -> Pixels:
        with self._lock:
            image = self.dataset[int(path.name)][0]
        if isinstance(image, Image.Image):
            return np.array(image.convert("RGB"))
        if isinstance(image, Tensor):
            image = as_stack(as_pixels(image.reshape(1, -1, *image.shape[-2:])))[0]
        return checked_photo(image)
