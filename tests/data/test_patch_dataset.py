import shutil

import cv2
import numpy as np
import pytest
import torch
from helpers import noise, save

import rdfs
from rdfs.data.pool import TilePool, sample_twins


def test_neighbouring_names_stay_together(data):
    assert {*data.validation.names} == {f"img{n}.png" for n in range(11, 15)}
    assert {*data.test.names} == {f"img{n}.png" for n in range(15, 21)}
    assert len({*data.hashes["train"], *data.hashes["validation"], *data.hashes["test"]}) == 20


def test_patches_are_cut_after_the_whole_image_is_manipulated(photos, data):
    test = data.test
    assert len(test) == 6 * 2 * 9
    for patch, label, (top, left), name in zip(
        test.images, test.labels, test.corners, test.names, strict=True
    ):
        image = rdfs.read_image(photos / name)
        image = cv2.medianBlur(image, 5) if label else image
        assert np.array_equal(patch[0], image[top : top + 64, left : left + 64])


def test_a_split_by_name(photos):
    split = {"train": "img1?.png", "validation": ["img1.png"], "test": ["img2.png", "img20.png"]}
    data = rdfs.PatchDataset(photos, "median", split=split, patch_size=128)
    assert len(data.hashes["train"]) == 10 and {*data.test.names} == {"img2.png", "img20.png"}
    assert data.test.images.shape[1:] == (1, 128, 128)
    for bad, cause in [
        ({"train": "*", "test": "img1.png"}, "both"),
        ({"test": "x"}, "no image"),
        ((1, 2), "three"),
        ({"train": 75}, "in quotes"),
    ]:
        with pytest.raises(rdfs.UsageError, match=cause):
            rdfs.PatchDataset(photos, "median", split=bad)


def test_a_split_matches_names_as_people_type_them(tmp_path):
    for number, name in enumerate(["e\u0301te\u0301/a.png", "winter/a.png"]):
        save(tmp_path / name, noise(number))
    data = rdfs.PatchDataset(tmp_path, "blur", split={"train": "\xe9t\xe9/*", "test": "winter\\*"})
    assert len(data.hashes["train"]) == len(data.hashes["test"]) == 1


def test_a_copy_in_another_format_cannot_cross_the_split(photos, tmp_path):
    folder = shutil.copytree(photos, tmp_path / "photos")
    copy = save(folder / "z.bmp", rdfs.read_image(photos / "img1.png"))
    data = rdfs.PatchDataset(folder, "median")
    assert "duplicate" in data.skipped.reasons[copy]
    assert not {*data.test.hashes} & {*data.hashes["train"]}


def test_small_flat_and_broken_images_are_named_and_skipped(photos, tmp_path, caplog):
    folder = shutil.copytree(photos, tmp_path / "photos")
    save(folder / "a-small.png", noise(0, (40, 200)))
    save(folder / "a-flat.png", np.full((99, 99), 7, np.uint8))
    (folder / "a-broken.jpg").write_text("no")
    data = rdfs.PatchDataset(folder, "median")
    assert data.skipped.unreadable == [folder / "a-broken.jpg"]
    assert all(name in caplog.text for name in ("a-small.png", "a-flat.png", "a-broken.jpg"))
    assert sum(map(len, data.hashes.values())) == 20


@pytest.mark.parametrize(("count", "side"), [(4, 900), (60, 200)])
def test_memory_is_bounded_by_size_and_by_number(tmp_path, count, side):
    for number in range(count):
        save(tmp_path / f"{number}.bmp", noise(number, (side, side)))
    data = rdfs.PatchDataset(tmp_path, "blur", pool_megabytes=1, held_out_patches=30)
    assert 2**19 < len(data.train.pixels) <= 2**20
    assert 0 < len(data.test) <= 30


def test_many_validation_photos_are_thinned_so_that_each_keeps_enough_votes(tmp_path):
    for number in range(100):
        save(tmp_path / f"{number}.bmp", noise(number))
    data = rdfs.PatchDataset(tmp_path, "blur", split=(0, 1, 0), draws=5, held_out_patches=3000)
    assert len(data.validation) == 3000 and data.validation.photo_count() == 75
    assert {*data.validation.versions.bincount().tolist()} == {4}


def test_crops_are_real_windows_in_all_eight_orientations_and_twins_match():
    images = [
        np.arange(30, dtype=np.uint8).reshape(5, 6),
        40 + np.arange(28, dtype=np.uint8).reshape(7, 4),
    ]
    pixels = np.concatenate([shift + image.ravel() for shift in (0, 100) for image in images])
    stacks = [(0, 0, 0, 1, 5, 6), (0, 1, 30, 1, 7, 4), (1, 0, 58, 1, 5, 6), (1, 1, 88, 1, 7, 4)]
    pool = TilePool(pixels, stacks, 3)
    crops, labels, scenes = pool.cut(sample_twins(pool, 8000, np.random.default_rng(0)))
    assert torch.equal(scenes, (crops[..., 0, 0, 0] % 100 >= 40).long())
    windows = [
        w
        for i in images
        for w in np.lib.stride_tricks.sliding_window_view(i, (3, 3)).reshape(-1, 3, 3)
    ]
    expected = {
        np.rot90(side, turns).tobytes() for w in windows for side in (w, w.T) for turns in range(4)
    }
    assert {crop.numpy().tobytes() for crop in crops[labels == 0]} == expected
    assert torch.equal(crops[labels == 1], crops[labels == 0] + 100)
    plain = pool.cut(sample_twins(pool, 2000, np.random.default_rng(0), augment=False)).images
    assert {crop.numpy().tobytes() for crop in plain[:, 0]} == {w.tobytes() for w in windows}


def two_folders(folder, pristine, manipulated, twins=True):
    for number in range(10):
        for name, (suffix, options) in {"a": pristine, "b": manipulated}.items():
            stem = f"{number}" if twins else f"{name}{number}"
            save(folder / name / f"{stem}{suffix}", noise(number + 100 * (name == "b")), **options)
    return {"pristine": folder / "a", "manipulated": folder / "b"}


@pytest.mark.parametrize("twins", [True, False])
def test_two_folders_give_both_classes_in_every_part(tmp_path, twins):
    data = rdfs.PatchDataset(
        **two_folders(tmp_path, (".png", {}), (".tif", {}), twins), split=(6, 2, 2)
    )
    assert data.test.labels.tolist().count(0) == data.test.labels.tolist().count(1) == 8
    assert data.test.photo_count() == (2 if twins else 4)


@pytest.mark.parametrize("pristine", [(".png", {}), (".jpg", {"quality": 95})])
def test_classes_in_different_formats_are_refused(tmp_path, pristine):
    folders = two_folders(tmp_path, pristine, (".jpg", {"quality": 75}))
    with pytest.raises(rdfs.InputError, match="learn the format"):
        rdfs.PatchDataset(**folders)
    assert len(rdfs.PatchDataset(**folders, allow_format_cue=True).test)


def test_several_folders_are_split_and_weighted_each_by_itself(photos, tmp_path):
    for number in range(4):
        save(tmp_path / f"img{number + 17}.png", noise(number))
    data = rdfs.PatchDataset([photos, tmp_path], "awgn", split=(2, 1, 1), draws=(1, 3))
    assert data.test.photo_count() == 5 + 1
    assert len(data.train.stacks_by_class[0]) == 10 + 2 * 3


def test_the_seed_fixes_random_tasks(photos):
    a, b, c = (rdfs.PatchDataset(photos, "awgn", seed=s).fitting_fingerprint for s in (0, 0, 1))
    assert a == b != c
