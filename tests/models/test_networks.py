import json

import own_code
import pytest
import safetensors.torch
import torch
from torch import nn

import rdfs
from rdfs.core.disk.tensor_files import read_tensors, write_tensors
from rdfs.models import ARCHITECTURES, create
from rdfs.models.networks.layers import ConstrainedConv
from rdfs.models.networks.tracenet import Residuals

X = torch.randint(256, (3, 1, 64, 64), generator=torch.Generator().manual_seed(0)) / 255


def size(module):
    return sum(weight.numel() for weight in module.parameters())


@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.parametrize("side", [64, 128])
def test_every_network_has_the_interface_and_survives_saving(name, side, tmp_path):
    detector, x = create(name, patch_size=side).eval(), X.repeat(1, 1, side // 64, side // 64)
    logits = detector(x)
    assert logits.shape == (3, 2)
    assert torch.equal(detector.head(detector.features(x)), logits)
    detector.save(tmp_path / "a")
    state = torch.get_rng_state()
    loaded = rdfs.load(tmp_path / "a")
    assert torch.equal(state, torch.get_rng_state())
    assert not loaded.training and loaded.info.patch_size == side
    assert torch.allclose(loaded(x), logits, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "features", "body", "head"),
    [
        ("bsnet", 1728, 115_000, 23_871_490),
        ("bcnet", 3200, 1_584_000, 800_752),
        ("vgg", 2048, 14_714_000, 2049 * 4096 + 4097 * 4096 + 4097 * 2),
    ],
)
def test_the_paper_preset_has_the_published_sizes(name, features, body, head):
    detector = create(name, preset="paper")
    assert detector.feature_count() == features and size(detector.head) == head
    assert size(detector.features) == pytest.approx(body, rel=0.003)


@pytest.mark.parametrize("scale", [0, 1])
def test_the_constraint_holds_even_when_taps_sum_to_zero(scale):
    layer = ConstrainedConv(4, 5)
    layer.weight.data *= scale
    before, taps = layer.weight.clone(), layer.filters().flatten(1)
    assert torch.all(taps[:, 12] == -1) and torch.allclose(
        taps.sum(dim=1), torch.zeros(4), atol=1e-5
    )
    assert layer(X).isfinite().all() and torch.equal(layer.weight, before)


def test_one_grey_level_survives_mixed_precision():
    layer, bright = ConstrainedConv(4, 5), torch.full((1, 1, 5, 5), 250 / 255)
    bright[0, 0, 2, 2] = 251 / 255
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(bright).flatten().tolist() == pytest.approx([-1] * 4, abs=0.01)


def test_the_handwritten_gradient_agrees_with_finite_differences():
    x = torch.rand(2, 1, 5, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert torch.autograd.gradcheck(Residuals().double(), x.requires_grad_(), eps=1e-8)


def test_wrong_input_is_refused(detector):
    for wrong in (torch.rand(1, 1, 70, 64), torch.rand(1, 3, 64, 64), (X * 255).byte()):
        with pytest.raises(rdfs.UsageError, match="N×1×64×64"):
            detector(wrong)


@pytest.mark.parametrize("factory", [own_code.network, own_code.unsplit])
def test_own_network_is_loaded_with_own_code(factory, tmp_path):
    mine = rdfs.wrap(factory()).eval()
    mine.save(tmp_path / "a")
    assert torch.equal(rdfs.load(tmp_path / "a", model=factory())(X), mine(X))
    with pytest.raises(rdfs.UsageError, match="supply its code"):
        rdfs.load(tmp_path / "a")
    with pytest.raises(rdfs.InputError, match="do not fit"):
        rdfs.load(tmp_path / "a", model=nn.Linear(2, 2))


def test_a_file_from_any_device_loads_on_the_cpu(detector, device, tmp_path):
    rdfs.load("bsnet-median", device=device).save(tmp_path / "a")
    assert torch.equal(rdfs.load(tmp_path / "a")(X), detector(X))


def test_files_that_are_no_checkpoints_are_refused_with_the_cause(detector, tmp_path):
    path = tmp_path / "a.safetensors"
    detector.save(path)
    whole = path.read_bytes()
    torch.save(detector.state_dict(), path)
    for content, cause in [
        (path.read_bytes(), "pickle"),
        (b"\n<!DOCTYPE html><title>404</title>", "web page"),
        (whole[: len(whole) // 2], "cut short"),
        (b"", "cut short"),
        (safetensors.torch.save({"w": X}), "no rdfs metadata"),
        (safetensors.torch.save({"w": X}, {"rdfs": json.dumps([1])}), "without valid rdfs"),
    ]:
        path.write_bytes(content)
        with pytest.raises(rdfs.InputError, match=cause):
            rdfs.load(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 3}, "upgrade rdfs"),
        ({"architecture": "os:abort"}, "unknown model"),
        ({"patch_size": 1024, "settings": {"hidden": [8192] * 8}}, "do not fit"),
        ({"settings": {"hidden": [10**9]}}, "hidden"),
        ({"patch_size": "big"}, "patch_size"),
    ],
)
def test_wrong_metadata_is_refused(change, cause, tmp_path):
    tensors, header = read_tensors(rdfs.checkpoints.files()["bsnet-median"])
    write_tensors(tmp_path / "a", tensors, header | change, force=True)
    with pytest.raises(rdfs.InputError, match=cause):
        rdfs.load(tmp_path / "a")
