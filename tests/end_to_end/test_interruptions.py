"""Real kills at random moments, a full disk, and two runs on one output."""

import json
import multiprocessing
import os
import random
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from helpers import SMALL_STUDY, full_disk, study_outputs
from PIL import Image

import rdfs
from rdfs.auditing.curves import Curves
from rdfs.cli import main
from rdfs.core.disk.outputs import LEDGER, exclusive_folder, resumable_file
from rdfs.core.disk.tensor_files import read_tensors
from rdfs.evaluation import folders
from rdfs.evaluation.attack_files import attack_files

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")

TRAIN = [
    "--task",
    "median",
    "--model",
    "own_code:network",
    "--patches",
    "640",
    "--set",
    "epoch=160",
]


def _child(arguments, cache):
    os.environ["RDFS_CACHE"] = cache
    torch.set_num_threads(1)
    # A photo at a time, so that a kill falls between two and not after all.
    attack_files._GROUP_PIXELS = 1
    raise SystemExit(main(arguments))


@pytest.fixture(scope="module")
def start():
    """Starts the command in a process of its own, which has the slow imports behind it."""
    context = multiprocessing.get_context("forkserver")
    slow = ["rdfs.study", "torch._dynamo", "sklearn.metrics", "matplotlib.backends.backend_pdf"]
    context.set_forkserver_preload([*slow, "rdfs.cli", "pytest", "skimage.data"])

    def started(arguments, cache):
        process = context.Process(target=_child, args=([*map(str, arguments)], str(cache)))
        process.start()
        return process

    return started


def leftovers(folder):
    return [path for path in folder.rglob(".*") if path.name != LEDGER]


def check_every_file_is_whole(folder):
    for path in folder.rglob("[!.]*.*"):
        if path.suffix in (".safetensors", ".resume"):
            read_tensors(path)
        elif path.suffix == ".json":
            json.loads(path.read_bytes())
        elif path.suffix == ".key":
            rdfs.Key.load(path)
        elif path.suffix == ".png":
            Image.open(path).load()
        else:
            endings = {".pdf": b"%%EOF\n", ".html": b"</html>", ".csv": b"\r\n"}
            ending = (endings | {".tex": b"\\end{table*}\n"})[path.suffix]
            assert path.read_bytes().endswith(ending), path


@pytest.mark.real_machine
def test_a_study_that_is_killed_twenty_times_gives_the_results_of_an_undisturbed_one(
    start, photos, tmp_path
):
    def launch(name):
        arguments = ["study", SMALL_STUDY, "--images", photos, "--out", tmp_path / name]
        return start([*arguments, "--device", "cpu"], tmp_path / f"{name}-cache")

    def progress():
        """Grows with each new file, and with each epoch."""
        for path in (*out.rglob("[!.]*.*"), *tmp_path.glob("killed-cache/*/journal")):
            with suppress(FileNotFoundError):
                seen.add((path, path.suffix == ".resume" and path.stat().st_mtime_ns))
        return len(seen)

    def check_the_finished_run(process):
        process.join()
        assert process.exitcode == 0 and not leftovers(out)
        assert study_outputs(out) == study_outputs(tmp_path / "calm")

    launch("calm").join()
    out, seen, rng, kills = tmp_path / "killed", set(), random.Random(0), 0
    while kills < 20:
        # A clock alone would let most kills fall in the slowest step.
        goal, process = progress() + rng.randint(1, 4), launch("killed")
        while process.is_alive() and progress() < goal:
            time.sleep(0.002)
        process.join(rng.uniform(0, 0.03))
        process.kill()
        process.join()
        check_every_file_is_whole(out)
        if process.exitcode == -signal.SIGKILL:
            kills += 1
        else:
            check_the_finished_run(process)
            shutil.rmtree(out)
            seen.clear()
    check_the_finished_run(launch("killed"))


@pytest.mark.parametrize(
    "command",
    [
        "attack bsnet-median {photos} --manipulate --attack fgsm --linf 1 --out {out}",
        "detect bsnet-median {photos} --heatmap {out}",
    ],
)
@pytest.mark.real_machine
def test_a_killed_run_on_a_folder_is_continued_by_the_same_command(
    start, photos, tmp_path, command
):
    few = tmp_path / "few"
    shutil.copytree(photos, few, ignore=shutil.ignore_patterns("img??.png"))

    def launch():
        arguments = [word.format(photos=few, out=tmp_path / "out") for word in command.split()]
        return start(arguments, tmp_path / "cache")

    def files():
        return {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}

    launch().join()
    expected = files()
    shutil.rmtree(tmp_path / "out")
    process = launch()
    while process.is_alive() and not any((tmp_path / "out").glob("*.png")):
        time.sleep(0.002)
    process.kill()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    check_every_file_is_whole(tmp_path / "out")
    (process := launch()).join()
    assert process.exitcode == 0 and files() == expected


