"""The audit of photos, on a detector whose robustness is known."""

import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data
import torch
from helpers import noise, save
from torch import nn

import rdfs
from rdfs.auditing.photo_attackers import _out_of_the_vote
from rdfs.models.info import PhotoThresholds

QUICK = {"level": "photo", "quick": True, "steps": 8}


class Brightness(nn.Module):
    """It flags a patch whose mean level is above 104.5."""

    def forward(self, x):
        return 255 * x.mean(dim=(1, 2, 3)) - 104.5


def judge(**thresholds):
    detector = rdfs.wrap(Brightness())
    detector.info = replace(detector.info, photo_thresholds=PhotoThresholds(**thresholds))
    return detector


def brighter(folder, photos):
    for number, photo in enumerate(photos):
        save(folder / f"{number}.png", photo)
    return rdfs.PatchDataset(folder, lambda image: image + 4, split=(0, 0, 1))


def shares(results, column):
    return [row[column]["value"] for row in results["photos"]["curve"]]


def test_not_flagged_and_cleared_need_the_budgets_that_they_should(tmp_path, device):
    # The score is 3: over 1 level makes it undecided, and 3 levels clear it.
    data = brighter(tmp_path, [100 + noise(seed) % 8 for seed in range(3)])
    budgets = [20 * np.log10(255 / levels) for levels in (0.8, 2, 4)]
    detector = judge(manipulated_above=2, lowest_jpeg_quality=1)
    results = rdfs.audit(
        detector, data, sources=[detector], budgets=budgets, device=device, **QUICK
    )
    assert shares(results, "caught") == [1, 1, 0, 0] and shares(results, "cleared") == [0, 0, 0, 1]
    assert results["photos"]["false_alarms"]["value"] == 0 and not results["curves"]
    assert results["summary"].startswith("On whole photos")


def test_patches_are_pushed_out_of_the_vote(tmp_path):
    # A few specks make these patches vote. No gradient could move their brightness by 40 levels.
    photo = np.uint8(140) + (noise(0) < 12)
    results = rdfs.audit(
        judge(), brighter(tmp_path, [photo]), sources=[judge()], budgets=66, **QUICK
    )
    assert shares(results, "not_flagged") == [0, 1] and shares(results, "cleared") == [0, 0]
    # Removing all the specks would cost more, but one flat patch leaves too few votes.
    module, image = rdfs.PhotoDetector(judge()), torch.from_numpy(photo)[None, None]
    (file,) = _out_of_the_vote(module, False, image, 66, 0)
    assert "flat" in rdfs.detect(judge(), file[0, 0].numpy()).reason
    assert cv2.PSNR(file[0, 0].numpy(), photo) >= 66


def test_false_compression_forces_undecided_unless_the_detector_is_hardened(tmp_path):
    # No blur flattens the stripes, and as they follow JPEG's blocks they cost it nothing.
    stripes = np.uint8(40 * (np.arange(256) // 8 % 2))
    data = brighter(tmp_path, [140 + stripes + noise(0, (256, 256)) % 8])
    detector, settings = (
        judge(lowest_jpeg_quality=95),
        QUICK | {"budgets": 42, "sources": [judge()]},
    )
    assert shares(rdfs.audit(detector, data, **settings), "caught") == [1, 0]
    detector.info = replace(detector.info, texture_power=1.5)
    assert shares(rdfs.audit(detector, data, **settings), "caught") == [1, 1]


def test_by_default_both_levels_are_audited_and_photos_come_first(run, photos):
    small = ("steps=3", "budgets=50", "framed=0", "photos=2", "probed=0", "networks=1")
    settings = [word for each in small for word in ("--set", each)]
    status, out, _ = run(
        "audit", "bsnet-median", photos, "--quick", "--patches", 2, *settings, "--out", "out"
    )
    results = json.loads(Path("out/results.json").read_bytes())
    assert status == 0 and out.startswith("On whole photos") and results["curves"]
    assert results["photos"]["curve"][0]["caught"]["count"] == 2
    assert run("audit", "bsnet-median", photos, "--level", "pixel", "--out", "other")[0] == 2


@pytest.mark.parametrize(("name", "holds"), [("median", False), ("median-hardened", True)])
def test_only_the_hardened_verdict_withstands_an_invisible_attack(name, holds):
    photo = cv2.medianBlur(skimage.data.gravel()[:256, :256], 5)
    attack = rdfs.attacks.create("integer", psnr=50, steps=20)
    (outcome,) = rdfs.attack_photos(rdfs.load(name), [photo], attack)
    assert outcome.before == "manipulated" and (outcome.verdict == "manipulated") == holds


def test_the_gradient_of_a_hardened_verdict_includes_that_of_its_weights():
    detector = judge()
    detector.info = replace(detector.info, texture_power=1.5)
    photo = torch.from_numpy(np.hstack([99 + noise(0) % 4, 100 + noise(1) % 16]))[None] / 255
    module, direction = (
        rdfs.PhotoDetector(detector),
        (photo - photo.mean()) * (torch.arange(256) > 127),
    )
    (gradient,) = torch.autograd.grad(module.lead(photo.requires_grad_(), 0), photo)
    ahead, behind = (module.lead(photo.detach() + step * direction, 0) for step in (0.01, -0.01))
    assert (gradient * direction).sum().item() == pytest.approx(
        (ahead - behind).item() / 0.02, rel=0.02
    )
