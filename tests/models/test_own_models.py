"""Other people's models are read rightly, or refused, by every call that takes one."""

import copy
import json
from collections import namedtuple

import cv2
import numpy as np
import own_code
import pytest
import torch
from helpers import QUICK_HEADS, Around
from torch import nn

import rdfs
from rdfs.attacks import create

Output = namedtuple("Output", ["features", "logits"])
FORMS = {
    "one logit": lambda net, x: net(x).diff()[:, 0],
    "squeezed": lambda net, x: net(x).diff().squeeze(),
    "pooled map": lambda net, x: net(x)[..., None, None],
    "sigmoid": lambda net, x: net(x).diff().sigmoid(),
    "one less a sigmoid": lambda net, x: 1 - torch.sigmoid(-net(x).diff()),
    "clamped sigmoid": lambda net, x: net(x).diff().sigmoid().clamp(1e-7, 1 - 1e-7),
    "a sigmoid each": lambda net, x: net(x).sigmoid(),
    "softmax": lambda net, x: nn.Softmax(dim=1)(net(x)),
    "a column of a softmax": lambda net, x: net(x).softmax(dim=1)[:, 1],
    "log-softmax": lambda net, x: net(x).log_softmax(dim=1),
    "tuple": lambda net, x: (net(x), net.features(x)),
    "loss first": lambda net, x: [x.mean(), net(x), None],
    "mapping": lambda net, x: {"features": net.features(x), "logits": net(x)},
    "one key": lambda net, x: {"out": net(x)},
    "attribute": lambda net, x: Output(net.features(x), net(x)),
    "in place": lambda net, x: net(x.sub_(0.5).mul_(2) / 2 + 0.5),
}


@pytest.fixture(scope="module")
def images(data, detector):
    """Pristine and filtered patches. The detector is sure of the last two."""
    sure = data.test.images[(rdfs.score(detector, data.test.images) > 5) & (data.test.labels == 1)]
    return torch.cat([data.test.of_class(0, 4).images, sure[:2]])


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_output_gives_the_same_scores_verdict_and_attack(
    form, detector, images, photos
):
    mine, expected = Around(detector, FORMS[form]), rdfs.score(detector, images)
    for model in (mine, rdfs.wrap(mine)):
        assert torch.allclose(rdfs.score(model, images), expected, atol=0.02)
    assert rdfs.detect(mine, photos / "img1.png").verdict == "pristine"
    attacked = create("integer", margin=5, steps=30)(mine, images[-2:], 1)
    assert attacked.success.all()
    assert (rdfs.score(detector, attacked.images) < -5).all()


def test_a_saturated_sigmoid_keeps_its_gradient(detector, images):
    steep = Around(detector, lambda net, x: (100 * net(x).diff()).sigmoid())
    assert (steep(images[-2:] / 255) == 1).all()
    assert create("integer")(steep, images[-2:], 1).success.all()


@pytest.mark.real_machine
def test_probabilities_from_hidden_code_give_the_right_verdicts(detector, images):
    def as_in_compiled_code(net, x):
        with torch._C.DisableTorchFunction():
            return net(x).diff().sigmoid()

    hidden = Around(detector, as_in_compiled_code)
    assert torch.equal(rdfs.score(hidden, images) > 0, rdfs.score(detector, images) > 0)


@pytest.mark.real_machine
def test_an_exported_network_is_scored_attacked_and_audited_as_its_source(data, images):
    layers = nn.Conv2d(1, 4, 5, 4), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(900, 2)
    network, any_batch = nn.Sequential(*layers).eval(), ({0: torch.export.Dim.DYNAMIC},)
    exported = torch.export.export(network, (images / 255,), dynamic_shapes=any_batch).module()
    scores = rdfs.score(network, images)
    assert torch.allclose(rdfs.score(exported, images), scores, atol=1e-5)
    attack = create("fgsm")
    assert torch.equal(*(attack(m, images, scores > 0).success for m in (exported, network)))
    small = {"quick": True, "patches": 2, "framed": 0, "probed": 0, "networks": 1, "steps": 2}
    audits = [
        rdfs.audit(model, data, level="patch", budgets=[50], device="cpu", **small)
        for model in (exported, network)
    ]
    assert audits[0]["clean"]["detection"] == audits[1]["clean"]["detection"]


def test_a_logit_that_happens_to_lie_between_0_and_1_stays_a_logit(images):
    linear = nn.Sequential(nn.Flatten(), nn.Linear(64 * 64, 1))
    nn.init.zeros_(linear[1].weight), nn.init.constant_(linear[1].bias, 0.3)
    assert rdfs.score(linear, images).tolist() == pytest.approx([0.3] * len(images))


