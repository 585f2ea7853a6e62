"""Copies and twins stay on one side of a split, and unlike photos stay apart."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import SHARED, Around, needs_shared, save

import rdfs
from rdfs.data import cropping
from rdfs.data.pool import sample_twins
from rdfs.imaging.scenes import group_scenes, signature_of
from rdfs.imaging.tasks import parse_operation


@pytest.fixture(scope="module")
def originals(photos):
    return [rdfs.read_image(photos / f"img{number}.png") for number in range(1, 21)]


@pytest.mark.parametrize(
    "edit", ["median:7", "clahe", "awgn:5", "blur:2", "resize:0.5", "resize:1.7", "jpeg:40", "cox"]
)
def test_an_edited_copy_joins_its_photo_and_no_other(edit, originals):
    copies = [parse_operation(edit).apply(photo, np.random.default_rng(0)) for photo in originals]
    scenes = group_scenes([signature_of(photo) for photo in (*originals, *copies)])
    assert scenes[:20].tolist() == scenes[20:].tolist()
    assert len({*scenes}) == 20


@pytest.mark.parametrize("deviation", [0, 0.5, 2])
def test_flat_photos_stay_apart_even_under_one_date_stamp(deviation):
    rng, (y, x) = np.random.default_rng(0), np.mgrid[-1:1:300j, -1:1:400j]
    signatures = []
    for level in range(90, 150, 10):
        horizon = 40.0 * (y > (level - 120) / 40)
        for shading in (0 * x, 40 * x, 30 * (x + y), -30 * (x**2 + y**2), horizon):
            photo = np.rint(level + shading + rng.normal(0, deviation, x.shape)).astype(np.uint8)
            signatures.append(signature_of(photo))
            signatures.append(
                signature_of(cv2.putText(photo + 1, "01 04", (300, 280), 0, 1, 255, 2))
            )
    plain, stamped = group_scenes(signatures[::2]), group_scenes(signatures[1::2])
    assert len({*plain}) == len({*stamped}) == 30


def test_among_many_photos_copies_are_still_found():
    rng = np.random.default_rng(0)
    bits = rng.random((10_000, 256)) < 0.5
    copies = bits[:500] ^ (rng.random((500, 256)) < 0.15)
    scenes = group_scenes([row.tobytes().hex() for row in np.packbits([*bits, *copies], axis=1)])
    assert scenes[:500].tolist() == scenes[10_000:].tolist()
    assert len({*scenes}) == 10_000


def numbers_in(patches):
    return {int(Path(name).stem.partition("-")[0]) for name in patches.names}


@pytest.mark.parametrize("cache", ["0", "1"])
@pytest.mark.parametrize("patch_size", [64, "whole"])
def test_twins_under_unrelated_names_share_a_part(
    originals, tmp_path, monkeypatch, cache, patch_size
):
    monkeypatch.setenv("RDFS_CACHE_GB", cache.replace("1", "10"))
    for number, (photo, place) in enumerate(zip(originals, 7 * np.arange(20) % 20, strict=True)):
        save(tmp_path / f"p/{number}.png", photo)
        save(tmp_path / f"m/{place}/{number}-x.png", cv2.medianBlur(photo, 5))
    data = rdfs.PatchDataset(
        pristine=tmp_path / "p", manipulated=tmp_path / "m", patch_size=patch_size
    )
    assert [len(hashes) for hashes in data.hashes.values()] == [30, 4, 6]
    for part in (data.validation, data.test):
        assert numbers_in(part[part.labels == 0]) == numbers_in(part[part.labels == 1])
    assert data.test.photo_count() == 3
    if patch_size == 64:
        pairs = data.train.cut(sample_twins(data.train, 40, np.random.default_rng(0))).images
        for pristine, filtered in pairs[:, :, 0].numpy():
            assert np.array_equal(cv2.medianBlur(pristine, 5)[2:-2, 2:-2], filtered[2:-2, 2:-2])


def test_a_shoot_in_two_folders_counts_each_scene_once(originals, tmp_path, detector):
    for number, photo in enumerate(originals):
        save(tmp_path / f"developed/{number}.tif", (255 * (photo / 255) ** 0.7).astype(np.uint8))
        save(tmp_path / f"jpeg/{number}.jpg", photo, quality=90)
    data = rdfs.PatchDataset(tmp_path, "median")
    assert numbers_in(data.test) == {17, 18, 19}
    assert numbers_in(data.validation) == {12, 13}
    assert len(data.hashes["test"]) == 6
    assert rdfs.evaluate(detector, data).accuracy.images == 3


def test_only_the_copy_that_moves_is_decoded_twice(originals, photos, tmp_path, monkeypatch):
    folder, decoded = shutil.copytree(photos, tmp_path / "photos"), []
    save(folder / "z.jpg", originals[0])
    monkeypatch.setattr(
        cropping, "read_image", lambda p, **_: decoded.append(p) or rdfs.read_image(p)
    )
    first, second = (rdfs.PatchDataset(folder, "median") for _ in range(2))
    assert len(decoded) == 22
    assert first.hashes == second.hashes
    assert "z.jpg" not in first.test.names or "img1.png" in first.test.names


def test_a_split_by_name_leaves_out_a_copy_of_a_training_photo(originals, photos, tmp_path):
    folder = shutil.copytree(photos, tmp_path / "photos")
    copy = save(folder / "z.jpg", originals[0])
    data = rdfs.PatchDataset(folder, "median", split={"train": "img1*", "test": ["z*", "img2*"]})
    assert "same scene as img1.png" in data.skipped.reasons[copy]
    assert {*data.test.names} == {"img2.png", "img20.png"}


def test_evaluation_leaves_out_recompressed_copies_of_training_photos(originals, data, tmp_path):
    rdfs.train("own_code:network", data, patches=32).save(tmp_path / "a")
    trained = rdfs.load(tmp_path / "a", model="own_code:network")
    for number, photo in enumerate(originals):
        save(tmp_path / f"copies/{number}.jpg", cv2.resize(photo, (150, 150)), quality=70)
    copies = rdfs.PatchDataset(tmp_path / "copies", "median", split=(0, 0, 1))
    for model in (trained, Around(trained, lambda net, x: net(x))):
        result = rdfs.evaluate(model, copies)
        assert (result.seen_images, result.accuracy.images) == (14, 6)


def test_every_pretrained_detector_has_the_signatures_of_its_photos():
    seen = {file for name in rdfs.checkpoints.files() for file in rdfs.load(name).info.seen_images}
    assert seen == rdfs.checkpoints.signatures().keys()


@needs_shared
def test_a_pretrained_detector_knows_copies_of_its_photos(detector, tmp_path):
    for number in (1, 200, 320, 390):
        save(tmp_path / f"{number}.jpg", rdfs.read_image(SHARED / f"ucid/ucid_{number:04}.png"))
    assert (
        rdfs.evaluate(detector, rdfs.PatchDataset(tmp_path, "median", split=(0, 0, 1))).seen_images
        == 3
    )


def test_a_list_of_files_is_split_as_their_folder_is(photos):
    listed, folder = (rdfs.PatchDataset(each, "median") for each in ([*photos.iterdir()], photos))
    assert listed.hashes == folder.hashes
    assert listed.name == folder.name


def test_folders_too_small_to_split_are_split_together(originals, tmp_path):
    for number, photo in enumerate(originals):
        save(tmp_path / f"{number // 2}/{number}.png", photo)
    data = rdfs.PatchDataset(sorted(tmp_path.iterdir()), "median")
    assert [len(hashes) for hashes in data.hashes.values()] == [15, 2, 3]