def interrupt_call(monkeypatch, owner, name, number):
    """Returns the list of calls, which goes on growing after the interruption."""
    function, calls = getattr(owner, name), []

    def counted(*arguments, **options):
        calls.append(arguments)
        if len(calls) == number:
            raise KeyboardInterrupt
        return function(*arguments, **options)

    monkeypatch.setattr(owner, name, counted)
    return calls


def test_finished_maps_are_kept_and_only_the_same_job_may_replace_them(run, photos, monkeypatch):
    shutil.copytree(photos, "photos")
    calls = interrupt_call(monkeypatch, folders.PngOutputs, "write", 6)
    command = ("photos", "--heatmap", "photos/maps")
    assert run("detect", "bsnet-median", *command)[0] == 130
    status, _, errors = run("detect", "median", *command)
    assert status == 2 and "--force" in errors
    status, out, _ = run("detect", "bsnet-median", *command)
    assert status == 0 and len(out.splitlines()) == 20 and len(calls) == 21
    assert run("detect", "bsnet-median", *command)[0] == 2


def test_an_audit_goes_on_with_the_attacks_that_it_lacks(detector, data, tmp_path, monkeypatch):
    settings = {"quick": True, "patches": 4, "framed": 0, "steps": 2, "probed": 0, "budgets": 55}
    settings["sources"] = [detector]
    calls = interrupt_call(monkeypatch, Curves, "_attack", 3)
    with pytest.raises(KeyboardInterrupt):
        rdfs.audit(detector, data, out=tmp_path, **settings)
    resumed = rdfs.audit(detector, data, out=tmp_path, **settings)
    assert len(calls) == 4 + 1 and not leftovers(tmp_path)
    assert resumed == rdfs.audit(detector, data, **settings)


def test_a_study_on_a_full_disk_stops_cleanly_and_continues(run, photos):
    command = (
        "study",
        SMALL_STUDY,
        "--images",
        photos,
        "--set",
        "attacks=[]",
        "--set",
        "k=[]",
        "--out",
    )
    assert run(*command, "calm")[0] == 0
    # The first stops at a state to resume from, and the second at the report.
    for largest, file in [(50_000, "resume"), (10_000, "")]:
        with full_disk(largest):
            status, _, errors = run(*command, "out")
        assert status == 1 and f"{file}: File too large" in errors.splitlines()[-1]
        check_every_file_is_whole(Path("out"))
        assert run(*command, "out")[0] == 0 and not leftovers(Path("out"))
        assert study_outputs(Path("out")) == study_outputs(Path("calm"))


def test_training_is_not_lost_when_its_result_cannot_be_saved(run, photos, monkeypatch):
    interrupt_call(monkeypatch, rdfs.Detector, "save", 1)
    assert run("train", photos, *TRAIN, "--out", "a")[0] == 130
    status, _, errors = run("train", photos, *TRAIN, "--out", "a")
    assert status == 0 and "resuming after epoch 4" in errors and [*Path().iterdir()] == [Path("a")]


def test_a_failed_write_keeps_the_old_file(detector, tmp_path):
    (tmp_path / "a").write_text("old")
    with full_disk(1000), pytest.raises(rdfs.InputError, match="cannot write"):
        detector.save(tmp_path / "a", force=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    "command",
    [
        f"study {SMALL_STUDY} --images PHOTOS --out out",
        "attack median PHOTOS --out out",
        "audit median PHOTOS --out out",
        "detect median PHOTOS --heatmap out",
        "theory --out out",
        f"train PHOTOS {' '.join(TRAIN)} --out file",
    ],
    ids=lambda command: command.split()[0],
)
def test_a_second_run_on_one_output_is_refused(run, photos, command):
    with exclusive_folder(Path("out")), resumable_file(Path("file")):
        status, _, errors = run(*(word.replace("PHOTOS", str(photos)) for word in command.split()))
        assert status == 1 and "another run is writing" in errors
    assert [path.name for path in Path().rglob("*")] == ["out"]
