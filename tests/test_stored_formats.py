"""Files of every released format still open. Never regenerate the samples; add new ones."""

from pathlib import Path

import pytest
import torch

import rdfs

STORED = Path(__file__).parent / "stored"


def test_format_1_of_detectors_and_keys():
    detector = rdfs.load(STORED / "protected-1.safetensors")
    x = (torch.arange(2 * 4096).view(2, 1, 64, 64) ** 2 % 251) / 255
    x[1] *= 0.02
    assert detector(x)[:, 1].tolist() == pytest.approx([-3.4487, -2.4785], abs=1e-3)
    assert (detector.info.task, len(detector.info.seen_images)) == ("median:5", 2)
    selected = rdfs.Key.load(STORED / "key-1.txt").select(8, 16)
    assert detector.head.layers.indices[0].tolist() == selected