def test_a_network_that_ends_in_a_sigmoid_trains_as_it_would_without(data):
    plain = own_code.network()
    squashed = copy.deepcopy(plain)
    squashed = rdfs.wrap(
        features=squashed.features, head=nn.Sequential(squashed.head.layers, nn.Sigmoid())
    )
    settings = {"patches": 320, "learning_rate": 0.02, "mixed_precision": False}
    scores = [
        rdfs.score(rdfs.train(m, data, **settings), data.test.images) for m in (plain, squashed)
    ]
    assert torch.allclose(*scores, atol=1e-3)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda net, x: x, r"shape \(\d+, 1, 64, 64\)"),
        (lambda net, x: net(x).mean(), r"shape \(\)"),
        (lambda net, x: net(x).detach().cpu().numpy(), "ndarray"),
        (lambda net, x: (net.features(x), net(x)), r"cannot tell the logits.*1728"),
        (lambda net, x: net(x) * torch.nan, "NaN"),
    ],
    ids=["mask", "scalar", "array", "features first", "nan"],
)
def test_an_output_that_is_no_verdict_is_refused_everywhere(
    function, cause, detector, data, images, photos
):
    mine, photo = Around(copy.deepcopy(detector), function), rdfs.read_image(photos / "img1.png")
    calls = [
        lambda: rdfs.score(mine, images),
        lambda: rdfs.evaluate(mine, data),
        lambda: rdfs.detect(mine, photo),
        lambda: rdfs.heatmap(mine, photo),
        lambda: create("pgd", steps=1)(mine, images, 1),
        lambda: rdfs.attack_photos(mine, [photo], create("fgsm")),
        lambda: rdfs.transfer(mine, {"other": detector}, data, create("fgsm"), patches=1),
        lambda: rdfs.audit(mine, data, quick=True),
        lambda: rdfs.train(mine, data, patches=32),
    ]
    for call in calls:
        with pytest.raises(rdfs.ModelError, match=cause):
            call()


def test_five_logits_have_no_score(detector, images):
    with pytest.raises(rdfs.ModelError, match=r"shape \(\d+, 5\)"):
        rdfs.score(Around(detector, lambda net, x: net.features(x)[:, :5]), images)


def test_floats_score_as_their_bytes_do_and_others_are_refused(detector, images):
    expected = rdfs.score(detector, images)
    for floats in (images / 255, images.numpy() / 255):
        assert torch.equal(rdfs.score(detector, floats), expected)
    for wrong, cause in [
        (images.float(), "run from"),
        (images.long(), "int64"),
        (images[0], "N×C"),
    ]:
        with pytest.raises(rdfs.UsageError, match=cause):
            rdfs.score(detector, wrong)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 0.5), (torch.float64, 1e-3)])
def test_half_and_double_weights(dtype, tolerance, detector, data, images, tmp_path):
    converted, expected = copy.deepcopy(detector).to(dtype), rdfs.score(detector, images)
    mine = rdfs.wrap(features=converted.features, head=converted.head.layers)
    for model in (converted, mine, nn.Sequential(converted.features, converted.head.layers)):
        assert torch.allclose(rdfs.score(model, images), expected, atol=tolerance)
    assert create("integer", margin=1, steps=30)(mine, images[-2:], 1).success.all()
    own = rdfs.train(own_code.network().to(dtype), data, patches=1600, learning_rate=0.02)
    protected = rdfs.protect(own.to(dtype), data, key=rdfs.Key.throwaway(0, 0), k=30, **QUICK_HEADS)
    assert rdfs.evaluate(protected, data).auc > 0.8


@pytest.mark.parametrize(
    "parallel",
    [
        pytest.param(nn.DataParallel, marks=pytest.mark.real_machine),
        lambda net: torch.compile(net, backend="eager"),
    ],
)
def test_weights_saved_from_a_wrapper_load_without_it_and_the_reverse(
    parallel, detector, images, tmp_path
):
    network = own_code.unsplit()
    rdfs.wrap(parallel(network)).save(tmp_path / "a")
    rdfs.wrap(network).save(tmp_path / "b")
    plain = rdfs.load(tmp_path / "a", model=own_code.unsplit())
    wrapped = rdfs.load(tmp_path / "b", model=parallel(own_code.unsplit()))
    for loaded in (plain, wrapped):
        assert all(map(torch.equal, loaded.network.parameters(), network.parameters()))
    assert rdfs.wrap(parallel(detector)) is detector


