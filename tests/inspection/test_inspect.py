"""`rdfs inspect`, on photos that it was not trained on."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data
import torch
from helpers import save
from PIL import Image

import rdfs
from rdfs.imaging.manipulations import compress_jpeg
from rdfs.imaging.tasks import parse_operation
from rdfs.imaging.tiling import cut
from rdfs.models.photo.regions import find_regions
from rdfs.models.photo.scanning import scan

# As a camera would have saved them.
PHOTOS = [compress_jpeg(load(), 93) for load in (skimage.data.coffee, skimage.data.astronaut)]
GRAVEL = compress_jpeg(np.block([[skimage.data.gravel(), skimage.data.grass()]]), 93)
BOX = (300, 130, 256, 256)


def edited(photo, task):
    return parse_operation(task).apply(photo, np.random.default_rng(0))


def with_region(task):
    x, y, width, height = BOX
    photo = GRAVEL.copy()
    photo[y : y + height, x : x + width] = edited(GRAVEL, task)[y : y + height, x : x + width]
    return photo


def overlap(mask):
    truth = np.zeros_like(mask, bool)
    truth[BOX[1] : BOX[1] + BOX[3], BOX[0] : BOX[0] + BOX[2]] = True
    return (truth & (mask > 0)).sum() / (truth | (mask > 0)).sum()


@pytest.mark.parametrize(
    "task",
    [
        *("median:3", "median:7", "blur:1", "blur:2.5", "awgn:3", "clahe:4"),
        *("resize:0.9", "resize-linear:0.8", "resize-lanczos:1.15", "resize:2"),
        *("median:5,jpeg:90", "blur:1.5,jpeg:90", "resize:1.4,jpeg:90"),
    ],
)
def test_an_edit_of_the_whole_photo_gets_its_own_name_and_no_other(task):
    for photo in PHOTOS:
        (finding,) = rdfs.inspect(edited(photo, task)).findings
        assert task.startswith(finding.operation) and finding.box is None


@pytest.mark.parametrize("task", ["none", "sharpen:0.7", "jpeg:80"])
def test_harmless_photos_have_no_finding(task, device):
    for photo in (*PHOTOS, GRAVEL):
        inspection = rdfs.inspect(edited(photo, task), device=device)
        assert not inspection.findings and str(inspection).startswith("no trace found")


@pytest.mark.parametrize("task", ["median:5", "blur:1.5"])
def test_a_region_is_found_with_its_place(task):
    (finding,) = rdfs.inspect(with_region(task)).findings
    assert task.startswith(finding.operation) and overlap(finding.region.mask(GRAVEL.shape)) > 0.7
    assert np.abs(np.subtract(finding.box, BOX)).max() <= 48


def test_a_larger_photo_needs_a_larger_region():
    def count(side):
        votes = np.full((side, side), -5.0)
        votes[9:12, 9:12] = 5
        return len(find_regions(votes, 3, (32 * side + 32,) * 2))

    assert (count(31), count(200)) == (1, 0)


def test_one_pass_gives_the_scores_of_the_patches(device):
    # Several tiles, and sides that are no multiple of the step.
    photo, detector = np.tile(GRAVEL[:300, :590], (2, 1)), rdfs.load("median", device=device)
    (votes,) = scan(detector, photo)
    corners = 32 * np.argwhere(np.isfinite(votes))
    assert votes.shape == (17, 17) and len(corners) == votes.size
    patches = torch.from_numpy(cut(photo, corners, 64, 64))[:, None]
    assert votes.ravel() == pytest.approx(rdfs.score(detector, patches).numpy(), abs=2e-3)


@pytest.mark.parametrize("name", ["median", "clahe", "awgn", "resize"])
def test_each_named_detector_agrees_with_inspect(name):
    detector = rdfs.load(name)
    for task in ("none", "median", "blur", "awgn:3", "clahe", "resize:0.9", "sharpen"):
        photo = edited(PHOTOS[0], task)
        inspection = rdfs.inspect(photo)
        found = name in [finding.operation for finding in inspection.findings]
        clear = "undecided" if name in inspection.unchecked else "pristine"
        assert rdfs.detect(detector, photo).verdict == ("manipulated" if found else clear)


@pytest.mark.parametrize(
    ("photo", "reason"),
    [
        (GRAVEL[:100], "too small"),
        (GRAVEL[:1, :1], "too small"),
        (np.full((300, 300), 90, np.uint8), "flat"),
        (compress_jpeg(GRAVEL, 25), "too compressed"),
    ],
)
def test_what_cannot_be_checked_is_said(photo, reason):
    inspection = rdfs.inspect(photo)
    assert not inspection.findings and "no trace" not in str(inspection)
    assert len(inspection.unchecked) == 5 and all(
        reason in r for r in inspection.unchecked.values()
    )


def test_faint_noise_is_not_ruled_out_after_a_coarse_jpeg():
    assert "awgn" in rdfs.inspect(edited(PHOTOS[0], "awgn:2,jpeg:75")).unchecked


def test_the_command_prints_a_line_for_each_file_and_writes_the_page_and_masks(run):
    hostile = "in/<b>x&y.png"
    save(Path("in/a.png"), PHOTOS[0]), save(Path(hostile), with_region("median:5"))
    Path("in/broken.jpg").write_text("no")
    status, out, _ = run("inspect", "in", "--out", "out", "--json")
    lines = {line.pop("path"): line for line in map(json.loads, out.splitlines())}
    assert status == 1 and [*lines["in/broken.jpg"]] == ["error"]
    assert [*lines["in/a.png"]] == ["findings", "unchecked"] and not lines["in/a.png"]["findings"]
    (finding,) = lines[hostile]["findings"]
    assert [*finding] == ["operation", "box", "detail"] and len(finding["box"]) == 4
    (mask,) = Path("out/masks").iterdir()
    assert overlap(np.array(Image.open(mask))) > 0.7
    page = Path("out/report.html").read_text("utf-8")
    assert "<b>x&" not in page and page.index("x&amp;y") < page.index("in/a.png")
    assert page.count("<img") == page.count('src="data:') == 4
    assert run("inspect", "in", "--out", "out")[0] == 2
    assert run("inspect", "in/a.png", "--out", "out", "--force")[0] == 0


def test_detect_gives_boxes_speaks_of_traces_and_points_to_inspect(run):
    save(Path("a.png"), GRAVEL), save(Path("b.png"), with_region("median:5"))
    assert "a.png: no trace of median filtering" in run("detect", "median", "a.png")[1]
    line = json.loads(run("detect", "median", "b.png", "--json")[1])
    assert line["verdict"] == "manipulated" and len(line["boxes"]) == 1
    for arguments in (["a.png"], ["a.png", "b.png"]):
        status, _, errors = run("detect", *arguments)
        assert status == 2 and "rdfs inspect a.png" in errors
    assert "for experiments" in run("detect", "bsnet-median", "a.png")[2]
    assert "for experiments" not in run("detect", "median", "a.png")[2]


@pytest.mark.parametrize("name", ["pgd", "cw", "ifgsm", "apgd"])
def test_other_attacks_turn_the_pooled_verdict_too(name):
    photo = cv2.medianBlur(GRAVEL[:128, :160], 3)
    attack = rdfs.attacks.create(name, **{"steps": 15} if name == "apgd" else {})
    (outcome,) = rdfs.attack_photos(rdfs.load("median"), [photo], attack)
    assert (
        outcome.success and rdfs.detect(rdfs.load("median"), outcome.pixels).verdict == "pristine"
    )


def test_hiding_a_region_leaves_none():
    photo = cv2.medianBlur(GRAVEL[:256, :384], 5)
    photo[:, 192:] = GRAVEL[:256, 192:384]
    (outcome,) = rdfs.attack_photos(rdfs.load("median"), [photo], rdfs.attacks.create("integer"))
    assert outcome.before == "manipulated" and outcome.success and outcome.psnr > 45
