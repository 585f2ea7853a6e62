"""The SVM head against scikit-learn, and SPAM-SVM through every part of the product."""

import json
import stat
from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data
import torch
from helpers import save
from sklearn.svm import SVC

import rdfs
from rdfs.attacks import create, margin_for
from rdfs.core.disk.tensor_files import read_tensors, write_tensors
from rdfs.data.samples import training_batches
from rdfs.models.classical.learner import FittedHead, Samples, folds_by_photo
from rdfs.models.classical.svm import Svm

SKLEARN = {"rbf": "rbf", "linear": "linear", "polynomial": "poly"}


def blobs(count=200, seed=0, gap=1.0):
    rng, labels = np.random.default_rng(seed), np.arange(count) % 2
    values = (rng.normal(size=(count, 4)) + gap * labels[:, None]) * [1, 2, 5, 0.3] + 7
    return Samples(values, labels, np.arange(count) // 2)


@pytest.fixture(scope="module")
def uneven_photos(photos, tmp_path_factory):
    folder = tmp_path_factory.mktemp("uneven")
    for number in range(1, 21):
        image = rdfs.read_image(photos / f"img{number}.png")
        save(folder / f"img{number}.png", image[: 100 + 4 * number, : 190 - 3 * number])
    return folder


@pytest.fixture(scope="module")
def whole(uneven_photos):
    return rdfs.PatchDataset(uneven_photos, "median", patch_size="whole", split=(10, 4, 6))


@pytest.fixture(scope="module")
def svm(whole):
    return rdfs.train("spam-svm", whole)


@pytest.mark.parametrize("kernel", SKLEARN)
@pytest.mark.parametrize("normalise", [False, True])
def test_the_head_decides_as_scikit_learns_own_kernels_do(kernel, normalise):
    samples, new = blobs(), blobs(50, seed=1).values
    learner = Svm(kernel=kernel, normalise=normalise, gamma=(0.5,), cost=(3,))
    ours = FittedHead.fit(learner, samples, [0, 1, 2, 3], 0)(torch.tensor(new)).numpy()
    mean, deviation = samples.values.mean(axis=0), samples.values.std(axis=0)
    scale = 2 * deviation if normalise else np.linalg.norm(deviation)
    reference = SVC(C=3, kernel=SKLEARN[kernel], gamma=0.5, coef0=1)
    reference.fit((samples.values - mean) / scale, samples.labels)
    theirs = reference.decision_function((new - mean) / scale)
    slope = (ours @ theirs) / (theirs @ theirs)
    assert slope > 0 and ours / slope == pytest.approx(theirs, abs=0.01)


@pytest.mark.parametrize("kernel", SKLEARN)
def test_the_heads_gradient_agrees_with_finite_differences(kernel):
    head = FittedHead.fit(Svm(kernel=kernel), blobs(60), [0, 2, 3], 0)
    assert torch.autograd.gradcheck(head, torch.tensor(blobs(4, seed=1).values).requires_grad_())


def test_probabilities_are_near_the_true_posterior():
    head = FittedHead.fit(Svm(kernel="linear", cost=(1,)), blobs(1000), [0, 1, 2, 3], 0)
    new = blobs(500, seed=1).values
    true_odds = ((new - 7) / [1, 2, 5, 0.3] - 0.5).sum(axis=1)
    gap = head(torch.tensor(new)).sigmoid() - torch.tensor(true_odds).sigmoid()
    assert gap.abs().mean() < 0.05


def test_no_photo_is_on_both_sides_of_a_fold(data):
    ((_, labels, photos),), _ = training_batches(data, 400, 0, augment=True)
    assert len(photos.unique()) == 10 and torch.equal(photos[::2], photos[1::2])
    splits = folds_by_photo(Samples(np.zeros(400), labels.numpy(), photos.numpy()), 5)
    assert sorted(np.concatenate([test for _, test in splits])) == list(range(400))
    assert all(not {*photos[fit].tolist()} & {*photos[test].tolist()} for fit, test in splits)


def test_whole_images_are_the_manipulated_files(whole, uneven_photos):
    originals = [rdfs.read_image(uneven_photos / name) for name in whole.test.names]
    for image, original, label in zip(whole.test.images, originals, whole.test.labels, strict=True):
        assert np.array_equal(image[0, 0], cv2.medianBlur(original, 5) if label else original)
    with pytest.raises(rdfs.UsageError, match="takes patches"):
        rdfs.train("bsnet", whole)


def test_it_learns_and_survives_saving(svm, whole, tmp_path, device):
    assert rdfs.evaluate(svm, whole).accuracy.value == 1
    svm.save(tmp_path / "a", half=True)
    loaded = rdfs.load(tmp_path / "a", device=device)
    assert torch.equal(rdfs.score(loaded, whole.test.images), rdfs.score(svm, whole.test.images))
    x = torch.rand(2, 1, 40, 300)
    assert torch.equal(loaded.head(loaded.features(x)).cpu(), loaded(x).cpu())


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("indices", lambda t: t + 1),
        ("weights", lambda t: t[1:]),
        ("mean", lambda t: t[:, None]),
        ("vectors", lambda t: t * torch.nan),
    ],
)
def test_a_damaged_head_is_refused(svm, tmp_path, name, damage):
    svm.save(tmp_path / "a")
    tensors, header = read_tensors(tmp_path / "a")
    tensors[f"head.layers.{name}"] = damage(tensors[f"head.layers.{name}"])
    write_tensors(tmp_path / "b", tensors, header, force=False)
    with pytest.raises(rdfs.InputError, match="cannot load"):
        rdfs.load(tmp_path / "b")


