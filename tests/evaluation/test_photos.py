import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data
from helpers import save

import rdfs
from rdfs.imaging.images import to_grey
from rdfs.imaging.manipulations import compress_jpeg
from rdfs.imaging.tasks import parse_operation

PHOTOS = [
    to_grey(load()) for load in (skimage.data.astronaut, skimage.data.coffee, skimage.data.chelsea)
]
COFFEE = PHOTOS[1]


@pytest.fixture(scope="module")
def median():
    return rdfs.load("median")


@pytest.mark.parametrize("task", ["median:3", "median:7", "clahe", "awgn:4", "resize:1.5"])
def test_general_detectors_catch_manipulated_photos_from_other_cameras(task):
    detector, manipulate = rdfs.load(task.partition(":")[0]), parse_operation(task).apply
    for photo in PHOTOS:
        changed = rdfs.detect(detector, manipulate(photo, np.random.default_rng(0)))
        assert changed.verdict == "manipulated"
        assert changed.score > rdfs.detect(detector, photo).score + 1


# The model card gives the false alarms of the other two.
@pytest.mark.parametrize("name", ["median", "clahe"])
def test_pristine_photos_from_other_cameras_pass(name):
    assert {rdfs.detect(rdfs.load(name), photo).verdict for photo in PHOTOS} == {"pristine"}


@pytest.mark.parametrize(
    ("image", "reason"),
    [
        (COFFEE[:1, :1], "too small"),
        (COFFEE[:100, :200], "too small"),
        (np.full((300, 300), 90, np.uint8), "flat"),
        (np.tile(np.linspace(0, 255, 700).astype(np.uint8), (300, 1)), "flat"),
        (np.where(COFFEE > 8, 255, COFFEE).astype(np.uint8), "saturated"),
        (compress_jpeg(COFFEE, 20), "too compressed"),
    ],
)
@pytest.mark.parametrize("name", ["median", "bsnet-median"])
def test_too_little_evidence_is_undecided_with_the_reason(name, image, reason):
    detection = rdfs.detect(median := rdfs.load(name), image)
    assert detection.verdict == "undecided" and reason in detection.reason
    assert rdfs.heatmap(median, image).shape == (*image.shape, 3)


def test_flat_areas_do_not_vote(detector):
    framed = np.pad(COFFEE[:384, :576], 640, constant_values=128)
    assert rdfs.detect(detector, framed) == rdfs.detect(detector, COFFEE)


def test_the_heat_map_shows_a_filtered_region(median):
    image = skimage.data.gravel()[:450, :500].copy()
    image[250:, 300:] = cv2.medianBlur(image, 5)[250:, 300:]
    picture = rdfs.heatmap(median, image).astype(int)
    redness = picture[..., 0] - picture[..., 2]
    assert redness[310:, 360:].min() > 60
    assert redness[:190].max() < 0 and redness[:, :240].max() < 0


@pytest.mark.parametrize(("direction", "verdict"), [("hide", "pristine"), ("frame", "manipulated")])
def test_a_whole_colour_photo_is_attacked_both_ways(median, direction, verdict):
    photo = skimage.data.coffee()[100:250, 200:400].copy()
    photo[..., 0] = (photo[..., 0] * 1.5).clip(0, 255)
    photo = cv2.medianBlur(photo, 5) if direction == "hide" else photo
    (outcome,) = rdfs.attack_photos(
        median, [photo], rdfs.attacks.create("integer"), direction=direction
    )
    assert outcome.success and outcome.pixels.shape == photo.shape and outcome.psnr > 40
    assert rdfs.detect(median, to_grey(outcome.pixels)).verdict == verdict


def test_survival_is_measured_on_the_whole_photo(median):
    photo, attack = (
        cv2.medianBlur(COFFEE[128:256, 192:320], 5),
        rdfs.attacks.create("integer", survive="jpeg:90"),
    )
    (outcome,) = rdfs.attack_photos(median, [photo], attack)
    assert outcome.survival == 1
    assert rdfs.detect(median, compress_jpeg(outcome.pixels, 90)).verdict == "pristine"


def test_detect_prints_a_line_for_each_file_and_goes_on_after_a_bad_one(run):
    save(Path("in/a.jpg"), COFFEE, quality=92)
    save(Path("in/a.png"), cv2.medianBlur(COFFEE, 5))
    save(Path("other/a.png"), COFFEE[:9, :9])
    Path("in/b.png").write_text("no")
    status, out, _ = run(
        "detect", "median", "in", "other/a.png", "absent", "--json", "--heatmap", "maps"
    )
    lines = {line["path"]: line for line in map(json.loads, out.splitlines())}
    assert status == 1 and {*lines["absent"]} == {*lines["in/b.png"]} == {"path", "error"}
    assert [lines[path]["verdict"] for path in ("in/a.jpg", "in/a.png", "other/a.png")] == [
        "pristine",
        "manipulated",
        "undecided",
    ]
    assert lines["in/a.jpg"]["score"] < 0 < lines["in/a.png"]["score"]
    assert len(list(Path("maps").glob("*.png"))) == 3
    assert run("detect", "median", "other", "--heatmap", "other")[0] == 2


def test_a_photo_succeeds_only_at_the_margin_asked(detector):
    photo = cv2.medianBlur(COFFEE[128:256, 192:320], 5)
    near, far = (
        rdfs.attack_photos(
            detector, [photo], rdfs.attacks.create("integer", psnr=52, margin=m, steps=15)
        )[0]
        for m in (1, 60)
    )
    assert (near.verdict, far.verdict) == ("pristine", "pristine")
    assert (near.success, far.success) == (True, False)
    patches = far.pixels.reshape(2, 64, 2, 64).swapaxes(1, 2).reshape(4, 1, 64, 64)
    threshold = detector.info.photo_thresholds.pristine_up_to
    assert far.margin == pytest.approx(
        threshold - rdfs.score(detector, patches).mean().item(), abs=1e-3
    )


@pytest.mark.parametrize("budget", [{"linf": 1}, {"psnr": 50}, {"psnr": 44, "linf": 2}])
def test_a_colour_file_keeps_its_budget_where_channels_clip(detector, budget):
    photo = cv2.medianBlur(skimage.data.coffee()[128:256, 192:320], 5)
    photo[..., 0], photo[..., 2] = 255, 0
    (outcome,) = rdfs.attack_photos(
        detector, [photo], rdfs.attacks.create("integer", steps=8, **budget)
    )
    assert 0 < cv2.absdiff(photo, outcome.pixels).max() <= budget.get("linf", 255)
    assert cv2.PSNR(photo, outcome.pixels) >= budget.get("psnr", 0)
