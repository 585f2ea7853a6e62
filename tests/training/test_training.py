import ctypes

import numpy as np
import own_code
import pytest
import torch
from helpers import KEY, needs_cuda, noise

import rdfs
from rdfs.core.compute.distributed import DistributedContext
from rdfs.data.pool import sample_twins
from rdfs.models import create
from rdfs.models.photo.pooling import texture_power
from rdfs.training import Recipe, epochs, precision
from rdfs.training.muon import Muon
from rdfs.training.objective import make_train_step
from rdfs.training.recipes import head_recipe, network_recipe


def same_weights(a, b):
    return all(torch.equal(x, b.state_dict()[name]) for name, x in a.state_dict().items())


@pytest.mark.parametrize("name", rdfs.models.ARCHITECTURES)
def test_the_defaults_learn(name, data, device):
    detector = rdfs.train(name, data, patches=1280, batch_size=16, device=device)
    assert not detector.training and detector.info.task == "median:5"
    assert rdfs.evaluate(detector, data).auc > 0.85


@pytest.mark.parametrize("model", ["own_code:network", "own_code:unsplit"])
def test_own_networks_train(model, data, device):
    detector = rdfs.train(model, data, patches=3200, learning_rate=0.02, device=device)
    assert rdfs.evaluate(detector, data).accuracy.value > 0.8


def test_an_own_first_layer_sees_float32_and_the_rest_16_bits(data, device, monkeypatch):
    monkeypatch.setattr(precision, "fast_dtype", lambda device: torch.bfloat16)
    mine, seen = own_code.network(), {}
    for layer in (mine.features.conv, mine.head.layers):
        seen[layer] = set()
        layer.register_forward_hook(
            lambda layer, _, output: seen.get(layer, set()).update([output.dtype] * layer.training)
        )
    rdfs.train(mine, data, patches=64, device=device)
    assert [*seen.values()] == [{torch.float32}, {torch.bfloat16}]


def test_a_seed_repeats_and_leaves_the_callers_random_state(data, device):
    state = torch.get_rng_state()
    with torch.no_grad():
        a, b, c = (
            rdfs.train("bsnet", data, patches=64, seed=seed, device=device) for seed in (0, 0, 1)
        )
    assert same_weights(a, b) and not same_weights(a, c)
    assert torch.equal(state, torch.get_rng_state())


