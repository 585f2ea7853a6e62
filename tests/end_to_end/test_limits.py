"""Past a limit, the refusal needs no memory to speak of. Below it, the job is done."""

import io
import os
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import memory_cap, noise, save
from PIL import Image
from torch import nn

import rdfs
from rdfs.core.disk.tensor_files import read_tensors, write_tensors


def png_claiming(width, height):
    Image.new("L", (8, 8)).save(file := io.BytesIO(), "PNG")
    old = file.getvalue()
    chunk = b"IHDR" + struct.pack(">II", width, height) + old[24:29]
    return old[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + old[33:]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("size", [(20_001, 20_000), (100_000, 100_000)])
def test_an_image_with_too_many_pixels(tmp_path, size):
    (tmp_path / "a.png").write_bytes(png_claiming(*size))
    with memory_cap(100), pytest.raises(rdfs.InputError, match="limit of 400 megapixels"):
        rdfs.read_image(tmp_path / "a.png")


def test_a_phone_photo_of_200_megapixels_passes(tmp_path, recwarn):
    Image.new("L", (16_320, 12_240), 77).save(tmp_path / "a.jpg")
    pixels = rdfs.read_image(tmp_path / "a.jpg")
    assert pixels.shape == (12_240, 16_320) and pixels[-1, -1] == 77 and not recwarn


def test_a_task_cannot_enlarge_past_the_limit(tmp_path):
    save(tmp_path / "a.png", noise(0, (100, 100)))
    with memory_cap(600), pytest.raises(rdfs.UsageError, match="limit of 400 megapixels"):
        rdfs.PatchDataset(tmp_path, ",".join(9 * ["resize:4"]))


@pytest.mark.parametrize(
    ("start", "size", "read", "cause"),
    [
        (b"", 4_100_000_000, rdfs.load, "limit of 4 GB"),
        ((90_000_000).to_bytes(8, "little") + b"{", 10**8, rdfs.load, "limit of 32 MB"),
        (b"", 10**9, rdfs.Key.load, "not a key file"),
        (b"", 10**9, lambda path: rdfs.run_study(path, out=path.parent), "limit of 16 MB"),
        (b"k = " + 5000 * b"[", 5004, lambda path: rdfs.run_study(path, out=path.parent), "TOML"),
    ],
    ids=["detector", "metadata", "key", "study", "nesting"],
)
def test_a_file_that_is_too_large(tmp_path, start, size, read, cause):
    (tmp_path / "a").write_bytes(start)
    os.truncate(tmp_path / "a", size)
    with memory_cap(100), pytest.raises(rdfs.RdfsError, match=cause):
        read(tmp_path / "a")


@pytest.mark.parametrize(
    "change",
    [
        {"patch_size": 1024, "settings": {"hidden": [8192] * 8}},
        {"settings": {"hidden": [8193]}},
        {"settings": {"hidden": [1] * 9}},
        {"patch_size": 1025},
        {"architecture": "bcnet", "settings": {"width": 65}},
        {"protection": {"k": 2**20, "hidden": [8192] * 8, "votes": 64}},
    ],
)
def test_metadata_cannot_claim_memory(tmp_path, change):
    tensors, header = read_tensors(rdfs.checkpoints.files()["bsnet-median"])
    write_tensors(tmp_path / "a", tensors, header | change, force=True)
    with memory_cap(100), pytest.raises(rdfs.InputError, match="cannot load"):
        rdfs.load(tmp_path / "a")


@pytest.mark.parametrize("side", [128, 512])
def test_jsma_needs_memory_for_the_pixels_and_not_for_their_pairs(side):
    model = nn.Sequential(nn.Flatten(), nn.Linear(side**2, 1))
    images = torch.full((2, 1, side, side), 100, dtype=torch.uint8)
    with torch.no_grad():
        model[1].weight.copy_(torch.linspace(0, 1, side**2))
        model[1].bias.zero_().sub_(model(images / 255)[0] - 0.05)
    # One byte for each pair of pixels would be 268 MB at the smaller size.
    with memory_cap(200):
        assert rdfs.attacks.create("jsma")(model, images, 1).success.all()


def test_the_memory_cap_is_real():
    with memory_cap(100), pytest.raises(MemoryError):
        np.ones(10**9, np.uint8)


@pytest.mark.real_machine
def test_opencv_running_out_of_memory_gets_one_line(run, monkeypatch):
    resize = cv2.resize
    monkeypatch.setattr(cv2, "resize", lambda image, *_, **__: resize(image, (10**5, 10**5)))
    save(Path("a.png"), noise(0))
    with memory_cap(2000):
        status, _, errors = run("evaluate", "median", "a.png", "--task", "resize:4")
    assert status == 1
    assert errors.startswith("rdfs: error: out of memory")
