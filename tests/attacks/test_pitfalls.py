"""What every attack must get right, whatever the model and the caller do."""

import copy

import numpy as np
import pytest
import torch
from helpers import needs_cuda
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio
from torch import nn

import rdfs
from rdfs.attacks import ATTACKS, create

pytestmark = pytest.mark.parametrize("name", ATTACKS)


class Function(nn.Module):
    """A model without parameters."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def pictures(count=4, channels=1):
    generator = torch.Generator().manual_seed(0)
    return torch.randint(40, 216, (count, channels, 8, 8), dtype=torch.uint8, generator=generator)


def network(classes=2, channels=1):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        layers = [
            nn.Conv2d(channels, 4, 3),
            nn.BatchNorm2d(4),
            nn.Softplus(),
            nn.Dropout(),
            nn.Flatten(),
        ]
        model = nn.Sequential(*layers, nn.Linear(144, classes)).eval()
    model[0].weight.data *= 4
    model[-1].weight.data *= 40
    model[-1].bias.data -= model(pictures(33, channels) / 255).mean(dim=0).detach()
    return model


def predicted(model, images):
    logits = model(images / 255).reshape(len(images), -1)
    return logits.argmax(dim=1) if logits.shape[1] > 1 else (logits[:, 0] > 0).long()


def assert_fools(attack, model, images):
    labels = predicted(model, images)
    result = attack(model, images, labels)
    assert result.success.all() and result.images.dtype == torch.uint8
    assert (predicted(model, result.images) != labels).all()
    return result


@pytest.mark.parametrize("margin", [0, 20])
def test_the_saved_file_has_the_reported_margin_and_psnr(name, margin, tmp_path):
    model, images = network(), pictures()
    result = assert_fools(create(name, margin=margin), model, images)
    for row, label in enumerate(predicted(model, images)):
        rdfs.write_png(tmp_path / f"{row}.png", result.images[row, 0].numpy())
        saved = np.array(Image.open(tmp_path / f"{row}.png"))
        logits = model(torch.from_numpy(saved)[None, None] / 255)[0].detach()
        reached = (logits[1 - label] - logits[label]).item()
        assert margin < reached == pytest.approx(result.margin[row].item(), abs=1e-3)
        expected = peak_signal_noise_ratio(images[row, 0].numpy(), saved)
        assert result.psnr[row].item() == pytest.approx(expected)


def test_a_sample_gets_the_same_result_in_any_batch(name):
    model, images, attack = network(), pictures(33), create(name)
    everyone = assert_fools(attack, model, images)
    for count in (1, 2):
        few = assert_fools(attack, model, images[-count:])
        assert torch.allclose(few.psnr, everyone.psnr[-count:], atol=0.5)
    assert attack(model, images[:0], []).images.shape == (0, 1, 8, 8)


def test_a_sample_on_the_boundary_is_moved_clear_of_it(name):
    model, images = network(), pictures(3)
    model[-1].bias.data -= model(images[:1] / 255)[0].detach()
    for batch in (images[:1], images):
        for label in (0, 1):
            result = create(name)(model, batch, label)
            assert result.success[0] and result.margin[0] > 4e-4


def test_a_model_in_training_mode_is_left_as_it_was_even_after_an_error(name):
    images, model = pictures(), network()
    labels, expected = predicted(model, images), assert_fools(create(name), model, images)
    model.train()[2].eval()
    model[0].weight.grad = torch.ones_like(model[0].weight)
    before = copy.deepcopy(model.state_dict())
    assert torch.equal(create(name)(model, images, labels).images, expected.images)
    model.register_forward_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        create(name)(model, images, labels)
    assert [layer.training for layer in model] == [True, True, False, True, True, True]
    assert all(torch.equal(value, before[key]) for key, value in model.state_dict().items())
    assert (model[0].weight.grad == 1).all() and model[-1].weight.grad is None


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_it_works_where_gradients_are_off(name, context):
    model = network()
    with context():
        assert_fools(create(name), model, pictures())


@pytest.mark.parametrize(
    "kind", ["one logit", "five classes", "colour", "negative", "scaled", "double"]
)
def test_it_takes_any_classifier(name, kind):
    two, one = network(), network(1)
    doubled = network().double()
    doubled.register_forward_pre_hook(lambda _, inputs: inputs[0].double())
    model = {
        "one logit": Function(lambda x: one(x)[:, 0]),
        "five classes": network(5),
        "colour": network(channels=3),
        "negative": Function(lambda x: two(x) - 200),
        "scaled": Function(lambda x: two(x) * 1000),
        "double": doubled,
    }[kind]
    assert_fools(create(name), model, pictures(channels=3 if kind == "colour" else 1))


def test_it_reaches_a_target_class(name):
    model, images = network(4), pictures()
    labels = predicted(model, images)
    result = create(name)(model, images, labels, target=(labels + 1) % 4)
    assert result.success.sum() >= (2 if name == "fgsm" else 4)
    assert (predicted(model, result.images) == (labels + 1) % 4)[result.success].all()


@pytest.mark.parametrize(
    "squash", [lambda z: z.softmax(dim=1), lambda z: z.diff().sigmoid()], ids=["softmax", "sigmoid"]
)
def test_probabilities_are_attacked_as_their_logits_are(name, squash):
    model, images, attack = network(), pictures(), create(name, margin=20)
    expected = assert_fools(attack, model, images)
    result = attack(Function(lambda x: squash(model(x))), images, predicted(model, images))
    assert result.success.all()
    assert torch.allclose(result.psnr, expected.psnr, atol=0.5)


@pytest.mark.parametrize("kind", ["own sigmoid", "detached", "rounded"])
def test_a_model_without_useful_gradients_points_to_the_black_box_attack(name, kind):
    model, images = network(), pictures()
    hidden = Function(
        {
            "own sigmoid": lambda x: 1 / (1 + (-model(x).diff()).exp()),
            "detached": lambda x: model(x).detach(),
            "rounded": lambda x: model((x * 255).round() / 255),
        }[kind]
    )
    if name == "blackbox":
        assert create(name)(hidden, images, predicted(model, images)).success.all()
    else:
        with pytest.raises(rdfs.ModelError, match="blackbox"):
            create(name)(hidden, images, predicted(model, images))


@pytest.mark.parametrize("trouble", ["constant", "nan", "nan once changed"])
def test_a_hopeless_sample_fails_alone_and_keeps_its_image(name, trouble):
    model, images = network(), pictures()
    labels = predicted(model, images)
    images[0], labels[0] = 0, 0

    def logits(x):
        dark = x.mean(dim=(1, 2, 3))[:, None] < 0.35
        changed = x.flatten(1).any(dim=1, keepdim=True)
        stuck = torch.tensor([9.0, 0]) + (trouble != "constant") * x.flatten(1)[:, :2]
        broken = {"constant": False, "nan": True, "nan once changed": changed}[trouble]
        return torch.where(dark, stuck.masked_fill(torch.as_tensor(broken), torch.nan), model(x))

    settings = {"steps": 2} if "ifgsm" in name else {}
    result = create(name, **settings)(Function(logits), images, labels)
    assert result.success.tolist() == [False, True, True, True]
    assert not result.success[0] and not result.images[0].any() and not result.misclassified[0]


def test_a_sample_that_was_wrong_before_is_marked_and_not_counted(name):
    model, images = network(), pictures()
    labels = predicted(model, images)
    labels[1] = 1 - labels[1]
    result = create(name)(model, images, labels)
    assert (
        result.misclassified.tolist() == (~result.success).tolist() == [False, True, False, False]
    )
    assert torch.equal(result.images[1], images[1]) and result.success_rate == 1


def test_floats_work_and_wrong_input_is_refused(name):
    model, images, attack = network(), pictures(), create(name)
    expected, labels = assert_fools(attack, model, images), predicted(model, images)
    assert torch.equal(attack(model, images.numpy() / 255, labels.tolist()).images, expected.images)
    for wrong, classes, cause in [
        (images.float(), labels, r"run from 4\d to 21\d"),
        (images / 127 - 1, labels, "run from -0.6"),
        (images[:, 0], labels, "N×C×H×W"),
        (images, labels[:2], "each of 4"),
        (images, labels + 2, "2 classes"),
    ]:
        with pytest.raises(rdfs.UsageError, match=cause):
            attack(model, wrong, classes)


def test_a_seed_repeats_and_leaves_the_callers_random_state(name):
    model, images, state = network(), pictures(), torch.get_rng_state()
    attack = create(name, seed=3, diversity=0.3)
    a, b = (attack(model, images, predicted(model, images)) for _ in range(2))
    assert torch.equal(a.images, b.images) and torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("budget", [{"psnr": 35}, {"linf": 3}])
def test_a_budget_is_kept_and_used(name, budget):
    model, images = network(), pictures()
    labels = predicted(model, images)
    result = create(name, **budget)(model, images, labels)
    change = (result.images.int() - images).abs().max()
    assert result.psnr.min() >= budget.get("psnr", 0) and change <= budget.get("linf", 255)
    assert (result.margin > -model(images / 255).diff()[:, 0].abs()).all()


@needs_cuda
def test_model_and_images_may_lie_on_different_devices(name):
    images, model = pictures(), network()
    labels = predicted(model, images)
    on_cpu = create(name)(copy.deepcopy(model).cuda(), images, labels)
    on_gpu = create(name)(model, images.cuda(), labels)
    assert on_gpu.images.is_cuda and on_gpu.success.all()
    assert (predicted(model, on_cpu.images) != labels).all()
