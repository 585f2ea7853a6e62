"""Times rdfs's training and head fitting beside plain PyTorch, in one run.

python scripts/benchmarks/benchmark_training.py PHOTOS
"""

import argparse
import copy
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import rdfs
from rdfs.core.compute.devices import describe, move_together
from rdfs.core.compute.distributed import DistributedContext
from rdfs.data.pool import sample_twins
from rdfs.models.detector import with_features
from rdfs.models.networks.layers import PixelConv, dense_head
from rdfs.training import HeadRecipe
from rdfs.training.features import cache_features
from rdfs.training.heads import fit_heads
from rdfs.training.objective import make_train_step
from rdfs.training.precision import training_precision
from rdfs.training.recipes import network_recipe

KEYS, K, BATCH = 50, 30, 32
Step = Callable[[], object]


def seconds(work: Step, device: torch.device) -> float:
    torch.get_device_module(device).synchronize()
    start = time.perf_counter()
    work()
    torch.get_device_module(device).synchronize()
    return time.perf_counter() - start


def seconds_per_step(step: Step, device: torch.device, budget: float) -> float:
    """The best of three rounds, after a warm-up."""
    for _ in range(4):
        step()
    count = max(2, int(budget / 3 / seconds(step, device)))
    return min(seconds(lambda: [step() for _ in range(count)], device) for _ in range(3)) / count


def plain_step(model: nn.Module, samples: TensorDataset, batch: int, device: torch.device) -> Step:
    """The usual loop: float32, a DataLoader over tensors in memory, and Adam."""
    model.to(device)
    optimiser = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 1e-4)
    loader = DataLoader(samples, batch, shuffle=True, drop_last=True)
    batches = (pair for _ in range(10**9) for pair in loader)

    def step() -> None:
        inputs, labels = next(batches)
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(inputs.to(device)), labels.to(device)).backward()
        optimiser.step()

    return step


def plainly_written(detector: rdfs.FeatureDetector) -> nn.Module:
    """The same layers and sizes with an ordinary first convolution, so nothing is channels-last."""
    layers = copy.deepcopy(list(detector.features.children()))
    first = layers[0]
    assert isinstance(first, PixelConv)
    layers[0] = nn.Conv2d(1, first.out_channels, first.kernel_size[0], padding=first.padding[0])  # type: ignore[arg-type]
    model = nn.Sequential(*layers, copy.deepcopy(detector.head.layers))
    return model.to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]


def rdfs_step_seconds(
    detector: rdfs.Detector, data: rdfs.PatchDataset, device: torch.device, budget: float
) -> float:
    recipe = network_recipe(detector.info, device, len(data.train), {"batch_size": BATCH})
    pool, steps = data.train.near(device), iter(range(10**9))
    crops = sample_twins(pool, BATCH * 1000, np.random.default_rng(0)).to(pool.pixels.device)
    batches = crops.unflatten(0, (1000, -1))
    with training_precision(detector, device, mixed=True) as dtype:
        train_step = make_train_step(detector, recipe, dtype, DistributedContext())

        def step() -> None:
            images, targets, _ = pool.cut(batches[(number := next(steps)) % 1000])
            train_step(number, *move_together([images, targets], device))

        return seconds_per_step(step, device, budget)


def sample_patches(data: rdfs.PatchDataset) -> TensorDataset:
    crops = sample_twins(data.train, 8192, np.random.default_rng(0))
    images, labels, _ = data.train.cut(crops.flatten(0, 1))
    return TensorDataset(images / 255, labels)


def compare_training(
    data: rdfs.PatchDataset, device: torch.device, budget: float, presets: Sequence[str]
) -> Iterator[dict[str, Any]]:
    """Patches a second at batch 32."""
    patches = sample_patches(data)
    cases = [(name, preset) for preset in presets for name in ("bsnet", "bcnet", "vgg")]
    detectors = [with_features(rdfs.models.create(name, preset=preset)) for name, preset in cases]
    plain = [
        seconds_per_step(
            plain_step(plainly_written(detector), patches, BATCH, device), device, budget
        )
        for detector in detectors
    ]
    for (name, preset), detector, slow in zip(cases, detectors, plain, strict=True):
        fast = rdfs_step_seconds(detector, data, device, budget)
        rates = {"plain": round(BATCH / slow), "rdfs": round(BATCH / fast)}
        yield {"network": name, "preset": preset, **rates, "ratio": round(slow / fast, 1)}


def compare_heads(
    data: rdfs.PatchDataset, device: torch.device, budget: float
) -> Iterator[dict[str, Any]]:
    """Seconds for 50 keys at K=30. The plain loops' are scaled up from timed steps."""
    patches = sample_patches(data)
    detector, recipe = with_features(rdfs.load("bsnet-median", device=device)), HeadRecipe()
    keys, kept = [rdfs.Key.throwaway(0, number) for number in range(KEYS)], []
    features = seconds(lambda: kept.append(cache_features(detector, data, recipe, 0)), device)
    fit_heads(kept[0], keys[:1], K, HeadRecipe(patches=2560), 0)
    together = seconds(lambda: fit_heads(kept[0], keys, K, recipe, 0), device)

    class ThroughNetwork(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.frozen, self.head = (
                detector.features.requires_grad_(False),
                dense_head(K, recipe.hidden),
            )
            self.chosen = nn.Buffer(torch.tensor(keys[0].select(K, 1728)))

        def forward(self, images: torch.Tensor) -> torch.Tensor:
            return self.head(self.frozen(images)[:, self.chosen])

    cached = TensorDataset(kept[0].train[:, :K].cpu(), kept[0].train_labels.cpu())
    baselines = {
        "one by one on cached features": (dense_head(K, recipe.hidden), cached, together),
        "one by one through the frozen network": (ThroughNetwork(), patches, features + together),
    }
    for name, (model, samples, ours) in baselines.items():
        step = seconds_per_step(
            plain_step(model, samples, recipe.batch_size, device), device, budget
        )
        total = step * recipe.steps * KEYS
        figures = {
            "plain, s": round(total),
            "rdfs, s": round(ours, 2),
            "ratio": round(total / ours, 1),
        }
        yield {"plain loop": name, **figures}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("photos")
    parser.add_argument("--device")
    parser.add_argument("--seconds", type=float, default=4, help="spent on each timing")
    options = parser.parse_args()
    device, data = rdfs.pick_device(options.device), rdfs.PatchDataset(options.photos, "median")
    print(describe(device), "torch", torch.__version__)
    training = compare_training(data, device, options.seconds, ("compact", "paper"))
    for row in chain(training, compare_heads(data, device, options.seconds)):
        print(*(f"{name}: {value}" for name, value in row.items()), sep="\t", flush=True)


if __name__ == "__main__":
    main()
