"""The docs' Python examples, the example scripts and the study files all run."""

import re
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from conftest import QUICK_HEADS

import rdfs
from rdfs.study.plan import make_plan
from rdfs.study.settings import image_sets, read_study

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if "```python" in page.read_text("utf-8")
]


@pytest.fixture
def small_workplace(photos, tmp_path, monkeypatch):
    """A folder of photos, and training cut short."""
    (tmp_path / "photos").mkdir()
    for number in range(1, 7):
        shutil.copy(photos / f"img{number}.png", tmp_path / "photos")
    shutil.copy(photos / "img7.png", tmp_path / "photo.png")
    monkeypatch.chdir(tmp_path)
    train, protect = rdfs.train, rdfs.protect
    monkeypatch.setattr(rdfs, "train", lambda *a, **k: train(*a, **k | {"patches": 960}))
    monkeypatch.setattr(rdfs, "protect", lambda *a, **k: protect(*a, **k | QUICK_HEADS))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_examples_run(page, small_workplace):
    Path("example.py").write_text(
        "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S)), "utf-8"
    )
    assert "rdfs" in runpy.run_path("example.py")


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


@pytest.mark.parametrize("path", sorted(ROOT.glob("scripts/*.toml")), ids=lambda path: path.name)
def test_study_files_are_valid(path, photos):
    study, base = read_study(path, {})
    plan = make_plan(
        study, image_sets(study, base, dict.fromkeys(study.images, photos) or photos), base
    )
    assert plan.entrants and plan.trials


def test_the_demo_runs_the_whole_job(run):
    status, out, _ = run("demo", "--out", "demo")
    assert status == 0 and all(name in out for name in ("bsnet", "bcnet", "vgg", "trained-here"))
    assert "RDFS, at 5% false alarms" in Path("demo/report.html").read_text("utf-8")
