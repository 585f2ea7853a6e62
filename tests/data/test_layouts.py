"""Public image sets, whose names give the class or the scene."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from helpers import SHARED, needs_shared, noise, save
from scipy import ndimage

import rdfs
from rdfs.data.pool import sample_twins


def test_columbias_own_folders_are_read_and_each_is_split(run):
    for number in range(40):
        kind = ("Au-S", "Au-TS-H", "Sp-S", "Sp-TS-H")[number % 4]
        image = noise(number) if kind.startswith("Sp") else ndimage.median_filter(noise(number), 7)
        save(Path("set", kind, f"{number}.bmp"), image)
    data = rdfs.PatchDataset("set", patch_size="whole", split=(6, 2, 2))
    assert [("Sp-" in name) for name in data.test.names] == data.test.labels.tolist()
    assert len({Path(name).parent for name in data.test.names}) == 4 and len(data.test) == 8
    status, out, _ = run("train", "set", "--model", "fractional-svm", "--out", "f", "--json")
    assert status == 0 and json.loads(out)["trained"]["accuracy"]["value"] == 1
    assert json.loads(run("evaluate", "./f", "set", "--json")[1])["seen_images"] > 30
    save(Path("set", "other", "a.bmp"), noise(99))
    with pytest.raises(rdfs.UsageError, match="--task"):
        rdfs.PatchDataset("set")


@pytest.mark.parametrize("folders", [{"images": "."}, {"pristine": "Au", "manipulated": "Tp"}])
@pytest.mark.parametrize("forged", ["Sp_D_NNN_A_ani{:04}", "Tp_S_CRN_M_N_ani{:05}"])
def test_a_casia_forgery_stays_with_the_photo_that_it_was_made_in(
    folders, forged, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    hosts, digits = {}, 4 if forged.startswith("Sp") else 5
    for number in range(20):
        hosts[f"Au/Au_ani_{number:0{digits}}.png"] = number
        # Cut by itself, this folder would end on other photos than the authentic one.
        for each in range(3 * (number < 10)):
            hosts[f"Tp/{forged.format(number)}_cha{each:0{digits}}_{number}{each}.png"] = number
    for seed, name in enumerate(hosts):
        save(Path(name), noise(seed, (64, 64)))
    hosts = {Path(name).name: host for name, host in hosts.items()}
    data = rdfs.PatchDataset(**folders, patch_size="whole", split=(6, 2, 2))
    parts = [
        {hosts[Path(name).name] for name in part.names}
        for part in (data.train_images, data.validation, data.test)
    ]
    assert [len(part) for part in parts] == [12, 4, 4] and len(set.union(*parts)) == 20
    accuracy = rdfs.evaluate(rdfs.load("spam-median"), data).accuracy
    assert (accuracy.count, accuracy.images) == (10, 4)


@needs_shared
def test_casias_format_cue_is_refused_and_the_columbia_sample_is_read():
    with pytest.raises(rdfs.InputError, match="learn the format"):
        rdfs.PatchDataset(SHARED / "casia1")
    data = rdfs.PatchDataset(SHARED / "columbia-sample", patch_size=128, split=(0, 0, 1))
    assert len(data.test) == 42 and 0 < data.test.labels.sum() < 42


@needs_shared
def test_the_format_cue_in_casia_is_caught():
    with pytest.raises(rdfs.InputError, match="learn the format"):
        rdfs.PatchDataset(
            pristine=SHARED / "casia1/authentic", manipulated=SHARED / "casia1/spliced"
        )


def test_visions_copies_from_social_networks_stay_with_their_photo(tmp_path):
    for seed, (kind, number) in enumerate(product(("nat", "natFBH", "natWA"), range(1, 6))):
        save(tmp_path / "D01" / kind / f"D01_I_{kind}_{number:04}.jpg", noise(seed, (64, 64)))
    data = rdfs.PatchDataset(tmp_path, "median", split=(3, 1, 1))
    assert {name[-8:] for name in data.validation.names} == {"0004.jpg"}
    assert {name[-8:] for name in data.test.names} == {"0005.jpg"}
    assert (len(data.hashes["test"]), data.test.photo_count()) == (3, 1)
    # Cross-validation makes its folds of these numbers.
    crops = sample_twins(data.train, 200, np.random.default_rng(0))
    assert len(data.train.cut(crops).scenes.unique()) == 3
