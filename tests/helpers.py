"""What tests in several folders share."""

import re
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import rdfs

TESTS = Path(__file__).resolve().parent
STORED, SMALL_STUDY = TESTS / "stored", TESTS / "small_study.toml"
KEY = rdfs.Key.throwaway(0, 0)
SHARED = TESTS.parents[1] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="no folder of real images")
needs_cuda = pytest.mark.cuda
QUICK_HEADS = {"cached_patches": 600, "patches": 6400, "batch_size": 64, "hidden": (32,)}


@contextmanager
def _limited(name, value):
    resource = pytest.importorskip("resource")
    kind = getattr(resource, name)
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (value, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def full_disk(largest_file):
    """The system takes the start of a longer write, and then refuses the rest."""
    return _limited("RLIMIT_FSIZE", largest_file)


def memory_cap(megabytes):
    """The process may grow by this much."""
    status = Path("/proc/self/status")
    if not status.exists():
        pytest.skip("needs Linux")
    used = 1024 * int(re.search(r"VmData:\s*(\d+)", status.read_text())[1])
    return _limited("RLIMIT_DATA", used + megabytes * 10**6)


def study_outputs(folder):
    """Every file of a study but those that depend on its random key."""
    patterns = ("results.json", "report.html", "tables/*", "figures/*", "detectors/*")
    files = [path for each in patterns for path in folder.glob(each)]
    assert len(files) > 5
    return {path.relative_to(folder): path.read_bytes() for path in files}


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


class Around(torch.nn.Module):
    """A user's model, whose output is `function(inner, images)`."""

    def __init__(self, inner, function):
        super().__init__()
        self.inner, self.function = inner, function

    def forward(self, images):
        return self.function(self.inner, images)


def noise(seed, shape=(128, 128)):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)
