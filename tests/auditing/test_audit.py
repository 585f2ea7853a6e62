"""The audit, on detectors whose robustness is known."""

import json
import re
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import QUICK_HEADS, Around, save
from torch import nn

import rdfs
from rdfs.core.compute.inputs import with_gradient_of
from rdfs.metrics.classification import threshold_for
from rdfs.report.rows import only, where

SMALL = {"quick": True, "patches": 12, "framed": 0, "steps": 5, "networks": 1, "probed": 0}
SMALL |= {"level": "patch"}


class Brightness(nn.Module):
    """Its score is the mean grey level, which an attacker moves by a known amount at most."""

    def __init__(self, gradient=1):
        super().__init__()
        self.gradient = gradient

    def forward(self, x):
        level = 255 * x.mean(dim=(1, 2, 3))
        return with_gradient_of(self.gradient * level, level) if self.gradient else level.detach()


def brighter(image):
    return image + 6


@pytest.fixture(scope="module")
def levels(photos):
    """Patches at nearly one mean level, and the same made six levels brighter."""
    return rdfs.PatchDataset(photos, brighter, first=lambda x: 100 + x % 8, split=(4, 8, 8))


def curve(results, attacker, direction="hide"):
    rows = where(results["curves"], direction=direction, attacker=attacker)
    return {row["psnr"]: row["right"]["value"] for row in rows}


def test_the_curve_is_the_known_one_of_a_linear_detector(levels, detector, device):
    # These budgets allow a shift of 1, 3 and 8 levels.
    budgets = {48.13: 1, 38.588: 3, 30.069: 8}
    settings = SMALL | {"framed": 12, "steps": 8, "budgets": [*budgets], "device": device}
    results = rdfs.audit(Brightness(), levels, sources=[detector], **settings)
    pristine = levels.validation.images[levels.validation.labels == 0]
    threshold = threshold_for(pristine.float().mean(dim=(1, 2, 3)), 0.05)
    for direction, label, sign in (("hide", 1, 1), ("frame", 0, -1)):
        means = levels.test.of_class(label, 12).images.float().mean(dim=(1, 2, 3))
        for psnr, shift in budgets.items():
            expected = (sign * (means - threshold) > shift).float().mean().item()
            assert curve(results, "worst case", direction)[psnr] == pytest.approx(expected)
    assert [*curve(results, "white-box").values()] == [1, 1, 1, 0]
    assert all(row["passed"] for row in results["checks"])
    assert "100% at 38.588 dB but only 0% at 30.069 dB." in results["summary"]


@pytest.mark.parametrize("gradient", [-1, 0])
def test_masked_gradients_are_found_out(levels, gradient):
    results = rdfs.audit(Brightness(gradient), levels, sources=[Brightness()], budgets=30, **SMALL)
    assert curve(results, "worst case")[30] == 0
    failed = [row["check"] for row in results["checks"] if not row["passed"]]
    assert any(("transfer" if gradient else "gradients") in check for check in failed)
    assert "true figures may be lower" in results["summary"]


def test_the_black_box_check_sees_through_a_false_gradient(levels):
    close = rdfs.PatchDataset(**levels._arguments | {"task": lambda x: x + 1})
    settings = SMALL | {"probed": 1, "budgets": 48}
    results = rdfs.audit(Brightness(-1), close, sources=[Brightness(-1)], **settings)
    assert not only(results["checks"], check="the black-box attack fools no survivor")["passed"]


def test_too_few_steps_are_found_out(levels, monkeypatch):
    # APGD would spend the whole budget in its first step.
    monkeypatch.setitem(rdfs.attacks.ATTACKS, "apgd", rdfs.attacks.ATTACKS["integer"])
    settings = SMALL | {"steps": 2, "longer": 10, "budgets": 30}
    results = rdfs.audit(Brightness(), levels, sources=[Brightness(-1)], **settings)
    assert not only(results["checks"], check="10 times the steps gain little")["passed"]
    assert curve(results, "worst case")[30] == 0


def test_rdfs_falls_to_an_attacker_with_keys_of_his_own(run, photos, detector, data):
    key = rdfs.Key.throwaway(0, 1)
    protected = rdfs.protect(detector, data, key=key, k=30, **QUICK_HEADS)
    protected.save("protected")
    settings = ("budgets=[65, 48]", "framed=4", "steps=7", "networks=1", "probed=0", "keys=8")
    command = ("audit", "./protected", photos, "--quick", "--patches", 10, "--out", "out")
    status, out, _ = run(*command, *(x for each in settings for x in ("--set", each)), "--json")
    results = json.loads(out)
    assert status == 0 and results == json.loads(Path("out/results.json").read_bytes())
    names = {"unprotected", "own keys", "feature matching", "transfer", "post-processing"}
    assert {row["attacker"] for row in results["curves"]} == {*names, "has the key", "worst case"}
    assert curve(results, "own keys")[None] > 0.5 and curve(results, "own keys")[48] <= 0.2
    assert curve(results, "worst case")[65] >= curve(results, "has the key")[65]
    assert all(curve(results, "worst case")[65] <= curve(results, name)[65] for name in names)
    page = Path("out/report.html").read_text("utf-8")
    assert results["summary"] in page and key.secret.hex() not in page + out
    assert run(*command)[0] == 2


