"""Which device to use, and what it is good at."""

import platform
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from importlib.metadata import version
from itertools import chain
from typing import Any

import cv2
import torch
from torch import Tensor, nn

from rdfs.core.compute.distributed import local_rank
from rdfs.core.compute.precision import exact_float32
from rdfs.core.errors import UsageError, require

DeviceLike = str | torch.device | None


def pick_device(device: DeviceLike = None) -> torch.device:
    """Find the named device, or the best one present.

    Args:
        device: such as `"cuda:1"`, `"mps"` or `"cpu"`; or `None`.

    Returns:
        The device. Under `torchrun`, each rank gets its own GPU.
    """
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.mps.is_available()), "cpu": 1}
    kinds = [kind for kind, count in present.items() if count]
    problem = f"device {str(device)!r} is not available; this machine has: {', '.join(kinds)}"
    try:
        chosen = torch.device(device or kinds[0])
    except RuntimeError:
        raise UsageError(problem) from None
    if chosen == torch.device("cuda") and local_rank() and present["cuda"]:
        chosen = torch.device("cuda", local_rank() % present["cuda"])
    require((chosen.index or 0) < present.get(chosen.type, 0), problem)
    return chosen


def device_of(model: nn.Module, default: DeviceLike = None) -> torch.device:
    """Where the model's weights lie; `default`, or the CPU, if it has none."""
    weights = chain(model.parameters(), model.buffers())
    return next((weight.device for weight in weights), torch.device(default or "cpu"))


def move_together(tensors: Sequence[Tensor], device: DeviceLike) -> list[Tensor]:
    """The tensors on `device`, by one copy, as each copy waits for the device."""
    target = torch.device(device or "cpu")
    if len({tensor.device for tensor in tensors}) > 1 or tensors[0].device.type == target.type:
        return [tensor.to(target) for tensor in tensors]
    raw = [tensor.contiguous().flatten().view(torch.uint8) for tensor in tensors]
    parts = torch.cat(raw).to(target).split([len(part) for part in raw])
    return [
        part.clone().view(tensor.dtype).view(tensor.shape)
        for part, tensor in zip(parts, tensors, strict=True)
    ]


def describe(device: torch.device) -> str:
    """The hardware, in words for a report."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "mps":
        return "Apple MPS"
    name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    return f"{name} CPU, {torch.get_num_threads()} threads"


def describe_run(device: torch.device) -> dict[str, Any]:
    """The hardware, and the versions of what can change a result."""
    libraries = ("numpy", "pillow", "scikit-learn", "scipy", "torchvision")
    versions = {"python": platform.python_version(), "opencv": cv2.__version__}
    versions |= {name: version(name) for name in libraries}
    ours = {"rdfs": version("rdfs"), "torch": str(torch.__version__)}
    return ours | {"device": describe(device), "versions": versions}


def fast_dtype(device: torch.device) -> torch.dtype:
    """The 16-bit type that the hardware computes natively, or else float32."""
    if device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)
        return {7: torch.float16}.get(
            generation, torch.bfloat16 if generation > 7 else torch.float32
        )
    if device.type == "mps":
        return torch.bfloat16 if torch.backends.mps.is_macos_or_newer(14, 0) else torch.float32
    abilities = torch.cpu.get_capabilities()
    native = abilities.get("avx512_bf16") or abilities.get("amx_bf16")
    return torch.bfloat16 if native else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[object]:
    # The weight cache would keep stale casts inside a CUDA graph.
    half = None if dtype == torch.float32 else dtype
    return torch.autocast(device.type, half, enabled=half is not None, cache_enabled=False)


def in_eval_mode[Model: nn.Module](model: Model) -> Model:
    """`model.eval()`. A module from `torch.export` refuses that, as its mode is in its graph."""
    try:
        model.eval()
    except NotImplementedError:
        for module in model.modules():
            module.training = False
    return model


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Eval mode. Each layer gets its own mode back."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        in_eval_mode(model)
        yield
    finally:
        for module, training in modes:
            module.training = training


@contextmanager
def exact_evaluation(model: nn.Module) -> Iterator[None]:
    """Eval mode and frozen weights, in true float32. Everything is restored afterwards."""
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    # Any part may lie on a GPU, and a model without weights runs where its images are.
    device = torch.device("cuda") if torch.cuda.is_available() else device_of(model)
    try:
        for weight in trainable:
            weight.requires_grad_(False)
        with evaluating(model), autocast(device_of(model), torch.float32), exact_float32(device):
            yield
    finally:
        for weight in trainable:
            weight.requires_grad_(True)


@contextmanager
def with_gradients() -> Iterator[None]:
    """Undo a caller's `no_grad` or `inference_mode`."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


@contextmanager
def seeded(seed: int, device: DeviceLike = "cpu") -> Iterator[None]:
    """Seed the global generators that layers draw from, and give the caller's state back."""
    device = torch.device(device or "cpu")
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type if accelerators else "cuda"):
        torch.default_generator.manual_seed(seed)
        if accelerators:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield
