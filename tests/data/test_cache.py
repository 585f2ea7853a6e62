import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import full_disk, noise, save

import rdfs
from rdfs.data import cropping
from rdfs.data.cache import entry
from rdfs.data.pool import sample_twins


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RDFS_CACHE", str(tmp_path / "cache"))
    for number in range(8):
        save(tmp_path / "photos" / f"{number}.bmp", noise(number, (300, 300)))
    return tmp_path / "photos"


@pytest.fixture
def decoded(monkeypatch):
    names = []

    def read(path, **options):
        names.append(path.name)
        return rdfs.read_image(path, **options)

    monkeypatch.setattr(cropping, "read_image", read)
    return names


def contents(folder, task="awgn", **options):
    """All that a user of the data set can see."""
    data = rdfs.PatchDataset(folder, task, **{"pool_megabytes": 1} | options)
    tensors = data.train.cut(sample_twins(data.train, 200, np.random.default_rng(0)))
    tensors += (data.validation.images, data.test.images, data.test.corners, data.test.labels)
    seen = (data.hashes, data.skipped.reasons, data.fitting_fingerprint, len(data.train))
    return [each.numpy().tobytes() for each in tensors], seen


def uncached(folder, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RDFS_CACHE_GB", "0")
        return contents(folder, **options)


def stored(folder, name="pixels"):
    return list((folder.parent / "cache").glob(f"photos-*/{name}"))


def test_a_second_start_decodes_nothing_and_gives_the_same_data(folder, decoded):
    save(folder / "0-flat.png", np.zeros((99, 99), np.uint8))
    shutil.copy(folder / "0.bmp", folder / "9-copy.bmp")
    expected = uncached(folder)
    assert not stored(folder) and len(expected[1][1]) == 2
    assert contents(folder) == expected and len(decoded) == 20
    assert contents(folder) == expected and len(decoded) == 20
    assert all(path.parent.stat().st_mode & 0o077 == 0 for path in stored(folder))


@pytest.mark.parametrize("name", ["1.bmp", "7.bmp"])
def test_a_file_that_changes_under_the_same_size_and_date_is_read_again(folder, decoded, name):
    before, status = contents(folder), (folder / name).stat()
    save(folder / name, noise(99, (300, 300)))
    os.utime(folder / name, ns=(status.st_atime_ns, status.st_mtime_ns))
    decoded.clear()
    after = contents(folder)
    assert decoded == [name] and before != after == uncached(folder)


@pytest.mark.parametrize(
    "change",
    [
        {"task": "awgn:2"},
        {"seed": 1},
        {"then": "jpeg"},
        {"first": "blur"},
        {"draws": 2},
        {"patch_size": 128},
        {"held_out_patches": 6},
        {"pool_megabytes": 2},
        {"split": (4, 2, 2)},
    ],
)
def test_other_settings_get_their_own_data(folder, change):
    assert contents(folder) != contents(folder, **change) == uncached(folder, **change)


def test_an_own_function_is_never_cached(folder):
    first, second = (contents(folder, lambda image, n=n: image // n) for n in (2, 3))
    assert first != second


def test_whole_images_are_the_same_whether_kept_or_made_again(folder, decoded):
    kept, remade = (
        rdfs.PatchDataset(folder, "awgn", patch_size="whole", pool_megabytes=n).train_images.images
        for n in (10, 1)
    )
    decoded.clear()
    images = list(kept)
    assert not decoded and all(map(torch.equal, images, remade)) and len(decoded) == 12
    save(folder / "0.bmp", noise(99))
    with pytest.raises(rdfs.InputError, match=r"0\.bmp has changed"):
        list(remade)


def test_an_interrupted_reading_goes_on_where_it_stopped(folder, decoded, monkeypatch):
    monkeypatch.setattr(entry, "_FILES_BETWEEN_SYNCS", 2)
    read = cropping.read_image

    def interrupted(path, **options):
        if path.name == "5.bmp":
            raise KeyboardInterrupt
        return read(path)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(cropping, "read_image", interrupted)
        contents(folder)
    decoded.clear()
    resumed = contents(folder)
    assert sorted(decoded) == [f"{n}.bmp" for n in range(4, 8)] and resumed == uncached(folder)


@pytest.mark.parametrize("name", ["pixels", "journal"])
@pytest.mark.parametrize("share", [0, 0.6, None])
def test_a_cache_that_was_cut_short_or_purged_is_mended(folder, name, share):
    expected = contents(folder)
    for path in stored(folder, name):
        path.unlink() if share is None else os.truncate(path, int(share * path.stat().st_size))
    assert contents(folder) == expected == contents(folder)


def test_the_limit_evicts_the_least_recently_used_and_nothing_else(folder, decoded, monkeypatch):
    monkeypatch.setenv("RDFS_CACHE_GB", "0.0025")
    mine = save(folder.parent / "cache" / "photos-of-mine" / "a.png", noise(0))
    options = {"held_out_patches": 20}
    held = rdfs.PatchDataset(folder, "awgn", pool_megabytes=1, **options)
    pixels = held.train.pixels.clone()
    for seed in (1, 2, 1, 3):
        contents(folder, seed=seed, **options)
    assert 2e6 < sum(path.stat().st_size for path in stored(folder, "*") if path != mine) <= 2.5e6
    assert mine.exists() and torch.equal(held.train.pixels, pixels)
    decoded.clear()
    contents(folder, seed=1, **options)
    assert not decoded
    contents(folder, seed=0, **options)
    assert decoded


def test_without_room_for_the_cache_the_data_is_read_into_memory(folder, caplog):
    with full_disk(200_000):
        data = contents(folder)
    assert data == uncached(folder) and "without the cache" in caplog.text
    assert all(path.stat().st_size < 200_000 for path in stored(folder))


def test_two_readers_at_once_decode_each_file_once(folder, decoded):
    results = []
    threads = [threading.Thread(target=lambda: results.append(contents(folder))) for _ in "ab"]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert len(decoded) == 8 and results == 2 * [uncached(folder)]


def test_a_relative_path_in_another_working_folder_is_another_data_set(folder, monkeypatch):
    other = folder.parent / "elsewhere"
    for number in range(8):
        save(other / "photos" / f"{number}.bmp", noise(50 + number, (300, 300)))
    results = []
    for place in (folder.parent, other):
        monkeypatch.chdir(place)
        results.append(contents(Path("photos")))
    assert results[0] != results[1]


def test_a_wrong_limit_is_named(folder, monkeypatch):
    monkeypatch.setenv("RDFS_CACHE_GB", "lots")
    with pytest.raises(rdfs.UsageError, match="RDFS_CACHE_GB"):
        contents(folder)