def test_a_frozen_backbone_keeps_its_weights_and_statistics(data):
    mine = own_code.network()
    mine.features.requires_grad_(False)
    before, head = copy.deepcopy(mine.features.state_dict()), mine.head.layers.weight.clone()
    trained = rdfs.train(mine, data, patches=320).cpu()
    assert all(torch.equal(trained.features.state_dict()[name], before[name]) for name in before)
    assert not torch.equal(trained.head.layers.weight, head)


NOISY = {
    "input": lambda net, x: net(x + torch.randn_like(x) / 255),
    "logits": lambda net, x: net(x) + torch.randn(len(x), 2),
    "numpy": lambda net, x: net(x) * torch.tensor([1.0, np.random.uniform(0.5, 1.5)]),  # noqa: NPY002
    "sometimes": lambda net, x: net(x) + torch.tensor([3.0, 0]) * (torch.rand(()) < 0.3),
}


@pytest.mark.parametrize("name", ["integer", "pgd"])
@pytest.mark.parametrize("kind", NOISY)
def test_a_success_against_a_random_model_holds_in_new_draws(kind, name):
    linear = nn.Sequential(nn.Flatten(), nn.Linear(64, 2))
    weights = 100 * torch.randn(2, 64, generator=torch.Generator().manual_seed(0))
    linear[1].weight.data, linear[1].bias.data = (
        weights,
        torch.tensor([12.0, 2]) - weights.sum(1) / 2,
    )
    grey, noisy = torch.full((6, 1, 8, 8), 128, dtype=torch.uint8), Around(linear, NOISY[kind])
    result = create(name)(noisy, grey, 0)
    assert result.success.all()
    fooled = torch.stack([rdfs.score(noisy, result.images) > 0 for _ in range(300)])
    assert fooled.float().mean(dim=0).min() >= 0.9


def test_a_random_detector_is_fooled_on_a_photo_only_if_it_stays_so(detector, photos):
    photo = cv2.medianBlur(rdfs.read_image(photos / "img1.png")[:128, :128], 5)
    noisy = Around(detector, lambda net, x: net(x) + torch.randn(len(x), 2))
    (outcome,) = rdfs.attack_photos(noisy, [photo], create("integer", steps=15))
    assert outcome.success
    assert sum(rdfs.detect(noisy, outcome.pixels).verdict == "pristine" for _ in range(20)) >= 18


class Shifted(nn.Module):
    def __init__(self, inner, shift):
        super().__init__()
        self.inner, self.options = inner, {"shift": shift}

    def forward(self, x):
        return self.inner(x).diff() + self.options["shift"]


def test_a_study_tells_apart_models_that_differ_in_a_plain_attribute(detector, photos, tmp_path):
    models = [{"name": Shifted(detector, shift), "label": str(shift)} for shift in (0, 100)]
    clean = rdfs.run_study({"detectors": models}, images=photos, out=tmp_path)["clean"]
    assert clean[0]["false_alarms"]["value"] < 0.5
    assert clean[1]["false_alarms"]["value"] == 1


def test_identity_follows_what_no_clean_score_shows(detector):
    def with_gradient(scale):
        return rdfs.wrap(
            Around(detector, lambda net, x: net(x.detach() + scale * (x - x.detach())))
        )

    assert (
        with_gradient(1).fingerprint()
        == with_gradient(1).fingerprint()
        != with_gradient(2).fingerprint()
    )
    mine = own_code.network()
    before = mine.fingerprint()
    assert copy.deepcopy(mine).fingerprint() == before
    mine.features.requires_grad_(False)
    assert mine.fingerprint() != before


def test_each_file_of_a_command_can_name_its_own_code(run, photos, data):
    own_code.network().save("a")
    rdfs.wrap(own_code.unsplit()).save("b")
    command = ("transfer", photos, "--task", "median", "--source", "./a", "--target", "./b")
    command += ("--patches", 2, "--attack", "fgsm", "--json")
    status, out, _ = run(*command, "--model", "a=own_code:network", "--model", "own_code:unsplit")
    assert status == 0
    assert "./b" in json.loads(out)["targets"]
    status, _, errors = run(*command, "--model", "own_code:network", "--model", "own_code:unsplit")
    assert status == 2
    assert "FILE=" in errors

    second = rdfs.wrap(own_code.unsplit())
    both = rdfs.defend(own_code.network(), data, "ensemble", others=[second])
    both.save("both")
    codes = ("--model", "both=own_code:network", "--model", "both=own_code:unsplit")
    status, out, _ = run("detect", "./both", photos / "img1.png", *codes, "--json")
    assert json.loads(out)["score"] == pytest.approx(
        rdfs.detect(both, photos / "img1.png").score, abs=1e-4
    )