def test_an_interrupted_run_resumes_to_the_same_weights(data, device, tmp_path, monkeypatch):
    settings = {"patches": 256, "epoch": 64, "resume": tmp_path / "state", "device": device}
    unbroken = rdfs.train("tracenet", data, **settings)
    validate, calls = epochs._validate, []

    def interrupt_the_third(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return validate(*arguments)

    monkeypatch.setattr(epochs, "_validate", interrupt_the_third)
    with pytest.raises(KeyboardInterrupt):
        rdfs.train("tracenet", data, **settings)
    with pytest.raises(rdfs.InputError, match="other images or settings"):
        rdfs.train("tracenet", data, seed=1, **settings)
    assert same_weights(rdfs.train("tracenet", data, **settings), unbroken)
    assert len(calls) == 3 + 2 and not settings["resume"].exists()


def test_training_stops_early_and_keeps_the_best_epoch(data, monkeypatch):
    accuracies, weights = iter([0.6, 0.9, 0.7, 0.8]), []

    def validate(detector, *_):
        weights.append(detector.head.layers.weight.detach().to("cpu", copy=True))
        return next(accuracies), 1.0

    monkeypatch.setattr(epochs, "_validate", validate)
    settings = {"patches": 3200, "epoch": 32, "patience": 2, "schedule": "constant"}
    detector = rdfs.train("own_code:network", data, **settings)
    assert len(weights) == 4 and torch.equal(detector.head.layers.weight.cpu(), weights[1])


def test_normalisation_statistics_are_fixed_for_the_last_steps(data):
    detector = rdfs.train("own_code:network", data, patches=640, epoch=640)
    assert detector.features.norm.num_batches_tracked == 14


def test_a_detector_at_chance_is_reported(photos, caplog):
    data = rdfs.PatchDataset(photos, task=lambda image: image)
    detector = rdfs.train("own_code:network", data, patches=64)
    assert "no better than chance" in caplog.text
    assert "not shown to be better than chance" in str(rdfs.evaluate(detector, data))


def test_the_threshold_is_folded_into_the_logits(data, tmp_path):
    rdfs.train("bsnet", data, patches=64, false_alarms=0.25).save(tmp_path / "a")
    pristine = data.validation.images[data.validation.labels == 0]
    flagged = rdfs.load(tmp_path / "a")(pristine / 255).argmax(dim=1)
    assert flagged.sum() == len(pristine) // 4


def test_evaluation_leaves_out_images_seen_in_training(photos, data, caplog):
    detector = rdfs.train("own_code:network", data, patches=64)
    result = rdfs.evaluate(detector, rdfs.PatchDataset(photos, "median", split=(0, 0, 1)))
    assert (result.seen_images, result.accuracy.images) == (
        14,
        6,
    ) and "leaving out 14" in caplog.text
    with pytest.raises(rdfs.InputError, match="used to train"):
        rdfs.evaluate(detector, rdfs.PatchDataset(photos, "median", split={"test": "img1.png"}))


def test_the_paper_preset_has_the_published_recipes():
    detector = create("bcnet", preset="paper")
    network, head = (
        network_recipe(detector.info, torch.device("cpu"), 1, {}),
        head_recipe(detector, {}),
    )
    assert (network.batch_size, network.rate_at(0), len(network.epochs())) == (32, 1e-4, 4)
    assert (head.hidden, head.rate_at(0), len(head.epochs()), head.patience) == (
        (250,),
        1e-5,
        50,
        5,
    )
    assert network.optimiser == "adamw" and network.weight_decay == 0


def test_a_muon_step_is_near_the_gradients_polar_factor():
    weight = torch.nn.Parameter(torch.zeros(8, 4, 3, 3))
    weight.grad = torch.randn(8, 4, 3, 3, generator=torch.Generator().manual_seed(0))
    weight.grad[0] *= 20
    Muon([weight], 1.0, 0.0, torch.float32).step()
    left, _, right = torch.linalg.svd(weight.grad.flatten(1), full_matrices=False)
    assert torch.cosine_similarity(-weight.flatten(), (left @ right).flatten(), dim=0) > 0.97


@needs_cuda
def test_a_cuda_graph_takes_the_same_steps_as_eager_code(data):
    images, targets, _ = data.train.cut(sample_twins(data.train, 320, np.random.default_rng(0)))
    batches = list(zip(images.cuda().split(16), targets.cuda().split(16), strict=True))
    losses = []
    for graph in (True, False):
        detector = create("bsnet").cuda()
        train_step = make_train_step(
            detector, Recipe(patches=320), torch.float32, DistributedContext()
        )
        train_step = type(train_step)(
            detector, train_step.loss_of, train_step.recipe, torch.float32, graph=graph
        )
        losses.append([train_step(step, *batch).item() for step, batch in enumerate(batches)])
    assert losses[0] == pytest.approx(losses[1], abs=0.05)


def test_feature_dropout_hides_that_share_of_the_features_in_training(data):
    mine, hidden = own_code.network(), []
    mine.head.layers.register_forward_pre_hook(
        lambda layer, inputs: (
            hidden.append((inputs[0] == 0).float().mean().item()) if layer.training else None
        )
    )
    rdfs.train(mine, data, patches=320, feature_dropout=0.75)
    assert np.median(hidden) == pytest.approx(0.75, abs=0.05)


def test_a_library_call_leaves_the_allocator_alone(data, monkeypatch):
    called = []
    monkeypatch.setattr(ctypes, "CDLL", lambda name, *_, **__: called.append(name))
    rdfs.score(rdfs.train("hardnet", data, patches=32, device="cpu"), data.test.images)
    assert None not in called


def test_a_bag_comes_from_one_photo_and_weighs_by_the_edit(data):
    crops = sample_twins(data.train, 640, np.random.default_rng(0), bag=8)
    scenes = crops[..., 4].view(40, 16)
    assert (scenes == scenes[:, :1]).all() and len(scenes.unique()) > 3
    # Noise of rising contrast. Halving it changes as its square, and adding to it does not.
    grain = torch.randn(50, 1, 64, 64, generator=torch.Generator().manual_seed(0))
    patches = 0.5 + grain * torch.linspace(0.02, 0.2, 50).view(-1, 1, 1, 1)
    assert texture_power(patches, patches / 2 + 0.25) == 1.5
    assert texture_power(patches, patches + 0.02) == 0


def test_a_hardened_verdict_counts_every_patch_also_under_a_key(data, device):
    hardened = rdfs.train("hardnet", data, harden=True, patches=64, attack_steps=1, device=device)
    keyed = rdfs.protect(hardened, data, key=KEY, k=20, cached_patches=32, patches=256)
    photo = np.pad(noise(0), ((0, 128), (0, 0)))
    assert [rdfs.detect(each, photo).patches for each in (hardened, keyed)] == [8, 8]
    assert rdfs.detect(rdfs.train(hardened, data, patches=64), photo).patches == 4
