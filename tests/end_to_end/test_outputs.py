"""A run replaces only what it wrote, never an input, and keeps secrets out of what is shared."""

import csv
import json
import os
import shutil
import stat
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
import torch
from helpers import KEY, QUICK_HEADS, Around, noise, save
from PIL import Image
from safetensors.torch import load_file

import rdfs
from rdfs.core.disk.outputs import LEDGER
from rdfs.evaluation import folders


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def few(run, photos):
    """Three photos in the folder `in`."""
    for number in (1, 2, 3):
        save(Path(f"in/{number}.png"), rdfs.read_image(photos / f"img{number}.png"))


@pytest.fixture(scope="module")
def keyed(detector, data):
    return rdfs.protect(detector, data, key=KEY, k=30, **QUICK_HEADS)


@pytest.mark.parametrize("kind", ["protected", "inside own code", "parts", "switching", "svm"])
def test_a_study_shares_nothing_of_a_key(kind, keyed, detector, data, photos, tmp_path):
    secret = {
        "protected": lambda: keyed,
        "inside own code": lambda: Around(keyed, lambda net, x: net(x)),
        "parts": lambda: rdfs.wrap(features=keyed.features, head=keyed.head),
        "switching": lambda: rdfs.defend(detector, data, "switching", others=[detector], key=KEY),
        "svm": lambda: rdfs.protect(rdfs.load("spam-median"), data, key=KEY, k=30, patches=200),
    }[kind]()
    study = {"detectors": [{"name": secret, "label": "mine", "task": "median"}, "bsnet-median"]}
    study |= {"attacks": {"name": "integer", "psnr": 45, "steps": 8}, "attacked_patches": 4}
    rdfs.run_study(study, images=photos, out=tmp_path)
    (shared,) = (tmp_path / "detectors").iterdir()
    assert not [name for name in load_file(shared) if "indices" in name or "secret" in name]
    assert stat.S_IMODE((tmp_path / "secret/mine-median_5.safetensors").stat().st_mode) == 0o600
    assert stat.S_IMODE((tmp_path / "steps").stat().st_mode) == 0o700
    # An attack's changes would show where the keyed features lie.
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "on bsnet-median, margin" in page
    assert "on mine, margin" not in page


def test_a_rerun_takes_a_keyed_detector_out_of_an_earlier_releases_folder(keyed, photos, tmp_path):
    study = {"detectors": {"name": keyed, "label": "mine"}}
    rdfs.run_study(study, images=photos, out=tmp_path)
    for ledger in tmp_path.rglob(LEDGER):
        ledger.unlink()
    (tmp_path / "detectors").mkdir()
    shutil.move(tmp_path / "secret/mine-median_5.safetensors", tmp_path / "detectors")
    rdfs.run_study(study, images=photos, out=tmp_path)
    assert not [*(tmp_path / "detectors").iterdir()]
    assert (tmp_path / "secret/mine-median_5.safetensors").exists()


@pytest.mark.parametrize("force", ["", "--force"])
@pytest.mark.parametrize(
    "command",
    [
        "detect median in --heatmap in",
        "detect median in --heatmap link",
        "detect median link/2.png --heatmap in/new/..",
        "attack median in --out hard",
        "train in --task median --out link/1.png",
        "train --pristine in --manipulated hard --out in/2.png",
        "train in --task median --split split.toml --out split.toml",
        "protect ./mine in --key key -k 5 --out mine",
        "protect median in --key key -k 5 --out link/../key",
        "defend median in --defence ensemble --with ./mine --out mine",
        "audit median hard --out hard",
    ],
)
def test_no_flag_lets_an_output_replace_an_input(run, few, detector, command, force):
    Path("link").symlink_to("in")
    Path("hard").mkdir()
    os.link("in/1.png", "hard/1.png")
    shutil.copy("in/2.png", "hard/curves.png")
    Path("split.toml").write_text('train = "*"')
    detector.save("mine")
    KEY.save("key")
    before = contents()
    status, _, errors = run(*f"{command} {force}".split())
    assert status == 2
    assert "would replace the input" in errors
    assert "--force" not in errors
    assert contents() == before


def test_training_in_python_guards_its_files_too(run, few):
    data = rdfs.PatchDataset("in", "median")
    with pytest.raises(rdfs.UsageError, match="would replace the input"):
        rdfs.train("bsnet", data, out="in/3.png", force=True)
    with pytest.raises(rdfs.UsageError, match="same file"):
        rdfs.train("bsnet", data, out="a", resume="./a")
    Path("notes").write_text("mine")
    rdfs.train("wavelet-bayes", data, resume="notes", patches=20)
    assert Path("notes").read_text() == "mine"


@pytest.mark.parametrize(
    "name", ["report.html", "tables/clean.csv", "detectors/bsnet-median-median_5.safetensors"]
)
@pytest.mark.parametrize("studied_before", [False, True])
def test_a_study_replaces_no_file_of_anyone_else(name, studied_before, photos, tmp_path):
    if studied_before:
        rdfs.run_study({"detectors": "bsnet-median"}, images=photos, out=tmp_path)
    for folder in ("steps", "tables", "detectors"):
        (tmp_path / folder).mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(rdfs.UsageError, match="did not write or which has been changed"):
        rdfs.run_study({"detectors": "bsnet-median"}, images=photos, out=tmp_path)
    assert contents(tmp_path) == before


