"""Files of every released format still open. Never regenerate the samples; add new ones."""

import json
import shutil

import own_code
import pytest
import skimage.data
import torch
from helpers import SMALL_STUDY, STORED

import rdfs
from rdfs.models.composite import Composite

GRAVEL = torch.from_numpy(skimage.data.gravel()[:64].reshape(64, 8, 64).swapaxes(0, 1).copy())[
    :, None
]


def test_format_1_of_detectors_and_keys():
    detector = rdfs.load(STORED / "protected-1.safetensors")
    x = (torch.arange(2 * 4096).view(2, 1, 64, 64) ** 2 % 251) / 255
    x[1] *= 0.02
    assert detector(x)[:, 1].tolist() == pytest.approx([-3.4487, -2.4785], abs=1e-3)
    assert (detector.info.task, len(detector.info.seen_images)) == ("median:5", 2)
    selected = rdfs.Key.load(STORED / "key-1.txt").select(8, 16)
    assert detector.head.layers.indices[0].tolist() == selected


@pytest.mark.parametrize("version", [1, 2])
def test_classical_detectors_and_composites(version, tmp_path):
    rdfs.load(STORED / f"composite-{version}.safetensors").save(tmp_path / "again")
    switching = rdfs.load(tmp_path / "again")
    scores = [rdfs.score(member, GRAVEL[:1]).item() for member in switching.members]
    assert scores == pytest.approx([-0.118, -12.865, -0.205, -0.386, -0.356], abs=0.01)
    assert switching.choices(GRAVEL / 255).tolist() == [3, 3, 4, 1, 4, 4, 4, 1]


def test_format_1_of_an_own_network_that_holds_nested_composites():
    inner = Composite([own_code.network(), own_code.network()], "any")
    code = torch.nn.Sequential(Composite([inner, own_code.network()], "mean"))
    loaded = rdfs.load(STORED / "own-1.safetensors", model=code)
    assert rdfs.score(loaded, GRAVEL[:2]).tolist() == pytest.approx([-0.7513, -0.7318], abs=2e-4)


def test_the_detectors_for_experiments_score_as_they_did_in_format_1():
    for name, scores in json.loads((STORED / "checkpoint-scores.json").read_bytes()).items():
        if "-" not in name or "hardened" in name:  # These have newer weights.
            continue
        assert rdfs.score(rdfs.load(name), GRAVEL[:2]).tolist() == pytest.approx(scores, abs=0.01)


def fields(value, path=()):
    """Every key at any depth, with the type of its value."""
    if isinstance(value, dict):
        return {each for key in value for each in fields(value[key], (*path, key))}
    if isinstance(value, list):
        return {each for row in value for each in fields(row, path)}
    return set() if value is None else {(path, float if type(value) is int else type(value))}


def test_format_1_of_a_studys_results_is_still_what_is_written(photos, tmp_path):
    stored = json.loads((STORED / "study-1.json").read_bytes())
    study = SMALL_STUDY
    results = rdfs.run_study(study, images=photos, out=tmp_path)
    assert results["format"] == stored["format"] == 1 and fields(stored) <= fields(results)


def test_a_study_reads_the_stored_results_in_its_folder(photos, tmp_path):
    for folder in ("steps", "tables"):
        (tmp_path / folder).mkdir()
    shutil.copy(STORED / "study-1.json", tmp_path / "results.json")
    outdated, mine = (tmp_path / "tables" / f"{name}.csv" for name in ("transfer", "mine"))
    outdated.touch(), mine.touch()
    rdfs.run_study({"detectors": "bsnet-median"}, images=photos, out=tmp_path)
    assert mine.exists() and not outdated.exists()


def test_format_1_of_an_audits_results_is_still_what_is_written(detector, data):
    stored = json.loads((STORED / "audit-1.json").read_bytes())
    small = {"patches": 2, "framed": 0, "steps": 1, "budgets": 50, "probed": 0}
    results = rdfs.audit(detector, data, quick=True, sources=[detector], **small)
    assert results["format"] == stored["format"] == 1 and fields(stored) <= fields(results)
