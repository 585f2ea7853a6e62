"""Safetensors files with one JSON header: detectors, resume states and a study's steps."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from rdfs.core.disk.files import PathLike, to_json, write_bytes
from rdfs.core.errors import InputError, first_line

# Room for the hashes of over a million training photos.
_MAX_HEADER_MEGABYTES = 32
_PICKLES = (b"pk\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_NEEDS_CODE = "for plain weights, give the network with --model package.module:factory, or model="
_OTHER_FORMATS = {
    (b"<!doc", b"<html", b"<?xml"): "it is a web page, so the download failed",
    (b"version https://git-lfs",): "it is a Git LFS pointer; run git lfs pull",
}


class PlainWeightsError(InputError):
    """The file may hold a network's weights, but rdfs did not write it."""


def write_tensors(
    path: PathLike,
    tensors: Mapping[str, Tensor],
    header: Mapping[str, Any],
    *,
    force: bool,
    secret: bool = False,
) -> None:
    write_bytes(path, encode_tensors(tensors, header), force=force, secret=secret)


def encode_tensors(tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> bytes:
    # Copies, as safetensors refuses tied weights and channels-last strides.
    plain = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    return safetensors.torch.save(plain, {"rdfs": to_json(header)})


def read_tensors(path: PathLike) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors, on the CPU, and the header."""
    try:
        with Path(path).open("rb") as stream:
            start = stream.read(64)
        if (
            start[8:9] == b"{"
            and int.from_bytes(start[:8], "little") > _MAX_HEADER_MEGABYTES * 10**6
        ):
            raise InputError(
                f"cannot load {path}: its metadata is over the limit of {_MAX_HEADER_MEGABYTES} MB"
            )
        start = start.lstrip().lower()
        with safetensors.safe_open(Path(path), "pt") as file:
            header = json.loads((file.metadata() or {})["rdfs"])
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, {**header}
    except (OSError, MemoryError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
    except safetensors.SafetensorError:
        if start.startswith(_PICKLES):
            raise PlainWeightsError(f"cannot load {path}: it is a pickle; {_NEEDS_CODE}") from None
        causes = (cause for marks, cause in _OTHER_FORMATS.items() if start.startswith(marks))
        cause = next(causes, "it is cut short, or is not a safetensors file")
    except KeyError:
        raise PlainWeightsError(
            f"cannot load {path}: it has no rdfs metadata; {_NEEDS_CODE}"
        ) from None
    except (TypeError, ValueError, RuntimeError):
        cause = "it is a safetensors file without valid rdfs metadata"
    raise InputError(f"cannot load {path}: {cause}")


def fingerprint(*parts: Any) -> str:
    """A short hash of tensors, mappings of them, and values with a stable `repr`."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Tensor):
            digest.update(f"{part.dtype}{tuple(part.shape)}".encode())
            digest.update(part.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        elif isinstance(part, Mapping):
            digest.update(fingerprint(*part.keys(), *part.values()).encode())
        else:
            digest.update(f"{part!r}\0".encode())
    return digest.hexdigest()[:16]
