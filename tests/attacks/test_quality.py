"""How good the attacks' results are, against known optima and on a real detector."""

import heapq
from itertools import takewhile

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import rdfs
from rdfs.attacks import Ensemble, create
from rdfs.attacks.wrappers.transferable import InputDiversity, TranslationInvariance
from rdfs.attacks.wrappers.transformations import parse_transformations

GREY = torch.full((1, 1, 16, 16), 128, dtype=torch.uint8)


def linear(gap, seed=0, side=16, uniform=False):
    """A model whose margin on mid-grey is −gap, and its slopes per grey level."""
    slopes = 0.1 * torch.randn(side * side, generator=torch.Generator().manual_seed(seed))
    slopes = slopes.sign() * 0.1 if uniform else slopes
    model = nn.Sequential(nn.Flatten(), nn.Linear(side * side, 1))
    model[1].weight.data = 255 * slopes[None]
    model[1].bias.data = -gap - 128 * slopes.sum()[None]
    return model, slopes


def greedy_knapsack(slopes):
    """Yields the gain and squared error after each unit move, best value first."""
    moves = [(-abs(slope), abs(slope), 1) for slope in slopes.tolist()]
    heapq.heapify(moves)
    gain = error = 0
    while True:
        _, slope, cost = heapq.heappop(moves)
        gain, error = gain + slope, error + cost
        yield gain, error
        heapq.heappush(moves, (-slope / (cost + 2), slope, cost + 2))


@pytest.mark.parametrize("gap", [5, 60])
@pytest.mark.parametrize(("name", "within_db"), [("integer", 0.15), ("cw", 0.6), ("lbfgs", 0.2)])
def test_l2_attacks_come_close_to_a_linear_models_optimum(name, within_db, gap):
    for seed in range(3):
        model, slopes = linear(gap, seed)
        least = next(error for gain, error in greedy_knapsack(slopes) if gain > gap)
        error = (create(name)(model, GREY, 0).images - 128.0).square().sum()
        assert -0.2 < 10 * np.log10(error.item() / least) < within_db


@pytest.mark.parametrize("budget", [{"psnr": 40}, {"linf": 2}, {"psnr": 62}])
def test_apgd_reaches_a_linear_models_greatest_margin(budget):
    model, slopes = linear(500)
    best = 2 * slopes.abs().sum().item()
    if "psnr" in budget:
        allowed = 256 * 255**2 / 10 ** (budget["psnr"] / 10)
        best = [*takewhile(lambda move: move[1] <= allowed, greedy_knapsack(slopes))][-1][0]
    margin = create("apgd", steps=20, **budget)(model, GREY, 0).margin.item()
    assert margin + 500 == pytest.approx(best, rel=0.02)


@pytest.mark.parametrize("name", ["integer", "apgd"])
def test_under_a_budget_a_sample_can_leave_once_it_has_the_margin(name):
    early, late = (
        create(name, psnr=35, steps=30, stop_early=stop)(linear(5)[0], GREY, 0)
        for stop in (True, False)
    )
    assert early.success and early.queries < 5 < late.queries


def test_equal_slopes_do_not_make_the_integer_attack_move_every_pixel():
    result = create("integer")(linear(4.95, uniform=True)[0], GREY, 0)
    assert (result.images != 128).sum() == 50


@pytest.mark.parametrize("name", ["fgsm", "ifgsm", "mifgsm", "pgd"])
def test_sign_attacks_need_a_linear_models_least_linf(name):
    model, slopes = linear(50)
    change = create(name)(model, GREY, 0).images - 128.0
    assert change.abs().max() == (50 / slopes.abs().sum()).ceil()


def test_jsma_moves_the_fewest_pixels_that_will_do():
    model, slopes = linear(30)
    change = create("jsma", theta=0.02, moves_per_pixel=2)(model, GREY, 0).images - 128.0
    needed = (10 * slopes.abs().sort(descending=True).values.cumsum(0) <= 30).sum() + 1
    assert change.count_nonzero() == needed and change.abs().max() == 10


