"""What a GPU changes, and what happens when a way to go faster fails on it."""

import copy
import gc
import subprocess
import sys
import weakref

import own_code
import pytest
import torch
from conftest import QUICK_HEADS, Around, needs_cuda
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import rdfs
from rdfs.attacks import Ensemble, FeatureDescent, create
from rdfs.attacks.budget import round_within
from rdfs.compute import ranks
from rdfs.training import Recipe, cuda_graph, dense_heads, tuning
from rdfs.training.optimisers import Optimisers
from rdfs.training.recipes import network_recipe

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
KEY = rdfs.Key.throwaway(0, 0)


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
    monkeypatch.setattr(tuning, "fast_dtype", lambda device: torch.bfloat16)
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
    monkeypatch.setattr(tuning, "fast_dtype", lambda device: torch.float32)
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


FLAGS = """
import torch
from rdfs.compute.logits import call
from rdfs.compute.precision import exact_float32

backends, cudnn, matmul = torch.backends, torch.backends.cudnn, torch.backends.cuda.matmul

def flags():
    newer = [each.fp32_precision for each in (backends, cudnn, cudnn.conv, cudnn.rnn, matmul)]
    return *newer, backends.mkldnn.matmul.fp32_precision, cudnn.deterministic, cudnn.benchmark

class UsesFlags(torch.nn.Module):
    def forward(self, x):
        with cudnn.flags(enabled=False):
            return x

def check(model):
    before = flags()
    with exact_float32(torch.device("cuda")):
        call(model, torch.ones(1))
        assert "tf32" not in (cudnn.conv.fp32_precision, matmul.fp32_precision)
        assert cudnn.deterministic and not cudnn.benchmark
    assert flags() == before, (flags(), before)

def convolutions_follow():
    backends.fp32_precision = "ieee"
    follow, backends.fp32_precision = cudnn.conv.fp32_precision == "ieee", "none"
    return follow

followed = convolutions_follow()
check(torch.nn.Identity())
assert convolutions_follow() == followed
check(UsesFlags())
assert cudnn.allow_tf32
matmul.allow_tf32 = cudnn.benchmark = True
check(UsesFlags())
assert matmul.allow_tf32
cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = "tf32", "ieee"
check(torch.nn.Identity())
"""


def test_float32_is_exact_inside_and_the_callers_flags_come_back():
    # In a new process, as some of these flags cannot be put back to their default.
    subprocess.run([sys.executable, "-c", FLAGS], check=True)


@needs_cuda
@pytest.mark.parametrize("mixed", [True, False])
def test_no_first_layer_runs_in_tf32_and_no_attack_on_random_algorithms(data, mixed):
    mine, seen, cudnn = own_code.network(), set(), torch.backends.cudnn
    mine.features.conv.register_forward_hook(
        lambda *_: seen.add((cudnn.conv.fp32_precision == "tf32", cudnn.deterministic))
    )
    rdfs.train(mine, data, patches=64, device="cuda", mixed_precision=mixed)
    create("fgsm")(mine, data.test.images[:2], 0)
    assert seen == {(False, True)}
    assert not cudnn.deterministic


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


class Counting(TorchDispatchMode):
    """Counts the operations that would wait for a GPU, and all that would launch a kernel."""

    WAITING = ("_local_scalar_dense", "nonzero", "equal")

    def __init__(self):
        super().__init__()
        self.waits = self.launches = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        masked = name.startswith("index") and isinstance(args[1], list)
        masked = masked and any(
            index is not None and index.dtype == torch.bool for index in args[1]
        )
        self.waits += name in self.WAITING or masked
        self.launches += not operation.is_view
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("budget", [{}, {"psnr": 30}])
@pytest.mark.parametrize(
    ("name", "launches"), [("integer", 130), ("pgd", 70), ("ifgsm", 45), ("cw", 65)]
)
def test_a_search_waits_once_for_each_pass_of_the_model(name, launches, budget):
    def counted(self, problem):
        passes.clear()
        with counter:
            type(attack).search(self, problem)
        counter.passes = len(passes)

    model, counter, passes = nn.Sequential(nn.Flatten(), nn.Linear(256, 2)), Counting(), []
    model[1].weight.data = torch.randn(2, 256, generator=torch.Generator().manual_seed(0))
    model.register_forward_hook(lambda *_: passes.append(1))
    images = torch.randint(
        99, 150, (8, 1, 16, 16), generator=torch.Generator().manual_seed(0)
    ).byte()
    attack = create(name, margin=3, **budget)
    watched = type("Watched", (type(attack),), {"search": counted})(margin=3, **budget)
    watched(model, images, model(images / 255).argmax(dim=1))
    assert 0 < counter.waits <= counter.passes
    assert counter.launches <= launches * counter.passes


@pytest.mark.parametrize("reach", [1, 3, 255])
def test_rounding_within_a_budget_spends_it_as_a_fine_search_would(reach, device):
    generator = torch.Generator().manual_seed(0)
    changes = 4 * torch.randn(6, 500, generator=generator) ** 3
    limits = torch.tensor([0, 1, 30, 400, 5000, 1e9])
    ours = round_within(changes.to(device), limits.to(device), reach).cpu()
    assert (ours.square().sum(dim=1) <= limits).all()
    tried = (torch.logspace(-4, 0, 3000)[:, None, None] * changes).round().clamp(-reach, reach)
    gains = (tried * changes).sum(dim=2).where(tried.square().sum(dim=2) <= limits, 0)
    assert ((ours * changes).sum(dim=1) >= 0.99 * gains.amax(dim=0)).all()
    assert torch.equal(ours[-1], changes[-1].round().clamp(-reach, reach))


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

    monkeypatch.setattr(ranks.distributed, "get_backend", lambda: "cpu:gloo,cuda:nccl")
    monkeypatch.setattr(ranks.distributed, "get_world_size", lambda: 2)
    monkeypatch.setattr(ranks.distributed, "all_gather_object", gather)
    assert ranks._ranks_share_a_gpu.__wrapped__(torch.device("cuda", 0)) == shared
