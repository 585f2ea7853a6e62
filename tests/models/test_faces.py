"""The illuminant detector, on synthetic composites whose lights are known."""

import json
import math
from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data
import synthetic_faces
from helpers import save

import rdfs
from rdfs.imaging.faces.boxes import BoxList
from rdfs.imaging.faces.finder import find_faces


@pytest.fixture(scope="module")
def composites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faces")
    synthetic_faces.make(folder, 40)
    return folder


@pytest.fixture(scope="module")
def pairs(composites):
    return rdfs.FacePairDataset(composites, split=(12, 2, 6))


@pytest.fixture(scope="module")
def knn(pairs):
    return rdfs.train("illuminant-knn", pairs)


@pytest.mark.parametrize("order", [0, 1])
def test_the_map_finds_the_light_on_a_grey_scene(order):
    lights = np.array([[1, 0.8, 0.5], [0.5, 0.7, 1]])
    scene = skimage.data.gravel()[:96, :200, None] * lights.repeat(100, axis=0)
    found = rdfs.models.illuminant_map(np.rint(scene).astype(np.uint8), order=order)
    for light, half in zip(lights, (found[:, :70], found[:, 130:]), strict=True):
        assert np.median(half, axis=(0, 1)) == pytest.approx(255 * light / light.sum(), abs=6)


@pytest.mark.parametrize("tilt", [-32, 24])
def test_a_small_tilted_face_is_found(tilt):
    photo = np.pad(skimage.data.astronaut()[:300, 70:370], ((200, 200), (300, 100), (0, 0)), "edge")
    face = (456, 320)
    turned = cv2.warpAffine(photo, cv2.getRotationMatrix2D(face, tilt, 0.6), (700, 700))
    centres = [(x + width / 2, y + height / 2) for x, y, width, height in find_faces(turned)]
    assert sum(math.dist(centre, face) < 20 for centre in centres) == 1


def test_masks_label_the_pairs(pairs):
    for name in set(pairs.train_images.names):
        labels = sorted(pairs.train_images.labels[pairs.train_images.names == name].tolist())
        assert labels in (([1], [0, 1, 1]) if "splicing" in name else ([0], [0, 0, 0]))
    assert not {*pairs.train_images.names} & {*pairs.test.names}


def test_it_learns_the_synthetic_lights_and_is_saved_and_protected(knn, pairs, tmp_path):
    assert rdfs.evaluate(knn, pairs).accuracy.value > 0.8
    protected = rdfs.protect(knn, pairs, key=rdfs.Key.throwaway(0, 0), k=200)
    protected.save(tmp_path / "a")
    loaded = rdfs.load(tmp_path / "a")
    assert loaded.features.dictionary.std() > 0
    assert rdfs.score(loaded, pairs.test.images).equal(rdfs.score(protected, pairs.test.images))


def test_detect_names_and_draws_the_odd_pair(run, knn, composites):
    knn.save("knn")
    photo = rdfs.read_image(composites / "DSO-1" / "normal-20.png", colour=True)
    boxes = BoxList.read(composites / "faces.csv").of(Path("normal-20.png"))
    boxes[1].crop(photo)[:] = boxes[1].crop(photo) * synthetic_faces.light(-1.2)
    save(Path("odd.png"), photo)
    options = [each for box in boxes for each in ("--face", ",".join(map(str, box)))]
    found = json.loads(
        run("detect", "./knn", "odd.png", *options, "--heatmap", "maps", "--json")[1]
    )
    assert found["verdict"] == "manipulated" and 2 in found["odd_pair"]
    picture = rdfs.read_image("maps/odd.png", colour=True)
    assert picture.shape == photo.shape and picture[boxes[1].y, boxes[1].x].tolist() == [255, 0, 0]
    assert rdfs.detect(knn, photo, boxes[:1]).verdict == "undecided"
    assert "grey" in rdfs.detect(knn, photo[..., 0], boxes).reason

    status, out, _ = run("detect", "./knn", "odd.png", *options[:2], "--face", "900,0,50,50")
    assert status == 1 and "outside" in out
    assert run("detect", "median", "odd.png", *options)[0] == 2
    assert run("attack", "./knn", "odd.png", "--attack", "blackbox", "--out", "o")[0] == 2


def test_without_boxes_a_face_detector_finds_them(knn):
    astronaut = skimage.data.astronaut()[:260, 100:360]
    faces = find_faces(np.hstack([astronaut, astronaut]))
    assert [(box.x < 260, abs((box.x + box.width / 2) % 260 - 125) < 20) for box in faces] == [
        (True, True),
        (False, True),
    ]
    assert rdfs.detect(knn, astronaut).reason.startswith(
        "fewer than two faces; give each as --face"
    )


def test_the_transformer_ignores_the_order_of_a_pair(composites):
    light = rdfs.models.illuminant_map(
        rdfs.read_image(composites / "DSO-1" / "splicing-01.png", colour=True)
    )
    pair = (light[:, :120], light[:, 120:240])
    features = rdfs.models.FacePairTransformer().fit_transform([pair, pair[::-1], pair[:1] * 2])
    assert np.array_equal(features[0], features[1]) and features.shape == (3, 230)
    assert features[0, :115].any() and not features[2, :115].any()


def test_the_commands_and_a_study_train_it(run, tmp_path):
    synthetic_faces.make(Path("set"), 12, seed=1)
    assert run("train", "set", "--model", "illuminant-knn", "--out", "knn")[0] == 0
    assert json.loads(run("evaluate", "./knn", "set", "--json")[1])["accuracy"]["images"] == 2
    study = {
        "tasks": "given",
        "patch_size": "whole",
        "models": "illuminant-knn",
        "k": 50,
        "keys": 2,
    }
    assert rdfs.run_study(study, images="set", out="out")["rdfs_clean"]
