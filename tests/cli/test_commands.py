import csv
import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data
from helpers import save
from packaging.requirements import Requirement

import rdfs

QUICK = ("--set", "cached_patches=200", "--set", "patches=2560", "--set", "hidden=[8]")


def test_the_main_job_one_command_at_a_time(run, photos):
    def result(*arguments):
        status, out, _ = run(*arguments, "--json")
        assert status == 0
        return json.loads(out)

    trained = result(
        "train", photos, "--task", "median:7", "--then", "jpeg:98", "--patches", 1600, "--out", "a"
    )
    assert trained["trained"]["auc"] > 0.9
    result("keygen", "--out", "key")
    assert (
        result("protect", "a", photos, "--key", "key", "-k", 50, *QUICK, "--out", "b")["original"]
        == trained["trained"]
    )
    assert rdfs.load("b").info.then == "jpeg:98"
    evaluated = result("evaluate", "a", photos)
    assert evaluated["seen_images"] == 17 and evaluated["auc"] == trained["trained"]["auc"]
    moved = result(
        "transfer",
        photos,
        "--source",
        "a",
        "--target",
        "b",
        "--target",
        "a",
        "--attack",
        "pgd",
        "--patches",
        5,
    )
    assert moved["success"]["value"] == moved["targets"]["a"]["value"] == 1
    assert sorted(path.name for path in Path().iterdir()) == ["a", "b", "key"]


def test_attack_writes_files_that_pass_as_pristine(run):
    colour = cv2.medianBlur(skimage.data.astronaut()[:150, 150:350], 5)
    save(Path("in/sub/=a.png"), colour)
    save(Path("in/sub/=a.bmp"), colour[..., 1].copy())
    Path("in/broken.jpg").write_text("no")
    assert "manipulated" in run("detect", "bsnet-median", "in/sub/=a.png")[1]
    status, out, errors = run("attack", "bsnet-median", "in", "--margin", 2, "--out", "out")
    assert status == 1 and "broken.jpg" in errors and "100.0%" in out
    with Path("out/attack.csv").open(newline="") as file:
        broken, *rows = csv.DictReader(file)
    assert "not an image" in broken["error"]
    for row in rows:
        before, after = (rdfs.read_image(row[key], colour=True) for key in ("path", "output"))
        assert (
            float(row["psnr"]) == pytest.approx(cv2.PSNR(before, after)) and float(row["psnr"]) > 50
        )
        assert (
            row["verdict"]
            == rdfs.detect(rdfs.load("bsnet-median"), row["output"]).verdict
            == "pristine"
        )
    assert {rdfs.read_image(row["output"], colour=True).ndim for row in rows} == {2, 3}
    assert run("attack", "bsnet-median", "in", "--out", "out")[0] == 2


def test_attack_on_pristine_photos_says_how_to_manipulate_them(run, photos):
    assert "--manipulate" in run("attack", "bsnet-median", photos / "img1.png", "--out", "a")[1]
    assert np.array_equal(rdfs.read_image("a/img1.png"), rdfs.read_image(photos / "img1.png"))
    assert (
        "100.0%"
        in run("attack", "bsnet-median", photos / "img1.png", "--out", "b", "--manipulate")[1]
    )


@pytest.mark.parametrize(
    ("command", "status", "cause"),
    [
        ("train empty --task median --out x", 1, "no images"),
        ("train PHOTOS --task medain --out x", 2, "did you mean 'median'"),
        ("train PHOTOS --task median --model vg --out x", 2, "did you mean 'vgg'"),
        ("train PHOTOS --task median --out key", 2, "--force"),
        ("train PHOTOS --task median --out key/x", 1, "not a writable folder"),
        ("train PHOTOS --task median --device gpu --out x", 2, "not available"),
        ("train PHOTOS --task median --set seed=1 --out x", 2, "unknown key"),
        ("train PHOTOS --task median --split 1,a --out x", 2, "--split"),
        ("train PHOTOS --out x", 2, "--task"),
        ("train PHOTOS/img1.png --task median --out x", 1, "too few"),
        ("train --tsk median", 2, "--tsk"),
        ("keygen --out key", 2, "--force"),
        ("protect bsnet-median PHOTOS --key key -k 9999 --out x", 2, "1728 features"),
        ("protect bsnet-median PHOTOS --key page -k 5 --out x", 1, "not a key"),
        ("evaluate bsnet-medain PHOTOS", 2, "did you mean 'bsnet-median'"),
        ("evaluate page PHOTOS", 1, "web page"),
        ("attack bsnet-median PHOTOS --attack xw --out x", 2, "unknown attack"),
        ("attack bsnet-median PHOTOS --direction up --out x", 2, "unknown direction"),
        ("attack bsnet-median PHOTOS --psnr 1e9 --out x", 2, "psnr"),
        ("attack bsnet-median PHOTOS --linf 1000 --out x", 2, "linf"),
        ("audit bsnet-median PHOTOS --set budgets=1e9 --out x", 2, "budgets"),
        ("train PHOTOS --task median --set attack_psnr=1e9 --out x", 2, "attack_psnr"),
        ("study page --out x", 2, "not valid TOML"),
        ("trian", 2, "trian"),
    ],
)
def test_a_mistake_gets_one_line(run, photos, command, status, cause):
    Path("empty").mkdir()
    Path("page").write_text("<html>")
    rdfs.Key.generate().save("key")
    got, out, errors = run(*(word.replace("PHOTOS", str(photos)) for word in command.split()))
    assert (got, out) == (status, "")
    assert cause in errors and errors.count("\n") == 1
    assert not Path("x").exists()


