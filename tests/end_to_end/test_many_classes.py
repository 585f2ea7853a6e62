"""Many classes, on three tints that lie 8 levels apart, so that every right answer is known."""

import json
from pathlib import Path

import pytest
import torch
from helpers import KEY, save
from own_networks import TINY_AUDIT, TINY_HEADS, ColourNet, class_folders, tinted
from sklearn.metrics import confusion_matrix

import rdfs

EDITS, CAMERAS = {"real": 0, "gan": 1, "swap": 2}, {"canon": 0, "nikon": 1, "sony": 2}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("sets")
    return {"real": class_folders(root / "a", EDITS), "canon": class_folders(root / "b", CAMERAS)}


def detector_of(classes, order=(2, 0, 1), size=32):
    names = [[*classes][channel] for channel in order]
    return rdfs.wrap(ColourNet(order), features="pool", size=size, classes=names)


def test_the_confusion_matrix_is_in_the_datas_order(folders):
    data = rdfs.ImageDataset(folders["real"], size=32)
    network = ColourNet((1, 0, 2))  # It takes each fake for the other.
    result = rdfs.evaluate(rdfs.wrap(network, size=32, classes=("swap", "real", "gan")), data)
    answers = torch.tensor([2, 0, 1])[network(data.test.images / 255).argmax(dim=1)]
    assert result.confusion == confusion_matrix(data.test.labels, answers).tolist()
    assert result.accuracy.value == pytest.approx(1 / 3) and result.detection.value == 1
    assert rdfs.detect(detector_of(EDITS), tinted(0, 1)).likeliest == "gan"
    assert rdfs.detect(detector_of(CAMERAS), tinted(0, 1)).verdict == "nikon"


@pytest.mark.parametrize(
    ("direction", "count"), [(None, 6), ("frame", 3), ("untargeted", 9), ("to:gan", 6)]
)
def test_transfer_attacks_the_images_that_the_goal_applies_to(folders, direction, count, device):
    data, source = rdfs.ImageDataset(folders["real"], size=32), detector_of(EDITS).to(device)
    targets = {"same": detector_of(EDITS, (1, 2, 0), size=16)}
    attack = rdfs.attacks.create("integer", margin=0.05)
    targets["stubborn"] = rdfs.wrap(Blind(data), size=32, channels=3, classes=[*EDITS])
    result = rdfs.transfer(source, targets, data, attack, direction=direction)
    assert (result.success.value, result.success.count) == (1, count)
    assert result.targets["same"].value == 1 and result.targets["stubborn"].value == 0


class Blind(torch.nn.Module):
    """Gives the class of the nearest test image."""

    def __init__(self, data):
        super().__init__()
        self.images, self.labels = data.test.images.flatten(1) / 255, data.test.labels

    def forward(self, images):
        nearest = torch.cdist(images.flatten(1), self.images).argmin(dim=1)
        return 5 * torch.eye(3)[self.labels[nearest]]


@pytest.mark.parametrize(
    ("classes", "directions"), [(EDITS, ("hide", "to:gan")), (CAMERAS, ("untargeted", "to:sony"))]
)
def test_a_keyed_detector_is_audited_in_each_direction(folders, classes, directions, tmp_path):
    data, original = rdfs.ImageDataset(folders[next(iter(classes))], 32), detector_of(classes)
    keyed = rdfs.protect(original, data, key=KEY, k=5, **TINY_HEADS)
    keyed.save(tmp_path / "keyed")
    keyed = rdfs.load(tmp_path / "keyed", model=ColourNet((2, 0, 1)))
    assert rdfs.evaluate(keyed, data).accuracy.value == 1
    settings = TINY_AUDIT | {"budgets": (55, 22), "direction": directions, "steps": 12}
    results = rdfs.audit(keyed, data, sources=[original], out=tmp_path / "audit", **settings)
    for direction in directions:
        for attacker in ("own keys", "worst case"):
            rows = [r for r in results["curves"] if r["direction"] == direction]
            shares = [r["right"]["value"] for r in rows if r["attacker"] == attacker]
            # The threshold is set just above the pristine images, so those hold little.
            least = 0.5 if direction == "to:gan" else 1
            assert shares[1] >= least and shares[2] == 0, (direction, attacker)


@pytest.mark.parametrize("classes", [EDITS, CAMERAS])
def test_a_study_takes_several_networks_of_other_sizes_and_orders(folders, classes, tmp_path):
    study = {
        "detectors": [
            {"name": detector_of(classes), "label": "a"},
            {"name": detector_of(classes, (1, 2, 0), size=24), "label": "b"},
        ],
        "models": [{"name": "hardnet", "patches": 64}],
        "attacks": [{"name": "integer", "margin": 0.05, "steps": 30}],
        **{"k": [5], "keys": 2, "heads": TINY_HEADS},
    }
    results = rdfs.run_study(study, images=folders[next(iter(classes))], out=tmp_path)
    (cell,) = (row for row in results["transfer"] if (row["source"], row["target"]) == ("a", "b"))
    assert cell["fooled"]["value"] == 1
    assert all(
        row["accuracy"]["value"] == 1
        for row in results["rdfs_clean"]
        if (row["detector"], row["threshold"]) == ("b", "own")
    )
    assert sum(row["count"] for row in results["confusion"]) == 3 * 9
    assert "The answers of b" in (tmp_path / "report.html").read_text("utf-8")


def test_the_command_line_trains_on_several_manipulations_and_repeats_them(run, photos):
    classes = ("--class", "blur:3", "--class", "awgn:20")
    options = ("--model", "tracenet", "--patch-size", 32, "--patches", 2400, "--out", "three")
    assert run("train", photos, *classes, *options)[0] == 0
    save(Path("new/a.png"), rdfs.read_image(photos / "img1.png")[::-1].copy())
    result = json.loads(run("evaluate", "three", "new", "--json")[1])
    assert result["classes"] == ["pristine", "blur", "awgn"] and result["accuracy"]["value"] > 0.6


def test_images_from_another_tool_are_scored_by_the_same_rules(run, tmp_path):
    torch.save(ColourNet().state_dict(), "weights.pth")
    # Fooled, not fooled, wrong before, and never attacked.
    for number, (before, after) in enumerate([(2, 0), (2, 2), (0, 0), (2, None)]):
        save(tmp_path / "before" / f"{number}.bmp", tinted(number, before))
        if after is not None:
            save(tmp_path / "after" / f"{number}.png", tinted(number, after))
    command = ("transfer", "--originals", "before", "--attacked", "after", "--json")
    command += ("--target", "weights.pth", "--model", "own_networks:wrapped")
    result = json.loads(run(*command)[1])
    fooled = result["targets"]["weights.pth"]
    assert (fooled["value"], fooled["count"]) == (pytest.approx(1 / 3), 3)
    assert result["median_psnr"] == pytest.approx(
        10 * torch.tensor(255**2 * 3 / 128).log10().item()
    )
    save(tmp_path / "after" / "stray.png", tinted(9, 0))
    status, _, errors = run(*command)
    assert status == 1 and "stray.png has no original" in errors