def test_an_interrupted_run_does_not_own_what_it_only_planned(run, few, monkeypatch):
    def interrupt_the_second(self, image, *others):
        if image.name == "2.png":
            raise KeyboardInterrupt
        write(self, image, *others)

    write, command = folders.PngOutputs.write, ("attack", "median", "in", "--out", "out")
    with monkeypatch.context() as patch:
        patch.setattr(folders.PngOutputs, "write", interrupt_the_second)
        assert run(*command)[0] == 130
    assert run("detect", "median", "in/3.png", "--heatmap", "out")[0] == 0
    other_jobs = Path("out/3.png").read_bytes()
    assert run(*command)[0] == 2
    assert Path("out/3.png").read_bytes() == other_jobs
    Path("out/3.png").unlink()
    assert run(*command)[0] == 0


def judged(run, folder):
    _, out, errors = run("detect", "median", folder, "--json")
    return [json.loads(line)["path"] for line in out.splitlines()], errors


def test_a_search_passes_over_outputs_unless_their_folder_is_named(run, few):
    run("detect", "median", "in", "--heatmap", "in/maps")
    run("attack", "median", "in", "--out", "in/attacked")
    run("theory", "-n", 6, "--repeats", 1, "--out", "in/theory")
    paths, errors = judged(run, "in")
    assert paths == ["in/1.png", "in/2.png", "in/3.png"]
    assert errors.count("passing over 9 images") == 1
    assert sum(map(len, rdfs.PatchDataset("in", "median").hashes.values())) == 3
    assert judged(run, "in/attacked") == ([f"in/attacked/{n}.png" for n in (1, 2, 3)], "")
    save(Path("in/maps/1.png"), noise(0))
    assert "in/maps/1.png" in judged(run, "in")[0]


def test_maps_beside_their_photos_are_not_taken_for_photos(run):
    save(Path("in/a.jpg"), noise(0))
    assert run("detect", "median", "in", "--heatmap", "in")[0] == 0
    assert judged(run, "in")[0] == ["in/a.jpg"]


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize(("bits", "channels"), [(16, 1), (16, 3), (16, 4), (8, 4)])
def test_a_photo_that_is_copied_unchanged_keeps_its_pixels(run, photos, suffix, bits, channels):
    grey = rdfs.read_image(photos / "img1.png")
    pixels = np.dstack([grey, grey, grey, noise(0, grey.shape)][:channels]).squeeze()
    if bits == 16:
        pixels = 256 * pixels.astype(np.uint16) + noise(1, pixels.shape) // 8
    if suffix == "tif":
        alpha = {"extrasamples": ["unassalpha"]} if channels == 4 else {}
        tifffile.imwrite("a.tif", pixels, photometric="rgb" if channels > 1 else None, **alpha)
    else:
        cv2.imwrite("a.png", pixels)
    assert "copied unchanged" in run("attack", "median", f"a.{suffix}", "--out", "out")[1]
    copied = cv2.imread("out/a.png", cv2.IMREAD_UNCHANGED)
    if suffix == "tif" and channels > 1:
        copied = copied[..., [2, 1, 0, 3][:channels]]
    assert copied.dtype == pixels.dtype
    assert np.array_equal(copied, pixels)


def test_an_attack_counts_only_photos_that_had_the_right_verdict(run, photos):
    photo = rdfs.read_image(photos / "img1.png")
    save(Path("in/compressed.jpg"), photo, quality=30)
    save(Path("in/flat.png"), np.full((128, 128), 90, np.uint8))
    save(Path("in/small.png"), photo[:70, :70])
    save(Path("in/sound.png"), photo[:128, :128])
    save(Path("in/sound-again.png"), photo[:128, :128] // 2 * 2)
    command = ("attack", "bsnet-median", "in", "--direction", "frame", "--out", "out", "--json")
    summary = json.loads(run(*command)[1])
    assert (summary["success"]["count"], summary["success"]["images"]) == (2, 1)
    for row in csv.DictReader(Path("out/attack.csv").read_text().splitlines()):
        verdict = rdfs.detect(rdfs.load("bsnet-median"), row["output"]).verdict
        assert (
            row["verdict"] == verdict == ("manipulated" if "sound" in row["path"] else "undecided")
        )
        assert row["success"] == str("sound" in row["path"])
    assert np.array_equal(Image.open("out/compressed.png"), Image.open("in/compressed.jpg"))


def test_a_loaded_detector_does_not_need_its_file(data, tmp_path):
    shutil.copy(rdfs.checkpoints.files()["spam-median"], tmp_path / "a")
    loaded, images = rdfs.load(tmp_path / "a"), data.test.images[:4]
    before = rdfs.score(loaded, images)
    # The same length, as a shorter file would kill the tests with SIGBUS.
    with (tmp_path / "a").open("r+b") as file:
        file.write(bytes((tmp_path / "a").stat().st_size))
    assert torch.equal(rdfs.score(loaded, images), before)
