"""What a GPU changes, and what happens when a way to go faster fails on it."""

import copy
import gc
import weakref

import pytest
import torch
from helpers import KEY, QUICK_HEADS, Around, needs_cuda
from torch import nn
from torch.overrides import TorchFunctionMode

import rdfs
from rdfs.attacks import Ensemble, FeatureDescent, create
from rdfs.core.compute import distributed
from rdfs.training import Recipe, cuda_graph, dense_heads, precision
from rdfs.training.optimisers import Optimisers
from rdfs.training.recipes import network_recipe

CPU, CUDA = torch.device("cpu"), torch.device("cuda")


@pytest.mark.parametrize("pool", [10, 600, 3000, 7000, 30_000, 10**6])
@pytest.mark.parametrize("changes", [{}, {"patches": 20_000}, {"patches": 10**6}])
def test_a_gpu_never_takes_fewer_steps_or_patches_than_a_cpu(pool, changes):
    info = rdfs.models.create("bsnet").info
    on_cpu, on_gpu = (network_recipe(info, device, pool, changes) for device in (CPU, CUDA))
    assert on_gpu.steps >= on_cpu.steps
    assert on_gpu.patches >= on_cpu.patches
    assert (on_gpu.batch_size == 256) == (pool >= 30_000 and not changes)


def notices(caplog):
    return [message for message in caplog.messages if message.startswith("going on without")]


def scores_after_training(model, data, device, **settings):
    trained = rdfs.train(model, data, device=device, patches=320, **settings)
    return rdfs.score(trained, data.test.images)


class Refusing(TorchFunctionMode):
    """A card on which some convolutions fail."""

    def __init__(self, refuses):
        super().__init__()
        self.refuses = refuses

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.conv2d and self.refuses(args[0]):
            raise RuntimeError("GET was unable to find an engine to execute this computation")
        return function(*args, **kwargs or {})


def test_training_goes_on_in_float32_if_16_bits_fail(data, device, caplog, monkeypatch):
    monkeypatch.setattr(precision, "fast_dtype", lambda device: torch.bfloat16)
    expected = scores_after_training("hardnet", data, device, mixed_precision=False)
    with Refusing(lambda maps: maps.dtype == torch.bfloat16):
        assert torch.allclose(scores_after_training("hardnet", data, device), expected, atol=1e-3)
    (notice,) = notices(caplog)
    assert "16-bit" in notice


def test_every_job_goes_on_in_the_default_layout_if_channels_last_fails(data, device, caplog):
    if device == "mps":
        pytest.skip("MPS has the default layout anyway")
    expected = scores_after_training("hardnet", data, device, mixed_precision=False)
    images = data.test.of_class(1, 2).images
    with Refusing(lambda maps: not maps.is_contiguous()):
        scores = scores_after_training("hardnet", data, device, mixed_precision=False)
        assert torch.allclose(scores, expected, atol=0.05)
        assert len(notices(caplog)) == 1
        assert (rdfs.score(rdfs.load("bsnet-median", device=device), images) > 0).all()
        assert create("pgd")(rdfs.load("bsnet-median", device=device), images, 1).success.all()
    assert all("channels-last" in notice for notice in notices(caplog))


def test_training_and_heads_go_on_if_the_fused_optimiser_fails(data, device, caplog, monkeypatch):
    def step(self, *arguments):
        if self.defaults["fused"]:
            raise RuntimeError("no kernel image is available for execution on the device")
        return working(self, *arguments)

    expected = scores_after_training("hardnet", data, device, mixed_precision=False)
    working = torch.optim.AdamW.step
    monkeypatch.setattr(torch.optim.AdamW, "step", step)
    scores = scores_after_training("hardnet", data, device, mixed_precision=False)
    assert torch.allclose(scores, expected, atol=0.05)
    caplog.clear()
    rdfs.protect(rdfs.load("bsnet-median"), data, key=KEY, device=device, **QUICK_HEADS)
    (notice,) = notices(caplog)
    assert "fused" in notice


@needs_cuda
@pytest.mark.parametrize("failing", [1, 2], ids=["gradients", "update"])
def test_a_capture_that_fails_falls_back_to_eager_steps(data, failing, caplog, monkeypatch):
    def capture_with_a_wait(self, function, *inputs):
        def waiting(*inputs):
            function(*inputs)
            torch.ones((), device="cuda").item()

        captures.append(self)
        capture(self, waiting if len(captures) == failing else function, *inputs)

    expected = scores_after_training("hardnet", data, "cuda", mixed_precision=False)
    capture, captures = cuda_graph.Graphed._capture, []
    monkeypatch.setattr(cuda_graph.Graphed, "_capture", capture_with_a_wait)
    scores = scores_after_training("hardnet", data, "cuda", mixed_precision=False)
    assert torch.allclose(scores, expected, atol=1e-3)
    (notice,) = notices(caplog)
    assert "CUDA graphs" in notice
    assert torch.rand(1, device="cuda").isfinite()