def test_jsma_handles_a_large_image():
    model, _ = linear(3, side=512)
    assert create("jsma")(model, torch.full((1, 1, 512, 512), 128, dtype=torch.uint8), 0).success


def test_within_a_budget_the_margin_is_a_linear_models_greatest():
    model, slopes = linear(5)
    allowed = 256 * 255**2 / 10**4.5
    best = next(gain for gain, error in greedy_knapsack(slopes) if error >= allowed)
    assert create("integer", psnr=45)(model, GREY, 0).margin.item() == pytest.approx(
        best - 5, rel=0.01
    )
    for name in ("integer", "pgd", "ifgsm", "fgsm"):
        margin = create(name, linf=2)(model, GREY, 0).margin.item()
        assert margin == pytest.approx(2 * slopes.abs().sum().item() - 5, rel=0.01)


@pytest.mark.parametrize("budget", [40, 700, 5000])
def test_the_black_box_attack_counts_its_queries_and_keeps_to_them(budget):
    model, shown = linear(12)[0], []
    model.register_forward_hook(lambda _, inputs, output: shown.append(len(output)))
    result = create("blackbox", queries=budget)(model, GREY, 0)
    # Five more images are shown outside the search, to check the model and to judge the result.
    assert sum(shown) - 5 == result.queries <= budget
    assert result.success == (budget > 40)


def test_finished_samples_leave_the_batch():
    model, slopes = linear(8)
    nearly = (GREY + (slopes.sign() * (torch.arange(256) < 80)).view_as(GREY)).byte()
    queries = create("jsma")(model, torch.cat([GREY, nearly]), 0).queries
    assert 2 * queries[1] < queries[0]


@pytest.mark.parametrize(
    ("name", "least_psnr"), [("ifgsm", 48), ("pgd", 48), ("jsma", 50), ("cw", 58), ("integer", 58)]
)
def test_a_real_detector_is_fooled_invisibly(name, least_psnr, detector, data):
    patches = data.test.of_class(1, 6)
    result = create(name)(detector, patches.images, patches.labels)
    assert result.success_rate == 1 and result.median_psnr > least_psnr


def test_an_ensemble_is_fooled_only_when_every_member_is():
    members = [linear(5, seed)[0] for seed in range(3)]
    images = create("integer", margin=1)(Ensemble(members), GREY, 0).images
    assert all(member(images / 255) > 1 for member in members)


def test_aids_to_transfer_change_the_gradient_and_not_the_logits():
    model, slopes = linear(5)
    x = (GREY / 255).requires_grad_()
    gradients = []
    for wrapper in (TranslationInvariance(model, 1), InputDiversity(model, 1.0)):
        outputs = [wrapper(x)[0, 1] for _ in range(20)]
        assert all(output == model(x) for output in outputs)
        gradients.append(torch.autograd.grad(sum(outputs) / 20, x)[0][0, 0] / 255)
    blurred = cv2.GaussianBlur(
        slopes.view(16, 16).numpy(), (3, 3), 3**-0.5, borderType=cv2.BORDER_CONSTANT
    )
    assert np.allclose(gradients[0], blurred, atol=1e-5)
    assert not torch.allclose(gradients[1], slopes.view(16, 16), atol=0.01)


@pytest.mark.parametrize(("text", "degrees", "scale"), [("rotate:7", 7, 1), ("resize:0.8", 0, 0.8)])
def test_warps_agree_with_opencv(text, degrees, scale, data):
    image = data.test.images[0, 0, :48].numpy()
    matrix = cv2.getRotationMatrix2D((31.5, 23.5), degrees, scale)
    expected = cv2.warpAffine(
        image, matrix, (64, 48), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
    )
    ours = parse_transformations(text)[0](torch.from_numpy(image)[None, None].float(), 0)
    assert np.abs(ours[0, 0].numpy() - expected).mean() < 0.5


def test_a_shorter_wait_saves_the_integer_attack_steps_and_keeps_its_success(data):
    model, images = rdfs.load("median"), data.test.of_class(1, 4).images
    thorough, quick = (create("integer", longest_wait=n)(model, images, 1) for n in (25, 4))
    assert quick.success.all() and quick.queries.sum() < 0.8 * thorough.queries.sum()


