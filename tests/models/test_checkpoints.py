import pytest
from helpers import SHARED, needs_shared

import rdfs

FILES = rdfs.checkpoints.files()


@pytest.mark.parametrize("name", FILES)
def test_every_checkpoint_loads_and_has_a_card(name):
    info, card = rdfs.load(name).info, rdfs.checkpoints.cards()[name]
    assert info.protection is None and info.seen_images
    assert card["task"] == info.task and card["accuracy"]["low"] > 0.6
    assert f"| `{name}` |" in (rdfs.checkpoints.FOLDER / "README.md").read_text("utf-8")


def test_they_fit_in_the_wheel():
    assert 0 < sum(path.stat().st_size for path in FILES.values()) < 42e6


@needs_shared
def test_a_cards_accuracy_is_what_the_shipped_weights_score():
    data = rdfs.PatchDataset(SHARED / "ucid", "median", test_only=True)
    measured = rdfs.evaluate(rdfs.load("bsnet-median"), data).accuracy.value
    assert measured == pytest.approx(
        rdfs.checkpoints.cards()["bsnet-median"]["accuracy"]["value"], abs=1e-3
    )