@needs_cuda
def test_graphs_are_freed_when_training_ends(data, monkeypatch):
    def recorded(self, *arguments):
        graphs.append(weakref.ref(self))
        capture(self, *arguments)

    capture, graphs = cuda_graph.Graphed._capture, []
    monkeypatch.setattr(cuda_graph.Graphed, "_capture", recorded)
    monkeypatch.setattr(precision, "fast_dtype", lambda device: torch.float32)
    monkeypatch.setattr(dense_heads, "fast_dtype", lambda device: torch.float32)
    gc.disable()
    try:
        trained = rdfs.train("hardnet", data, patches=192, harden=True, device="cuda")
        rdfs.protect(
            trained, data, key=KEY, k=9, device="cuda", **QUICK_HEADS | {"cached_patches": 8}
        )
        assert len(graphs) >= 4
        assert not any(graph() for graph in graphs)
    finally:
        gc.enable()


@pytest.mark.parametrize("kind", ["network", "classical", "switching", "own"])
def test_training_against_any_detector_on_any_device(kind, detector, data, device, caplog):
    against = {
        "network": lambda: detector,
        "classical": lambda: rdfs.load("spam-median"),
        "switching": lambda: rdfs.defend(detector, data, "switching", others=[detector], key=KEY),
        "own": lambda: Around(detector, lambda net, x: net(x) if x.max() > 0 else -net(x)),
    }[kind]()
    where = next(against.buffers()).device
    settings = {"attack_psnr": 50, "attack_steps": 1, "patches": 24, "batch_size": 4}
    trained = rdfs.train("hardnet", data, against=against, device=device, **settings)
    assert rdfs.score(trained, data.test.images).isfinite().all()
    assert next(against.buffers()).device == where
    assert not notices(caplog)


def test_detectors_on_different_devices_work_together(detector, data, device):
    there, attack = rdfs.load("median-hardened", device=device), create("fgsm", linf=2)
    expected = rdfs.transfer([detector, rdfs.load("median-hardened")], {}, data, attack, patches=4)
    for sources in ([detector, there], [there, detector]):
        mixed = rdfs.transfer(sources, {"here": detector, "there": there}, data, attack, patches=4)
        assert mixed.success.value == expected.success.value
    images = data.test.images[:3]
    assert rdfs.score(Ensemble([there, detector]), images).shape == (3,)
    features = there.extract(images / 255).detach().cpu()
    assert FeatureDescent()(there.head, features, rdfs.score(there, images) > 0).success.all()


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "Invalid buffer size: 12.00 GB",
    ],
)
@pytest.mark.parametrize("name", ["fgsm", "foolbox:LinfPGD"])
def test_every_librarys_lack_of_memory_halves_the_batch(message, name, detector, data):
    def cramped(net, x):
        if len(x) > 2 and x.requires_grad:
            raise RuntimeError(message)
        return net(x)

    attack = create(name, batch_size=4, **({"epsilons": [0.02], "steps": 5} if ":" in name else {}))
    assert attack(Around(detector, cramped), data.test.of_class(0, 5).images, 0).success.any()


def test_an_attack_repeats_on_any_device(data, device):
    detector, images = rdfs.load("median", device=device), data.test.of_class(1, 3).images
    attack = create("integer", steps=8, psnr=50, survive="shift:1", draws=1)
    first = attack(detector, images, 1)
    assert (first.psnr >= 50).all()
    plain = create("integer", steps=8)
    assert torch.equal(plain(detector, images, 1).images, plain(detector, images, 1).images)


def test_the_loss_scale_of_float16_is_resumed(device):
    def optimisers():
        weight = nn.Parameter(torch.ones(2, device=device))
        return Optimisers([weight], Recipe(), torch.float16, capturable=False)

    first, second = optimisers(), optimisers()
    for factor in (torch.inf, 1):
        first.zero_grad()
        first.scaler.scale(factor * first.weights[0].sum()).backward()
        first.step()
    second.restore(first.state())
    assert second.scaler.state_dict() == first.scaler.state_dict()
    assert second.scaler.get_scale() == 2**15


@needs_cuda
def test_a_classical_head_keeps_its_numbers_on_the_host(data):
    on_gpu, images = rdfs.load("spam-median", device="cuda"), data.test.images[:2]
    expected = rdfs.score(on_gpu, images)
    head = copy.deepcopy(on_gpu.head.layers.state_dict())
    on_gpu.head.layers.vectors.zero_()
    assert torch.equal(rdfs.score(on_gpu, images), expected)
    on_gpu.head.layers.load_state_dict(head | {"bias": head["bias"] + 1})
    assert torch.allclose(rdfs.score(on_gpu, images), expected + 1)


@pytest.mark.parametrize(("others_gpu", "shared"), [(0, True), (1, False)])
def test_ranks_find_out_whether_they_share_a_gpu(others_gpu, shared, monkeypatch):
    def gather(everyone, own):
        everyone[:] = own, (*own[:2], others_gpu)

    monkeypatch.setattr(distributed.distributed, "get_backend", lambda: "cpu:gloo,cuda:nccl")
    monkeypatch.setattr(distributed.distributed, "get_world_size", lambda: 2)
    monkeypatch.setattr(distributed.distributed, "all_gather_object", gather)
    assert distributed._ranks_share_a_gpu.__wrapped__(torch.device("cuda", 0)) == shared
