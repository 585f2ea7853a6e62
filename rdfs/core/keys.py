"""Secret keys, and the features that they select."""

import hashlib
import hmac
import re
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rdfs.core.disk.files import PathLike, write_bytes
from rdfs.core.errors import InputError, require

if TYPE_CHECKING:
    from torch import nn

_FILE_MARK = "rdfs-key-1:"
_SELECTION_LABEL = b"rdfs/select/1"


@dataclass(frozen=True, repr=False)
class Key:
    """A secret of 256 bits, which selects a protected detector's features.

    Args:
        secret: 32 bytes. `Key.generate` and `Key.load` supply them.

    Example:
        >>> len(Key.generate().select(30, 1728))
        30
    """

    secret: bytes

    def __post_init__(self) -> None:
        require(isinstance(self.secret, bytes) and len(self.secret) == 32, "a key is 32 bytes")

    def __repr__(self) -> str:
        return "Key(<secret>)"

    @classmethod
    def generate(cls) -> "Key":
        """A new key from the operating system's random source."""
        return cls(secrets.token_bytes(32))

    @classmethod
    def throwaway(cls, seed: int, number: int) -> "Key":
        """Key `number` of an experiment. Anyone can derive it, so it protects nothing."""
        return cls(hashlib.sha256(f"rdfs/throwaway/{seed}/{number}".encode()).digest())

    @classmethod
    def load(cls, path: PathLike) -> "Key":
        """Read a key that `save` or `rdfs keygen` wrote."""
        try:
            with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
                text = file.read(1024).strip()
        except OSError as error:
            raise InputError(f"cannot read the key {path}: {error.strerror}") from None
        match = re.fullmatch(f"{_FILE_MARK}([0-9a-fA-F]{{64}})", text)
        if match is None:
            raise InputError(
                f"{path} is not a key file, which holds {_FILE_MARK} and 64 hex digits as UTF-8; "
                "rdfs keygen makes one"
            )
        return cls(bytes.fromhex(match[1]))

    def save(self, path: PathLike, *, force: bool = False) -> None:
        """Write the key, readable by its owner only."""
        write_bytes(path, f"{_FILE_MARK}{self.secret.hex()}\n".encode(), force=force, secret=True)

    def select(self, k: int, n: int) -> list[int]:
        """The `k` of `n` feature indices with the smallest HMAC, in ascending order."""
        check_selection(k, n)
        ranked = sorted(range(n), key=lambda i: self.derive(_SELECTION_LABEL + i.to_bytes(4)))
        return sorted(ranked[:k])

    def derive(self, message: bytes) -> bytes:
        """HMAC-SHA256 of `message` under this key."""
        return hmac.digest(self.secret, message, "sha256")


def check_selection(k: int, n: int) -> None:
    require(
        isinstance(k, int) and 1 <= k <= n,
        f"K is {k}, but the detector has {n} features; choose a whole number from 1 to {n}",
    )


def holds_secret(model: "nn.Module") -> bool:
    """Whether anything of a key can be read from the model, or from any model inside it.

    This is the one rule for what is secret. A module says so of itself by `is_secret`.
    """
    return any(getattr(module, "is_secret", False) for module in model.modules())
