import numpy as np
import pytest
import torch
from helpers import Around
from own_networks import TINY_AUDIT, class_folders, tinted
from torch import nn

import rdfs

FORMS = {
    "logits": lambda mask: mask,
    "probabilities": lambda mask: mask[:, 0].sigmoid(),
    "two classes": lambda mask: {"aux": mask[:, 0, 0], "out": torch.cat([0 * mask, mask], dim=1)},
}


def marks_blue(form="logits"):
    """A pixel's logit is its blue less its red, in levels."""
    layer = nn.Conv2d(3, 1, 1, bias=False)
    layer.weight.data = torch.tensor([-255.0, 0, 255]).view(1, 3, 1, 1)
    return rdfs.wrap(
        Around(layer, lambda inner, x: FORMS[form](inner(x))), channels=3, output="mask"
    )


@pytest.fixture
def spliced():
    photo = tinted(0, 0, (100, 130))
    photo[20:50, 60:100] = tinted(1, 2, (30, 40))
    return photo


@pytest.mark.parametrize("form", FORMS)
def test_a_small_region_decides_the_verdict_and_is_the_heat_map(form, spliced, device):
    detector = marks_blue(form).to(device)
    assert rdfs.detect(detector, tinted(0, 0, (100, 130))).verdict == "pristine"
    detection = rdfs.detect(detector, spliced)
    assert detection.verdict == "manipulated" and detection.score == pytest.approx(8, abs=0.01)
    picture = rdfs.heatmap(detector, spliced)
    assert np.array_equal(picture[..., 0] > picture[..., 2], spliced[..., 2] > spliced[..., 0])


def test_an_attack_clears_the_whole_region(spliced):
    (result,) = rdfs.attack_photos(marks_blue(), [spliced], rdfs.attacks.create("integer"))
    assert result.success and (result.pixels[..., 2] > result.pixels[..., 0]).sum() < 13
    assert np.array_equal(result.pixels[60:], spliced[60:])


def test_transfer_and_the_audit_work_on_the_pooled_verdict(tmp_path):
    data, detector = rdfs.ImageDataset(class_folders(tmp_path), size=32), marks_blue()
    attack = rdfs.attacks.create("pgd", linf=6)
    result = rdfs.transfer(detector, {"other": marks_blue("probabilities")}, data, attack)
    assert result.targets["other"].value == 1
    results = rdfs.audit(detector, data, sources=[detector], budgets=(50, 20), **TINY_AUDIT)
    worst = [
        r for r in results["curves"] if (r["attacker"], r["direction"]) == ("worst case", "hide")
    ]
    assert [row["right"]["value"] for row in worst] == [1, 1, 0]
