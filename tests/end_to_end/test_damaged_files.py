"""Seeded property tests: whatever is done to a file, it works or is refused with our own error."""

import copy
import io
import json
import math
import random
import tomllib
from contextlib import suppress

import pytest
import torch
from helpers import STORED, TESTS, noise
from PIL import Image

import rdfs
from rdfs.core.disk.tensor_files import read_tensors, write_tensors
from rdfs.study.plan import make_plan
from rdfs.study.settings import image_sets, read_study

ODD = [None, True, -1, 0, 1, 3, 2**40, 0.5, -1e300, "", "N", "a\0", "os:absent", [], [[]], [0], {}]
ODD += [{"name": 1}, [None], ["a", 1], {"": {}}]
TYPES = [torch.bool, torch.uint8, torch.int64, torch.float16, torch.float64, torch.complex64]
TYPES += [torch.float8_e4m3fn]
DETECTORS = [
    *sorted(STORED.glob("[cp]*.safetensors")),
    rdfs.checkpoints.files()["median-hardened"],
]


def damaged(content, rng, within=None):
    """Cut short, or with a few bytes changed, dropped or put in."""
    if rng.random() < 0.15:
        return content[: rng.randrange(len(content))]
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(min(within or len(content), len(content)))
        content = (
            content[:at] + rng.randbytes(rng.random() < 0.9) + content[at + (rng.random() < 0.9) :]
        )
    return content


def with_odd_value(tree, rng):
    """A copy with one value, at any depth, replaced or removed."""
    tree = node = copy.deepcopy(tree)
    while True:
        key = rng.choice([*node] if isinstance(node, dict) else range(len(node)))
        if not (isinstance(node[key], dict | list) and node[key] and rng.random() < 0.85):
            break
        node = node[key]
    if rng.random() < 0.1:
        del node[key]
    else:
        node[key] = copy.deepcopy(rng.choice(ODD))
    return tree


def works(path):
    try:
        detector = rdfs.load(path)
    except rdfs.RdfsError as error:
        assert "\n" not in str(error) and path.name in str(error)
        return False
    with suppress(rdfs.RdfsError):
        detection = rdfs.detect(detector, noise(0))
        assert detection.verdict == "undecided" or math.isfinite(detection.score)
    return True


@pytest.mark.parametrize("source", DETECTORS, ids=lambda path: path.stem)
def test_a_damaged_detector(source, tmp_path, trials):
    rng, path, (tensors, header) = random.Random(0), tmp_path / "file", read_tensors(source)
    header["seen_images"], content, outcomes = header["seen_images"][:1], source.read_bytes(), []
    for _ in range(trials):
        path.unlink(missing_ok=True)
        path.write_bytes(damaged(content, rng, within=8 + int.from_bytes(content[:8], "little")))
        outcomes.append(works(path))
        write_tensors(path, tensors, with_odd_value(header, rng), force=True)
        outcomes.append(works(path))
        name = rng.choice(sorted(tensors))
        old = tensors[name]
        new = rng.choice(
            [old.to(rng.choice(TYPES)), old[None], old.flatten()[1:], old - 9, old * 0]
        )
        write_tensors(path, tensors | {name: new}, header, force=True)
        outcomes.append(works(path))
    assert {*outcomes} == {True, False}


def test_a_damaged_key_is_refused_or_is_what_the_file_says(tmp_path, trials):
    rng, path, loaded = random.Random(0), tmp_path / "key", 0
    for _ in range(10 * trials):
        key = rdfs.Key(rng.randbytes(32))
        path.write_bytes(content := damaged(f"rdfs-key-1:{key.secret.hex()}\n".encode(), rng))
        try:
            assert rdfs.Key.load(path).secret.hex().encode() in content.lower()
            loaded += 1
        except rdfs.InputError as error:
            assert key.secret.hex()[20:28] not in str(error)
    assert 0 < loaded < 10 * trials


def test_a_damaged_study(photos, tmp_path, trials):
    rng, content = random.Random(0), (TESTS / "small_study.toml").read_bytes()
    study = tomllib.loads(content.decode()) | {"first": "blur", "then": ["jpeg"], "title": "A"}
    study |= {"detectors": [{"name": "median-hardened", "task": "awgn:8", "images": "photos"}]}
    study |= {"training": {"patience": 1}, "patch_size": 64, "margins": [0], "seed": 1}
    study["images"]["photos"]["path"] = str(photos)
    planned = 0
    for _ in range(2 * trials):
        (tmp_path / "study.toml").write_bytes(damaged(content, rng))
        for source, images in [
            (tmp_path / "study.toml", photos),
            (with_odd_value(study, rng), None),
        ]:
            with suppress(rdfs.RdfsError):
                settings, base = read_study(source, {})
                planned += bool(make_plan(settings, image_sets(settings, base, images), base))
    assert 0 < planned < 2 * trials


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM", "HEIF"])
def test_a_damaged_image(kind, tmp_path, trials):
    rng, file, exif, read = random.Random(0), io.BytesIO(), Image.Exif(), 0
    exif.update({0x0112: 6, 0x010F: "make", 0x011A: 72.0})
    Image.fromarray(noise(0, (24, 32, 3))).save(file, kind, exif=exif)
    (tmp_path / "a").write_bytes(file.getvalue())
    assert rdfs.read_image(tmp_path / "a").size == 24 * 32
    for _ in range(2 * trials):
        (tmp_path / "a").write_bytes(damaged(file.getvalue(), rng, within=400))
        with suppress(rdfs.InputError):
            pixels = rdfs.read_image(tmp_path / "a")
            assert pixels.dtype == "uint8" and pixels.ndim == 2
            read += 1
    # Checksums cover all of a PNG file.
    assert (kind != "PNG") <= read < 2 * trials


def test_a_composite_may_not_nest_without_end(tmp_path):
    tensors, header = read_tensors(TESTS / "stored" / "composite-1.safetensors")
    inner = {"architecture": "composite", "settings": header["settings"]}
    for _ in range(50):
        inner = json.loads(
            json.dumps(inner | {"settings": header["settings"] | {"members": [inner]}})
        )
    write_tensors(tmp_path / "a", tensors, header | inner, force=True)
    with pytest.raises(rdfs.InputError, match="8 levels"):
        rdfs.load(tmp_path / "a")
