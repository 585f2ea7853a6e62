"""The docs' examples, the example scripts and the study files all run."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import synthetic_faces
import torch
from helpers import QUICK_HEADS, TESTS, noise, save
from own_networks import class_folders
from PIL import Image
from torchvision.models import resnet18

import rdfs
from rdfs.study.plan import make_plan
from rdfs.study.settings import image_sets, read_study

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TINY_AUDIT = {"patches": 2, "framed": 0, "budgets": 50, "steps": 2, "keys": 2, "networks": 1}
TINY_AUDIT |= {"probed": 0, "longer": 0, "photos": 1}


def blocks(page, language):
    return "\n".join(re.findall(f"```{language}\n(.*?)```", page.read_text("utf-8"), re.S))


def commands(page):
    """The page's rdfs commands, on the photos at hand and without their launcher."""
    text = blocks(page, "sh").replace("\\\n", "").replace("scripts/", f"{ROOT}/scripts/")
    at_hand = {"UCID": "photos", "CAMERA": "holiday", "KEY": "secret.key", "DETECTOR": "median"}
    for name, value in at_hand.items():
        text = text.replace(name, value)
    lines = re.findall(r"^(?:torchrun .* -m )?rdfs (.*)", text, re.M)
    return [shlex.split(line, comments=True) for line in lines]


def pages_with(examples):
    return pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)


def planned(file, images, changes=()):
    study, base = read_study(file, dict(changes))
    return make_plan(study, image_sets(study, base, images), base)


@pytest.fixture
def small_workplace(photos, tmp_path, monkeypatch):
    """A folder of photos, and training and attacks cut short."""
    (tmp_path / "photos").mkdir()
    for number in range(1, 7):
        shutil.copy(photos / f"img{number}.png", tmp_path / "photos")
    shutil.copy(photos / "img7.png", tmp_path / "photo.png")
    monkeypatch.chdir(tmp_path)
    train, protect, transfer = rdfs.train, rdfs.protect, rdfs.transfer

    def quickly_protected(detector, *others, **options):
        options["k"] = options["k"] or 30
        return protect(
            detector, *others, **options | (QUICK_HEADS if detector.kind.trains_by_gradient else {})
        )

    monkeypatch.setattr(rdfs, "train", lambda *a, **k: train(*a, **k | {"patches": 320}))
    monkeypatch.setattr(rdfs, "protect", quickly_protected)
    monkeypatch.setattr(rdfs, "transfer", lambda *a, **k: transfer(*a, **k | {"patches": 2}))


@pages_with(lambda page: blocks(page, "python"))
def test_python_examples_run_and_print_what_they_ask_for(
    page, small_workplace, capsys, monkeypatch
):
    if "weights.pth" in blocks(page, "python"):
        class_folders(Path("images"), count=4)
        torch.save(resnet18(num_classes=2).state_dict(), "weights.pth")
        audit, less = rdfs.audit, TINY_AUDIT | {"patches": 1, "steps": 1}
        monkeypatch.setattr(rdfs, "audit", lambda *a, **k: audit(*a, **k | less, sources=a[:1]))
    Path("example.py").write_text(blocks(page, "python"), "utf-8")
    runpy.run_path("example.py")
    printed = capsys.readouterr().out
    assert printed.count("\n") >= blocks(page, "python").count("print(") > 0
    assert "None" not in printed


@pages_with(commands)
def test_shell_examples_run(page, small_workplace, photos, run, monkeypatch):
    """Studies are only planned, as each takes many minutes."""
    audit, theory, text = rdfs.audit, rdfs.theory.run_theory, blocks(page, "sh")

    def study(file, *, images, changes, **_):
        assert planned(file, images, changes).specs
        return {"findings": {}, "data": []}

    monkeypatch.setattr(rdfs, "run_study", study)
    monkeypatch.setattr("rdfs.auditing.surrogates._SUBSTITUTE_PATCHES", 64)
    monkeypatch.setattr(rdfs, "audit", lambda *a, **k: audit(*a, **k | TINY_AUDIT))
    monkeypatch.setattr(rdfs.theory, "run_theory", lambda *a, **k: theory(*a, **k | {"repeats": 1}))
    Path("study.toml").write_text(blocks(ROOT / "docs" / "studies.md", "toml"))
    for name in ("photo.jpg", "filtered.png", "suspect.png"):
        Image.open("photo.png").crop((0, 0, 128, 128)).save(name)
    folders = ("holiday", "other-photos", "RAISE", "VISION", "Columbia/Au-T", "Columbia/Sp-T")
    for number, folder in enumerate(folders):
        for each in range(6):
            save(Path(folder, f"{each}.png"), noise(10 * number + each, (128, 128)) // (1 + number))
    if "synthetic_faces" in text:
        synthetic_faces.make(Path("synthetic"), 12)
        shutil.copy("synthetic/DSO-1/splicing-01.png", "synthetic/DSO-1/splicing-100.png")
    if "keygen" not in text:
        rdfs.Key.generate().save("secret.key")
    for command in commands(page):
        status, out, errors = run(*command)
        assert status == 0 and out, (command, errors)


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ("train.py photos out", "protected: balanced accuracy"),
        (
            "evaluate_transfer.py photos tracenet-median bsnet-median --patches 2",
            "margin 20: source fooled 100.0%",
        ),
    ],
)
def test_example_scripts_run(command, printed, small_workplace, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", command.split())
    runpy.run_path(str(ROOT / "scripts" / sys.argv[0]))
    assert printed in capsys.readouterr().out


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("scripts/studies/*.toml")), ids=lambda path: path.name
)
def test_study_files_are_valid(path, photos, monkeypatch):
    if "timm:" in path.read_text("utf-8"):  # Planning would download the weights.
        create = pytest.importorskip("timm").create_model
        monkeypatch.setattr(
            "timm.create_model", lambda *a, **k: create(*a, **k | {"pretrained": False})
        )
    plan = planned(path, dict.fromkeys(read_study(path, {})[0].images, photos) or photos)
    assert plan.specs and plan.trials


def test_the_demo_runs_the_whole_job(run, monkeypatch):
    """Its own photos, detectors and attacks, with every count cut."""
    less = {"attacked_patches": 3, "margins": [0], "k": [30], "keys": 2}
    less["models"] = [{"name": "tracenet", "label": "trained-here", "patches": 320}]
    less["heads"] = {"cached_patches": 100, "patches": 1280, "hidden": [8]}
    monkeypatch.setattr(
        "rdfs.study.demo.run_study", lambda *a, **k: rdfs.run_study(*a, **k | {"changes": less})
    )
    status, out, _ = run("demo", "--out", "demo")
    assert status == 0 and all(name in out for name in ("bsnet", "bcnet", "vgg", "trained-here"))
    assert "RDFS at 5% false alarms" in Path("demo/report.html").read_text("utf-8")