def test_an_attack_can_be_made_to_survive_real_jpeg(detector, data, tmp_path):
    def after_jpeg(images):
        files = []
        for image in images:
            Image.fromarray(image[0].numpy()).save(tmp_path / "a.jpg", quality=90)
            files.append(rdfs.read_image(tmp_path / "a.jpg"))
        return rdfs.score(detector, torch.from_numpy(np.stack(files))[:, None])

    images = data.test.of_class(0, 4).images
    plain, robust = (create("integer", survive=s)(detector, images, 0) for s in (None, "jpeg:90"))
    assert plain.survival.isnan().all() and (after_jpeg(plain.images) > 0).sum() < 4
    assert (after_jpeg(robust.images) > 0).all() and (robust.survival == 1).all()


def test_survival_of_random_transformations_is_measured_on_new_draws():
    model, _ = linear(5)
    plain = create("integer", survive="awgn:0.1")(model, GREY, 0)
    robust = create("integer", survive="awgn:3|brightness:-9..9", draws=16)(model, GREY, 0)
    assert robust.success and robust.psnr < plain.psnr and robust.survival > 0.8


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("foolbox:DDNAttack", {"steps": 30}),
        ("foolbox:LinfPGD", {"epsilons": [0.004, 0.008]}),
        ("foolbox:LinearSearchBlendedUniformNoiseAttack", {"steps": 50}),
        ("own_code:Speckle", {"strongest": 200}),
    ],
)
def test_other_peoples_attacks_get_our_margin_and_verdict(name, settings):
    model, _ = linear(2, seed=1)
    result = create(name, margin=3, **settings)(model, GREY, 0)
    assert result.success and model(result.images / 255) > 3
    assert model[1].weight.grad is None and model[1].weight.requires_grad


def test_our_detectors_run_in_foolbox_unchanged(detector, data):
    import foolbox

    patches = data.test.of_class(1, 3)
    model = foolbox.PyTorchModel(detector, bounds=(0, 1), device="cpu")
    *_, fooled = foolbox.attacks.LinfPGD(steps=20, rel_stepsize=0.1, random_start=False)(
        model, patches.images / 255, patches.labels, epsilons=0.02
    )
    assert fooled.all()


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("pdg", {}, "did you mean 'pgd'"),
        ("cw", {"step": 3}, "did you mean 'steps'"),
        ("cw", {"margin": -1}, "margin"),
        ("cw", {"survive": "jpg"}, "did you mean 'jpeg'"),
        ("foolbox:LinfPGD", {}, "epsilons"),
        ("foolbox:DDNAttack", {"stepz": 1}, "stepz"),
    ],
)
def test_wrong_settings_are_refused(name, settings, cause):
    with pytest.raises(rdfs.UsageError, match=cause):
        create(name, **settings)


def test_the_integer_attack_does_not_run_away_on_a_detector_of_noise(photos):
    detector = rdfs.load("bsnet-awgn")
    patches = rdfs.PatchDataset(photos, "awgn", split={"test": "img3.png"}).test.of_class(1, 6)
    result = create("integer", margin=10)(detector, patches.images, patches.labels)
    assert result.success_rate == 1 and result.median_psnr > 50


def test_the_integer_attack_keeps_up_with_cw_on_rough_slopes_and_plateaus(photos):
    detector = rdfs.load("bsnet-resize")
    patches = rdfs.PatchDataset(photos, "resize", split=(0, 0, 1)).test.of_class(1, 6)[[0, 2, 3]]
    ours, cw = (create(n, margin=10)(detector, patches.images, 1) for n in ("integer", "cw"))
    assert ours.success_rate == 1 and (cw.psnr - ours.psnr)[cw.success].mean() < 0.3


def test_pgd_soon_leaves_a_ball_that_cannot_reach_the_margin():
    result = create("pgd", margin=1000, epsilon=0.01, searches=0)(linear(5)[0], GREY, 0)
    assert not result.success and result.queries <= 3
