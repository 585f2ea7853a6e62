import numpy as np
import pytest
import skimage.data
from scipy import ndimage

import rdfs
from rdfs.imaging.tasks import Task, parse_operation, recorded

PHOTO = skimage.data.camera()[100:300, 100:300]


def apply(text, image=PHOTO, seed=0):
    return parse_operation(text).apply(image, np.random.default_rng(seed))


@pytest.mark.parametrize(("text", "size"), [("median", 5), ("median:3", 3), ("median:7", 7)])
def test_median_agrees_with_scipy(text, size):
    assert np.array_equal(apply(text), ndimage.median_filter(PHOTO, size, mode="nearest"))


def test_blur_agrees_with_scipy():
    expected = ndimage.gaussian_filter(PHOTO.astype(float), 1.5, mode="mirror")
    assert np.abs(apply("blur:1.5") - expected).max() < 1.5


def test_noise_is_rounded_and_has_the_stated_deviation():
    change = apply("awgn:2", np.full((500, 500), 100, np.uint8)) - 100.0
    assert abs(change.mean()) < 0.02
    assert change.std() == pytest.approx((4 + 1 / 12) ** 0.5, abs=0.02)


def test_resize_clahe_and_jpeg():
    assert apply("resize").shape == (160, 160)
    dull = PHOTO // 4 + 100
    assert apply("clahe", dull).std() > 1.5 * dull.std()
    errors = [np.abs(apply(f"jpeg:{q}") - PHOTO.astype(float)).mean() for q in (95, 75, 20)]
    assert 0 < errors[0] < errors[1] < errors[2]


@pytest.mark.parametrize("name", ["splice", "splice-free", "splice-random", "splice-free-random"])
def test_each_block_gets_one_seam_of_its_kind(name):
    # Every block has a level of its own, so a pixel tells where it came from.
    photo = np.kron(np.arange(24, dtype=np.uint8).reshape(4, 6), np.ones((32, 32), np.uint8))
    spliced = parse_operation(f"{name}:32").apply(photo, np.random.default_rng(0))
    masks = (spliced != photo).reshape(4, 32, 6, 32).swapaxes(1, 2).reshape(24, 32, 32)
    assert all(0.2 < mask.mean() < 0.8 for mask in masks)
    is_straight = [
        len(np.unique(m, axis=0)) == 1 or len(np.unique(m, axis=1).T) == 1 for m in masks
    ]
    assert {*is_straight} == {"free" not in name}
    assert masks[:, :, -1].all() == ("random" not in name)


def test_denoising_keeps_an_edge_and_sharpening_overshoots_it():
    rng = np.random.default_rng(0)
    edge = (
        (np.where(np.arange(64) < 32, 60, 180) + rng.normal(0, 2, (64, 64)))
        .round()
        .astype(np.uint8)
    )
    smooth, sharp = (
        parse_operation(task).apply(edge, rng).astype(float) for task in ("denoise:6", "sharpen")
    )
    assert smooth[:, :24].std() < 1 and (smooth[:, 32] - smooth[:, 31]).mean() > 115
    assert sharp[:, 32].mean() > 200


def test_ranges_choices_and_chains():
    sides = {len(apply("resize:0.5|resize:1.5..2", seed=seed)) for seed in range(30)}
    assert 100 in sides and len(sides) > 5
    assert all(side == 100 or 300 <= side <= 400 for side in sides)
    assert np.array_equal(apply("median,resize:0.5"), apply("resize:0.5", apply("median")))


def test_both_classes_get_the_same_draw_before_and_after():
    task = Task.parse(lambda image: image, first="resize:0.5..0.9", then="jpeg:20..90,awgn")
    pristine, manipulated = task.make(PHOTO, (3,), (0, 1))
    assert pristine.shape != PHOTO.shape
    assert np.array_equal(pristine, manipulated)


def test_own_function_cannot_spoil_the_pristine_class():
    def in_place(image):
        image[:] = 0
        return image

    pristine, manipulated = Task.parse(in_place).make(PHOTO.copy(), (0,), (0, 1))
    assert np.array_equal(pristine, PHOTO) and not manipulated.any()
    with pytest.raises(rdfs.UsageError, match="must return uint8"):
        apply(lambda image: image / 255)


@pytest.mark.parametrize(
    "text", ["median:4", "median:x", "jpeg:101", "resize:0", "awgn:nan", "blur:2..1"]
)
def test_bad_settings_are_refused(text):
    with pytest.raises(rdfs.UsageError, match="bad setting"):
        parse_operation(text)


def test_a_checkpoint_cannot_name_code_to_run():
    assert recorded("none|median:3..7,jpeg:90", "--task")
    for name in ("os:abort", "median,os:abort", parse_operation("own_code:posterise").name, None):
        with pytest.raises(rdfs.UsageError, match="--task"):
            recorded(name, "--task")
