"""The audit, on detectors whose robustness is known."""

import json
from pathlib import Path

import pytest
import torch
from conftest import DEVICES, QUICK_HEADS
from torch import nn

import rdfs
from rdfs.attacks.victim import with_gradient_of
from rdfs.report.rows import only, where
from rdfs.scoring import threshold_for

SMALL = {"quick": True, "patches": 12, "framed": 0, "steps": 5, "networks": 1, "probed": 0}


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


@pytest.mark.parametrize("device", DEVICES)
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


def test_too_few_steps_are_found_out(levels):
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