def test_a_protected_svm_reads_only_the_keys_features(svm, whole, tmp_path):
    key = rdfs.Key.throwaway(0, 0)
    rdfs.protect(svm, whole, key=key, k=40, kernel="linear").save(tmp_path / "p")
    protected = rdfs.load(tmp_path / "p")
    assert stat.S_IMODE((tmp_path / "p").stat().st_mode) == 0o600
    features = torch.rand(1, 686, requires_grad=True)
    protected.head(features)[0, 1].backward()
    assert features.grad[0].nonzero()[:, 0].tolist() == key.select(40, 686)
    assert rdfs.evaluate(protected, whole).accuracy.value > 0.9


def test_a_few_validation_images_cannot_choose_a_tiny_k(svm, whole):
    key = rdfs.Key.throwaway(0, 0)
    assert rdfs.protect(svm, whole, key=key).info.protection.k >= 30
    assert rdfs.protect(svm, whole, key=key, max_loss=0.2).info.protection.k < 30


def test_the_pixel_attack_fools_whole_images_as_files(svm, whole):
    patches = whole.test.of_class(1, 3)
    result = create("pixel", margin=margin_for(0.1))(svm, patches.images, patches.labels)
    assert result.success.all() and result.median_psnr > 48
    assert (rdfs.score(svm, result.images).sigmoid() < 0.1).all()
    pairs = zip(patches.images, result.images, strict=True)
    assert [cv2.PSNR(a[0, 0].numpy(), b[0, 0].numpy()) for a, b in pairs] == pytest.approx(
        result.psnr.tolist(), abs=1e-3
    )


def test_the_commands_take_a_classical_detector(run, uneven_photos):
    train = ("train", uneven_photos, "--model", "spam-svm", "--task", "median:3", "--json")
    assert run(*train, "--set", "kernal=linear", "--out", "x")[0] == 2
    status, out, _ = run(*train, "--patch-size", "whole", "--set", "crops=2", "--out", "svm")
    assert status == 0 and json.loads(out)["trained"]["accuracy"]["value"] == 1
    run("keygen", "--out", "key")
    assert run("protect", "./svm", uneven_photos, "--key", "key", "-k", 50, "--out", "p")[0] == 0

    colour = skimage.data.immunohistochemistry()
    save(Path("a.png"), colour), save(Path("b.png"), cv2.medianBlur(colour, 3))
    save(Path("c.png"), colour[:40])
    assert run("attack", "./svm", "b.png", "--attack", "pixel", "--out", "out")[0] == 0
    files = ("a.png", "b.png", "c.png", "out/b.png")
    _, out, _ = run("detect", "./svm", *files[:3], "--heatmap", "maps", "--json")
    out += run("detect", "./svm", files[3], "--json")[1]
    verdicts = [json.loads(line)["verdict"] for line in out.splitlines()]
    assert verdicts == ["pristine", "manipulated", "undecided", "pristine"]
    assert "no image" in run("attack", "./svm", "b.png", "--attack", "features", "--out", "o")[2]


def test_a_study_on_whole_images_labels_its_feature_attacks(uneven_photos, tmp_path):
    study = {
        "patch_size": "whole",
        "models": "spam-svm",
        "attacks": ["pixel", "features", {"name": "features", "subsets": 3}],
        "probabilities": 0.3,
        "k": 20,
        "keys": 3,
    }
    results = rdfs.run_study(study, images=uneven_photos, out=tmp_path)
    assert [row["k"] for row in results["feature_attacks"]] == [None, 686, 20]
    assert all(row["success"]["value"] == 1 for row in results["feature_attacks"])
    assert [row["attack"] for row in results["transfer"]] == ["pixel"]
    own = [r for r in results["rdfs_attacked"] if r["threshold"] == "own" and r["k"] == 686]
    assert [row["accuracy"]["value"] for row in own] == [0, 0, 0]
    assert "features (no image)" in (tmp_path / "report.html").read_text("utf-8")
    assert rdfs.run_study(study, images=uneven_photos, out=tmp_path) == results


def test_spam_and_a_network_attack_each_other(photos, tmp_path):
    study = {
        "models": {"name": "spam-svm", "patches": 300},
        "detectors": ["bsnet-median", "spam-median"],
        "training": {"patches": 400_000},
        "attacks": ["pixel", "pgd"],
        "attacked_patches": 4,
    }
    rows = rdfs.run_study(study, images=photos, out=tmp_path)["transfer"]
    assert len({(row["source"], row["target"]) for row in rows}) == 9
    assert all(row["fooled"]["value"] == 1 for row in rows if row["source"] == row["target"])
