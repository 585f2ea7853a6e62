"""A new kind of detector needs one file, and no change to the package."""

import runpy

import own_code
import pytest
from helpers import KEY, QUICK_HEADS

import rdfs
from rdfs.report.rows import where


@pytest.fixture
def registered():
    runpy.run_module("outside_kind")
    yield
    del rdfs.models.KINDS["least-squares"]


def test_a_kind_from_outside_is_trained_saved_attacked_protected_and_audited(
    registered, data, detector, run
):
    rdfs.train("least-squares", data, out="a")
    loaded, patches = rdfs.load("./a"), data.test.of_class(1, 4)
    assert rdfs.evaluate(loaded, data).auc > 0.85
    assert rdfs.attacks.create("pgd")(loaded, patches.images, 1).success_rate == 1
    assert rdfs.evaluate(rdfs.protect(loaded, data, key=KEY, k=4, **QUICK_HEADS), data).auc > 0.8
    small = {
        "patches": 12,
        "false_alarms": 0.3,
        "framed": 0,
        "steps": 8,
        "probed": 0,
        "budgets": 35,
    }
    curves = rdfs.audit(loaded, data, quick=True, sources=[detector], **small)["curves"]
    clean, attacked = (row["right"]["value"] for row in where(curves, attacker="white-box"))
    assert attacked < clean
    assert "Least squares on six" in run("list")[1]


def test_a_name_is_registered_once_and_a_file_needs_its_kind(registered, tmp_path):
    with pytest.raises(rdfs.UsageError, match="already"):
        runpy.run_module("outside_kind")
    rdfs.models.create("least-squares").save(tmp_path / "a")
    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(rdfs.InputError, match="unknown model"),
    ):
        patch.delitem(rdfs.models.KINDS, "least-squares")
        rdfs.load(tmp_path / "a")


def test_only_a_feature_detector_has_features(detector, data):
    plain, joined = (
        rdfs.wrap(own_code.unsplit()),
        rdfs.defend(detector, data, "ensemble", others=[detector]),
    )
    assert isinstance(detector, rdfs.FeatureDetector)
    for other in (plain, joined):
        assert isinstance(other, rdfs.Detector)
        assert not hasattr(other, "features")