def test_an_unreadable_image_is_named_and_the_rest_go_on(run, photos):
    shutil.copytree(photos, "photos")
    Path("photos/bad.png").write_text("no")
    status, out, errors = run("evaluate", "bsnet-median", "photos")
    assert status == 1 and "bad.png" in errors and "of 20 images" in out


def test_list_names_everything(run):
    names = json.loads(run("list", "--json")[1])
    assert {*names["checkpoints"]} == {*rdfs.checkpoints.files()}
    assert all(name in run("list")[1] for name in ("tracenet", "clahe", "jsma", "limits"))


def test_help_imports_no_torch_and_own_modules_do_not_clash(tmp_path):
    for name in ("models", "attacks"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('clash')")
    program = (
        "import sys, rdfs.cli\n"
        "assert rdfs.cli.main(['train', '--help']) == 0 and 'torch' not in sys.modules\n"
        "rdfs.attacks.create('cw'), rdfs.models.create('bsnet')\n"
        "[getattr(rdfs, name) for name in rdfs.__all__]"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse some of these names")
def test_odd_file_names_stay_text(run, photos):
    names = ["=1+1.png", "@a b.png", "<script>é.png", '-x,"y"\n.png', os.fsdecode(b"\xff.png")]
    Path("=<script>").mkdir()
    for number, name in enumerate(names, 1):
        shutil.copy(photos / f"img{number}.png", Path("=<script>", name))
    lines = run("detect", "median", "=<script>", "--json")[1].splitlines()
    assert {Path(json.loads(line)["path"]).name for line in lines} == {*names}
    assert run("detect", "median", "=<script>")[0] == 0
    assert run("attack", "median", "=<script>", "--out", "attacked")[0] == 0
    assert {path.name for path in Path("attacked").glob("[!.]*")} == {*names, "attack.csv"}
    Path("study.toml").write_text(
        'detectors = "bsnet-median"\nimages."=<script>" = { path = "=<script>", split = [0, 0, 1] }'
    )
    assert run("study", "study.toml", "--out", "out")[0] == 0
    page = Path("out/report.html").read_text("utf-8")
    assert "<script>" not in page and "=&lt;script&gt;" in page
    cells = set()
    for table in Path().rglob("*.csv"):
        with table.open(newline="", encoding="utf-8") as file:
            cells.update(*csv.reader(file))
    assert {"'=1+1.png", "'@a b.png", "<script>é.png", '\'-x,"y"\n.png'} <= cells
    assert not any(cell.startswith(("=", "@")) for cell in cells)


def test_loading_a_detector_does_not_import_torchs_compiler():
    names = "median", "median-hardened", "bsnet-median", "bcnet-median", "spam-median"
    code = f"import rdfs, sys; [*map(rdfs.load, {names})]; sys.exit('sympy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_program_ends_quietly_with_torchs_compiler_loaded(tmp_path):
    code = "import torch._dynamo, rdfs.cli; rdfs.cli.launch()"
    command = [sys.executable, "-c", code, "keygen", "--out", tmp_path / "key"]
    assert (
        "leaked" not in subprocess.run(command, capture_output=True, text=True, check=True).stderr
    )


def test_dependencies_have_lower_bounds_only():
    requirements = [Requirement(each) for each in importlib.metadata.requires("rdfs")]
    assert {bound.operator for each in requirements for bound in each.specifier} == {">="}
