"""Two CPU processes under torchrun, beside one alone."""

import json
import os
import subprocess
import sys

import pytest
import torch
from helpers import TESTS, study_outputs

import rdfs
from rdfs.core.disk.tensor_files import read_tensors

pytestmark = pytest.mark.real_machine

SCRIPT = TESTS / "on_each_rank.py"
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
TORCHRUN += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "--tee=2", "--log-dir=logs"]


@pytest.fixture(scope="module")
def launches(photos, tmp_path_factory):
    """The folder and the finished process of each launch."""
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = []
    for launcher in ([], TORCHRUN):
        folder = tmp_path_factory.mktemp("ranks")
        process = subprocess.run(
            [sys.executable, *launcher, SCRIPT, photos],
            cwd=folder,
            env=os.environ | loopback | {"OMP_NUM_THREADS": "1"},
            capture_output=True,
            text=True,
            timeout=200,
        )
        assert process.returncode == 0, process.stderr
        done.append((folder, process))
    return done


def test_a_shared_study_equals_that_of_one_process(launches):
    (alone, _), (shared, _) = launches
    assert study_outputs(alone / "study") == study_outputs(shared / "study")


def test_both_ranks_work_and_no_step_is_done_twice(launches):
    (_, alone), (folder, _) = launches

    def steps(text):
        starts = ("training hardnet", "training mine", "attacking", "fitting", "scoring")
        return sorted(line for line in text.splitlines() if line.startswith(starts))

    first, second = (steps(log.read_text()) for log in folder.glob("logs/**/stderr.log"))
    assert first and second and sorted(first + second) == steps(alone.stderr)


def test_only_the_leader_prints_and_saves(launches):
    folder, process = launches[1]
    study, training = map(json.loads, process.stdout.splitlines())
    assert study["format"] == 1 and training["out"] == "made"
    assert rdfs.load(folder / "made", model="own_code:network").info.task == "median:5"
    assert not [*folder.glob("made.*"), *folder.glob(".*")]


def test_ranks_share_each_batch_and_reach_the_weights_of_one_process(launches):
    (alone, _), (shared, _) = launches
    expected, whole = read_tensors(alone / "plain-0")
    (weights, first), (_, second) = (read_tensors(shared / f"plain-{rank}") for rank in (0, 1))
    assert all(torch.allclose(weights[name], expected[name], atol=1e-3) for name in expected)
    assert [each["patches"] for each in (whole, first, second)] == [120, 80, 40]


@pytest.mark.parametrize("name", ["plain", "normalised"])
def test_all_ranks_get_the_same_detector(launches, name):
    first, second = (read_tensors(launches[1][0] / f"{name}-{rank}")[0] for rank in (0, 1))
    assert all(torch.equal(first[key], second[key]) for key in first)
