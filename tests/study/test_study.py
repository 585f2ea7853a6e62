import csv
import json
import logging
import re
import shutil

import numpy as np
import own_code
import pytest

import rdfs

STUDY = """
title = "<script>alert(1)</script>"
tasks = "median"
detectors = [{ name = "bsnet-median", label = "=1+1 $x^$" }]
models = [{ name = "tracenet", patches = 640 }]
attacks = [
    { name = "ifgsm", label = "ifgsm", largest_step = 0.003 },
    { name = "jsma", steps = 3, largest_theta = 0.004 },
]
margins = [0]
attacked_patches = 12
k = [4, 30]
keys = 3
false_alarms = 0.25
heads = { cached_patches = 200, patches = 2560, hidden = [8] }

[images.mine]
split = [10, 4, 6]
"""


@pytest.fixture(scope="module")
def finished(photos, tmp_path_factory):
    """A study file as a Windows editor saves it, and its output."""
    folder = tmp_path_factory.mktemp("study")
    (folder / "study.toml").write_text(STUDY, encoding="utf-8-sig", newline="\r\n")
    return folder, rdfs.run_study(folder / "study.toml", images=photos, out=folder / "out")


def rows(folder, name):
    with (folder / "out" / "tables" / f"{name}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_the_report_is_self_contained_and_user_text_stays_text(finished):
    folder, results = finished
    page = (folder / "out" / "report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;" in page and "Threat model" in page
    assert "Each of 3 keys" in page
    sources = re.findall(r'(?:src|href)="([^#].{9})', page)
    assert len(sources) >= 10 and {*sources} == {"data:image"}
    assert rows(folder, "clean")[0]["detector"] == "'=1+1 $x^$"
    assert json.loads((folder / "out" / "results.json").read_text()) == results
    figures = [name for name in results["files"] if name.endswith(".pdf")]
    assert len(figures) == 10 and sum(name.endswith("-1col.pdf") for name in figures) == 5
    assert all((folder / "out" / name).read_bytes().startswith(b"%PDF") for name in figures)


def test_transfer_rates_can_be_recounted_from_the_samples(finished):
    folder, _ = finished
    samples, keys = rows(folder, "attack_scores"), ("source", "attack", "target")
    assert any(row["success"] == "False" for row in samples)
    for cell in rows(folder, "transfer"):
        fooled = [
            float(row["target_score_after"]) <= 0
            for row in samples
            if all(row[key] == cell[key] for key in keys)
            and row["source_wrong_before"] == "False"
            and float(row["target_score_before"]) > 0
        ]
        assert int(cell["fooled_count"]) == len(fooled)
        assert not fooled or float(cell["fooled"]) == pytest.approx(np.mean(fooled))


def test_gain_is_measured_against_a_head_on_all_features(finished):
    table = [
        row
        for row in finished[1]["rdfs_attacked"]
        if (row["detector"], row["attack"], row["threshold"]) == ("=1+1 $x^$", "ifgsm", "equal")
    ]
    assert [(row["head"], row["k"]) for row in table] == [
        ("control", 1728),
        ("rdfs", 30),
        ("rdfs", 4),
        ("unprotected", None),
    ]
    for row in table[1:3]:
        assert row["gain"]["value"] == pytest.approx(
            row["accuracy"]["value"] - table[0]["accuracy"]["value"]
        )
        assert row["accuracy"]["keys"] == 3


def test_the_equal_threshold_comes_from_the_validation_images(finished, detector, data):
    pristine = rdfs.score(detector, data.validation.images[data.validation.labels == 0])
    threshold = pristine.sort().values[-10]
    expected = (
        (rdfs.score(detector, data.test.images[data.test.labels == 0]) > threshold).float().mean()
    )
    row = next(
        r
        for r in finished[1]["rdfs_clean"]
        if (r["head"], r["threshold"]) == ("unprotected", "equal")
    )
    assert row["false_alarms"]["value"] == pytest.approx(expected.item())


def test_detectors_are_saved_and_the_key_stays_in_its_folder(finished):
    out = finished[0] / "out"
    assert rdfs.load(out / "detectors" / "tracenet-median_5.safetensors").info.task == "median:5"
    key = rdfs.Key.load(out / "secret" / "rdfs.key")
    protected = rdfs.load(out / "secret" / "tracenet-median_5-k30.safetensors")
    assert protected.head.layers.indices[0].tolist() == key.select(30, 512)
    assert (
        key.secret.hex()
        not in (out / "results.json").read_text() + (out / "report.html").read_text()
    )


def test_a_rerun_redoes_only_what_changed(finished, photos, tmp_path, caplog):
    folder, results = finished
    out = shutil.copytree(folder / "out", tmp_path / "out")
    caplog.set_level(logging.INFO, "rdfs")
    assert rdfs.run_study(folder / "study.toml", images=photos, out=out) == results
    assert caplog.messages == []
    changes = {
        "attacks": [{"name": "ifgsm", "largest_step": 0.003}],
        "margins": [0, 2],
        "k": [4, 5],
    }
    rdfs.run_study(folder / "study.toml", images=photos, out=out, changes=changes)
    steps = [record.message for record in caplog.records if record.levelno == logging.INFO]
    assert len(steps) == 6
    assert all("margin 2" in line or "on 5 features" in line for line in steps)


def test_own_networks_attacks_and_tasks_join_across_image_sets(photos, tmp_path):
    study = {
        "images": {
            "a": {"path": photos, "split": [2, 1, 3]},
            "b": {"path": photos, "split": [3, 1, 2]},
        },
        "tasks": [own_code.posterise],
        "models": [{"name": own_code.network(), "label": "mine", "patches": 320}],
        "attacks": [own_code.Speckle(), {"name": "foolbox:DDNAttack", "steps": 5}],
        "ensembles": [["mine@a", "mine@b"]],
        "margins": [0, 1, 2],
        "direction": "frame",
        "attacked_patches": 4,
    }
    results = rdfs.run_study(study, out=tmp_path)
    assert len(results["transfer"]) == 3 * 2 * 2 * 3
    assert [row["seen_in_training"] for row in results["data"]] == [3, 0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"margin": [1]}, "did you mean 'margins'"),
        ({"models": ["bsnt"]}, "did you mean 'bsnet'"),
        ({"models": [{"name": "vgg", "patchs": 1}]}, "did you mean 'patches'"),
        ({"models": ["vgg", "vgg"]}, "twice"),
        ({"attacks": ["c&w"]}, "did you mean 'cw'"),
        ({"tasks": ["meadian"]}, "did you mean 'median'"),
        ({"k": [1729]}, "1728 features"),
        ({"keys": 0}, "keys"),
        ({"heads": {"hiden": [1]}}, "did you mean 'hidden'"),
        ({"detectors": ["bsnet-median"], "tasks": ["clahe"]}, "detects median:5"),
        ({"images": "absent"}, "does not exist"),
    ],
)
def test_mistakes_are_named_before_any_work(change, cause, photos, tmp_path):
    with pytest.raises(rdfs.RdfsError, match=cause):
        rdfs.run_study({"images": photos, "models": ["bsnet"]} | change, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_folder_with_other_results_is_not_overwritten(photos, tmp_path):
    (tmp_path / "results.json").write_text("mine")
    with pytest.raises(rdfs.UsageError, match="would replace"):
        rdfs.run_study({"images": photos, "models": ["bsnet"]}, out=tmp_path)
