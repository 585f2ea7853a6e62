"""The state of the samples that a search is still working on."""

from types import SimpleNamespace

from torch import Tensor


class Active(SimpleNamespace):
    """Named tensors with one row for each sample. A finished sample leaves all of them at once."""

    def keep(self, stay: Tensor) -> bool:
        """Drop the other samples, and say whether any are left."""
        if not stay.all():
            vars(self).update({name: tensor[stay] for name, tensor in vars(self).items()})
        return bool(stay.any())
