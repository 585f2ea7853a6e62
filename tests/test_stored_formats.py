"""Files of every released format still open. Never regenerate the samples; add new ones."""

from pathlib import Path

import pytest
import skimage.data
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


def test_format_1_of_classical_detectors_and_composites():
    switching = rdfs.load(STORED / "composite-1.safetensors")
    x = torch.from_numpy(skimage.data.gravel()[:64].reshape(64, 8, 64).swapaxes(0, 1).copy())[
        :, None
    ]
    scores = [rdfs.score(member, x[:1]).item() for member in switching.head.layers.detectors]
    assert scores == pytest.approx([-0.118, -12.865, -0.205, -0.386, -0.356], abs=0.01)
    assert switching.features(x / 255)[:, -1].tolist() == [3, 3, 4, 1, 4, 4, 4, 1]