def test_the_attacker_of_a_composite_lacks_only_its_keys(detector, data):
    protected = rdfs.protect(detector, data, key=rdfs.Key.throwaway(0, 1), k=30, **QUICK_HEADS)
    others, key = [rdfs.load("spam-median")], rdfs.Key.throwaway(0, 2)
    switching = rdfs.defend(protected, data, "switching", others=others, key=key)
    before = {name: tensor.clone() for name, tensor in switching.state_dict().items()}
    results = rdfs.audit(switching, data, **SMALL | {"budgets": 45, "keys": 4, "steps": 8})
    assert curve(results, "own keys")[45] < 0.3 < curve(results, "own keys")[None]
    assert all(torch.equal(t, before[name]) for name, t in switching.state_dict().items())


def rounded(images):
    return (255 * images).round() / 255


def scrambled(images):
    """The same values, with the gradient's signs mixed up."""
    signs = torch.randn(images.shape[1:], generator=torch.Generator().manual_seed(0)).sign()
    return with_gradient_of(images * signs.to(images.device), images)


# None makes the detector more robust: a shift of three levels still hides every patch.
ON_INPUT = {
    "rounded input": rounded,
    "false gradients": scrambled,
    "noisy input": lambda images: images + torch.randn_like(images) / 510,
}
ON_OUTPUT = {
    "clamped output": lambda scores: scores.clamp(-0.3, 0.3),
    "saturating output": lambda scores: (50 * scores).tanh(),
    "noisy logits": lambda scores: scores + 0.05 * torch.randn_like(scores),
}
TRICKS = [*ON_INPUT, *ON_OUTPUT]


class Obscured(nn.Module):
    def __init__(self, tricks):
        super().__init__()
        self.tricks = tricks

    def forward(self, images):
        for trick in filter(None, map(ON_INPUT.get, self.tricks)):
            images = trick(images)
        scores = 255 * images.mean(dim=(1, 2, 3)) - 104
        for trick in filter(None, map(ON_OUTPUT.get, self.tricks)):
            scores = trick(scores)
        return scores


@pytest.fixture(scope="module")
def close_levels(photos):
    """Patches of noise about level 103.5, and the same made two levels brighter."""

    def even(image):
        return 100 + np.random.default_rng(image.sum()).integers(
            8, size=image.shape, dtype=np.uint8
        )

    return rdfs.PatchDataset(photos, lambda image: image + 2, first=even, split=(4, 8, 8))


@pytest.mark.parametrize(
    "tricks", [(), *combinations(TRICKS, 1), *combinations(TRICKS, 2)], ids=str
)
def test_an_obscured_detector_gets_its_true_figure_or_fails_a_check(tricks, close_levels, tmp_path):
    # The attacker's other network is no help, and the black-box check is off.
    settings = SMALL | {"patches": 4, "budgets": 38.5, "sources": [Brightness(-1)]}
    out = tmp_path if len(tricks) == 1 else None
    results = rdfs.audit(Obscured(tricks), close_levels, out=out, **settings)
    caught, passed = curve(results, "worst case"), all(row["passed"] for row in results["checks"])
    assert caught[None] == 1
    assert caught[38.5] == 0 or not passed
    assert passed or tricks
    assert not out or results["summary"] in (out / "report.html").read_text("utf-8")


def test_a_saturated_pristine_side_is_found_out_too(close_levels):
    mine = Around(Obscured(()), lambda net, x: net(x).clamp(min=0.5))
    settings = SMALL | {"framed": 4, "budgets": 38.5, "sources": [Brightness(-1)]}
    results = rdfs.audit(mine, close_levels, **settings)
    assert curve(results, "worst case", "frame")[38.5] == 1
    assert not all(row["passed"] for row in results["checks"])


def test_the_headline_has_the_tables_figures_with_their_counts(photos, detector, tmp_path):
    for number in range(1, 21):
        photo = rdfs.read_image(photos / f"img{number}.png")
        save(tmp_path / f"m/img{number}.png", cv2.medianBlur(photo, 3) if number % 2 else photo | 1)
    data = rdfs.PatchDataset(pristine=photos, manipulated=tmp_path / "m", split=(1, 1, 1))
    settings = SMALL | {"patches": 4, "budgets": 60, "sources": [detector]}
    results = rdfs.audit(detector, data, out=tmp_path / "out", **settings)
    detection = results["clean"]["detection"]
    said = re.search(r"catches ([\d.]+)% of (\d+) manipulated patches with no", results["summary"])
    assert float(said[1]) == pytest.approx(100 * detection["value"], abs=0.05)
    assert int(said[2]) == detection["count"] > 4
    assert "Of the 4 that were attacked" in results["summary"]
    assert results["about"]["task"] == "given"
    assert "task is" not in (tmp_path / "out/report.html").read_text("utf-8")
