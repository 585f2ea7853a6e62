"""A photo detector is a module whose logits are the verdict's score."""

import cv2
import numpy as np
import pytest
import skimage.data
import torch
from helpers import noise

import rdfs

PHOTO = cv2.medianBlur(skimage.data.coffee()[:330, :500], 3)


def as_floats(photo):
    return torch.from_numpy(np.atleast_3d(photo)).permute(2, 0, 1)[None] / 255


@pytest.mark.parametrize("name", ["median", "bsnet-median", "spam-median"])
@pytest.mark.parametrize("photo", [PHOTO, PHOTO[..., 1]], ids=["colour", "grey"])
def test_its_logits_differ_by_the_score_of_detect(name, photo, device):
    detector = rdfs.load(name, device=device)
    with torch.no_grad():
        logits = rdfs.PhotoDetector(detector)(as_floats(photo))
    assert logits.shape == (1, 2)
    assert logits.diff().item() == pytest.approx(rdfs.detect(detector, photo).score, abs=5e-3)


def test_its_gradient_is_the_mean_of_its_patches_gradients(detector):
    # More patches than one batch holds, and a rim that no patch covers.
    photo = as_floats(noise(0, (6 * 64 + 9, 7 * 64))).requires_grad_()
    (gradient,) = torch.autograd.grad(rdfs.PhotoDetector(detector)(photo).diff(), photo)
    patch = photo[..., 64:128, 192:256]
    (expected,) = torch.autograd.grad(detector(patch).diff() / 42, patch)
    assert torch.allclose(
        gradient[..., 64:128, 192:256], expected, atol=1e-3 * expected.abs().max().item()
    )
    assert not gradient[..., -9:, :].any()


def test_an_attack_on_it_turns_the_verdict(detector):
    photo = cv2.medianBlur(PHOTO[100:228, 200:328], 5)
    assert rdfs.detect(detector, photo).verdict == "manipulated"
    attack = rdfs.attacks.create("integer", margin=4, steps=40)
    result = attack(rdfs.PhotoDetector(detector), as_floats(photo), 1)
    assert rdfs.detect(detector, result.images[0].permute(1, 2, 0).numpy()).verdict == "pristine"


def test_a_flat_photo_scores_zero(detector):
    assert not rdfs.PhotoDetector(detector)(torch.full((2, 1, 200, 200), 0.5)).any()
