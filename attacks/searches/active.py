"""The state of the samples that a search is still working on."""

from types import SimpleNamespace

from torch import Tensor


class Active(SimpleNamespace):
    """Named tensors with one row for each sample. A finished sample leaves all of them at once."""

    def keep(self, stay: Tensor) -> bool:
        """Drop the other samples, and say whether any are left. This waits for the device, once."""
        kept = stay.nonzero()[:, 0]
        if 0 < len(kept) < len(stay):
            vars(self).update({name: rows[kept] for name, rows in vars(self).items()})
        return len(kept) > 0
