import argparse

import numpy as np
import pytest
import safetensors.torch
import torch
from helpers import KEY, Around, noise, save
from own_networks import MEAN, STD, TINY_HEADS, ColourNet, class_folders, tinted, wrapped
from PIL import Image
from torch import nn
from torchvision import models, transforms

import rdfs


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("set"))


@pytest.fixture(scope="module")
def images(folder):
    return rdfs.ImageDataset(folder, size=32)


def test_a_file_gets_the_logits_of_the_real_preprocessing(device):
    torch.manual_seed(0)
    network, photo = models.resnet18(num_classes=2).eval(), noise(0, (90, 70, 3))
    steps = [transforms.Resize((40, 40)), transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    sample = transforms.Compose(steps)(Image.fromarray(photo))[None]
    expected = network(sample).detach()
    mine = rdfs.wrap(network, features="avgpool", size=40, mean=MEAN, std=STD).to(device)
    pixels = torch.from_numpy(photo).permute(2, 0, 1)[None].to(device) / 255
    with torch.backends.cudnn.flags(allow_tf32=False):
        for logits in (mine(pixels), mine.head(mine.extract(pixels))):
            torch.testing.assert_close(logits.cpu(), expected, atol=1e-4, rtol=1e-4)
    assert rdfs.detect(mine, photo).score == pytest.approx(expected.diff().item(), abs=1e-4)
    assert mine.feature_count() == 512


def test_a_wrong_layer_gets_the_likely_ones_and_one_that_is_bypassed_is_refused():
    network = models.resnet18(num_classes=2)
    with pytest.raises(rdfs.UsageError, match=r"no layer 'global_pool'.*avgpool"):
        rdfs.wrap(network, features="global_pool", size=32)
    with pytest.raises(rdfs.UsageError, match="goes round"):
        rdfs.wrap(network, features="layer4.1.conv1", size=32)


def test_grey_is_never_broadcast_but_a_network_may_repeat_it(data):
    mean = torch.tensor(MEAN).view(3, 1, 1)
    normalising = Around(ColourNet(), lambda inner, x: inner(x - mean))
    with pytest.raises(rdfs.ModelError, match="takes 3 channels"):
        rdfs.evaluate(normalising, data)
    with pytest.raises(rdfs.UsageError, match="channels differ"):
        rdfs.evaluate(rdfs.wrap(normalising), data)
    repeating = Around(ColourNet(), lambda inner, x: inner(x.repeat(1, 3, 1, 1) - mean))
    assert rdfs.wrap(repeating).info.input.channels == 1


def test_classes_are_matched_by_name(images):
    def accuracy(*channels, **names):
        return rdfs.evaluate(
            rdfs.wrap(ColourNet(channels), size=32, **names), images
        ).accuracy.value

    assert accuracy(2, 0, classes=("FAKE", "1_real")) == accuracy(0, 2) == 1
    assert accuracy(2, 0, classes=("fake", "camera"), pristine="camera") == 1
    assert accuracy(2, 0, classes=("real", "fake")) == 0
    with pytest.raises(rdfs.UsageError, match="cat, dog, but the data's are real, fake"):
        accuracy(0, 2, classes=("cat", "dog"))


SAVED = {
    "alone": lambda weights: weights,
    "data parallel": lambda weights: {f"module.{name}": t for name, t in weights.items()},
    "checkpoint": lambda weights: {
        "epoch": 3,
        "best": np.float64(0.5),
        "args": argparse.Namespace(rate=1),
        "optimizer": {"state": {}},
        "model_state_dict": weights,
    },
    "lightning": lambda weights: {
        "state_dict": {f"net.{name}": t for name, t in weights.items()} | {"loss.w": torch.ones(1)}
    },
}


@pytest.mark.parametrize("form", [*SAVED, "safetensors"])
def test_plain_weights_load_into_a_copy_of_the_network(tmp_path, form):
    weights, path = ColourNet((1, 2)).state_dict(), tmp_path / f"weights.{form}"
    if form in SAVED:
        torch.save(SAVED[form](weights), path)
    else:
        safetensors.torch.save_file(weights, path)
    x, net = torch.rand(2, 3, 32, 32), ColourNet()
    parts = rdfs.wrap(features=nn.Sequential(net.conv, net.pool, nn.Flatten()), head=net.fc)
    for code in (net, wrapped(), *([] if form == "lightning" else [parts])):
        torch.testing.assert_close(rdfs.load(path, model=code)(x), ColourNet((1, 2))(x))
    assert torch.equal(net(x), ColourNet()(x))


def test_weights_that_do_not_fit_or_could_run_code_are_refused(tmp_path):
    weights, path = ColourNet().state_dict(), tmp_path / "weights.pth"
    cases = [
        (ColourNet((0, 1, 2)).state_dict(), r"fc.weight has shape \(3, 6\) in the file"),
        (weights | {"extra.weight": torch.ones(1)}, "extra.weight"),
        (ColourNet(), "can run code"),
    ]
    for content, words in cases:
        torch.save(content, path)
        with pytest.raises(rdfs.InputError, match=words):
            rdfs.load(path, model=wrapped())
    with pytest.raises(rdfs.InputError, match="onnx2torch"):
        rdfs.load(tmp_path / "model.onnx", model=wrapped())


def test_a_protected_network_keeps_its_order_and_loads_with_the_bare_code(images, tmp_path, device):
    mine = rdfs.wrap(
        ColourNet(), features="pool", size=32, mean=0.5, std=0.25, classes=("fake", "real")
    )
    keyed = rdfs.protect(mine, images, key=KEY, k=6, device=device, **TINY_HEADS).cpu()
    assert rdfs.evaluate(keyed, images).accuracy.value == 1
    keyed.save(tmp_path / "keyed")
    x = images.test.images / 255
    logits = rdfs.load(tmp_path / "keyed", model=ColourNet())(x)
    assert torch.equal(logits, keyed(x)) and torch.equal(logits.argmax(1), 1 - images.test.labels)


def test_training_follows_the_networks_own_order(images, device):
    network = ColourNet((1, 1))
    mine = rdfs.wrap(network, size=32, mean=0.5, std=0.1, classes=("fake", "real"))
    rdfs.train(mine, images, patches=1600, learning_rate=0.02, device=device)
    assert torch.equal(mine.cpu()(images.test.images / 255).argmax(1), 1 - images.test.labels)


def test_an_attacked_file_keeps_its_size_and_fools_the_real_preprocessing(run, tmp_path):
    torch.save(ColourNet().state_dict(), "weights.pth")
    save(tmp_path / "in" / "a.png", tinted(0, 2, (70, 100)))
    code = ("--model", "own_networks:wrapped")
    status, out, _ = run("attack", "weights.pth", "in", *code, "--out", "out")
    attacked = Image.open("out/a.png")
    assert status == 0 and "fooled on 100" in out and attacked.size == (100, 70)
    sample = transforms.ToTensor()(transforms.Resize((32, 32))(attacked))
    assert ColourNet()(sample[None]).argmax() == 1


@pytest.mark.parametrize("name", rdfs.models.ARCHITECTURES)
@pytest.mark.parametrize("side", [43, 50, 96])
def test_built_in_networks_take_colour_at_any_size(name, side):
    detector = rdfs.models.create(name, patch_size=side, channels=3).eval()
    x = torch.rand(2, 3, side, side, requires_grad=True)
    detector.suspicion(x).sum().backward()
    assert x.grad.flatten(2).any(dim=2).all()


def test_timm_starts_from_given_weights_and_its_file_needs_no_code(images, tmp_path, device):
    timm = pytest.importorskip("timm")
    torch.manual_seed(0)
    published = timm.create_model("test_resnet").state_dict()
    safetensors.torch.save_file(published, weights := tmp_path / "published.safetensors")
    x = images.test.images / 255
    for settings in ({"frozen": True}, {"patches": 64}):
        detector = rdfs.train(
            "timm:test_resnet", images, pretrained=weights, device=device, **settings
        ).cpu()
        moved = (detector.features.module.conv1[0].weight - published["conv1.0.weight"]).abs().max()
        if "frozen" in settings:
            assert moved == 0 and rdfs.evaluate(detector, images).accuracy.value == 1
        else:
            assert 0 < moved < 1e-3 and detector.info.recipe["optimiser"] == "adamw"
        detector.save(tmp_path / "saved", force=True)
        torch.testing.assert_close(rdfs.load(tmp_path / "saved")(x), detector(x))
    for name in ("resnet1", "hf-hub:someone/model", "resnet18.x/y"):
        with pytest.raises(rdfs.UsageError, match="timm has no network"):
            rdfs.models.create(f"timm:{name}")


def test_a_network_that_views_its_maps_and_gives_a_probability_works_in_both_parts(images):
    torch.manual_seed(0)
    layers = nn.ModuleDict({"conv": nn.Conv2d(3, 4, 8, stride=8), "fc": nn.Linear(64, 1)})
    network = Around(layers, lambda n, x: (500 * n.fc(n.conv(x).view(len(x), -1))).sigmoid())
    mine = rdfs.wrap(network, features="inner.conv", size=32)
    x = torch.from_numpy(noise(0, (60, 32, 32, 3))).permute(0, 3, 1, 2)
    expected = 500 * layers.fc(layers.conv(x / 255).flatten(1))[:, 0].detach()
    from_parts = mine.from_features(mine.extract(x / 255)).diff()[:, 0].detach()
    assert expected.abs().max() > 100
    for scores in (rdfs.score(mine, x), from_parts):
        torch.testing.assert_close(scores, expected, atol=1e-2, rtol=1e-4)
