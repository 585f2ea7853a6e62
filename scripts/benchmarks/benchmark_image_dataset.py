"""Trains from an ImageDataset and from ImageFolder, and measures memory at two folder sizes.

python scripts/benchmarks/benchmark_image_dataset.py FOLDER
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from timed_process import timed_rdfs
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

import rdfs

SIZE, BATCH = 224, 32


def generate(folder: Path, count: int) -> Path:
    """JPEG files of 500×375, each of another random scene. The fake ones are blurred."""
    for number in range(count):
        path = folder / ("real", "fake")[number % 2] / f"{number}.jpg"
        if not path.exists():
            rng = np.random.default_rng(number)
            scene = cv2.resize(rng.integers(40, 200, (24, 32, 3), np.uint8), (500, 375))
            pixels = scene + rng.integers(0, 24, (375, 500, 1), np.uint8)
            path.parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(path), cv2.blur(pixels, (3, 3)) if number % 2 else pixels)
    return folder


def plain_speed(folder: Path, images: int, device: torch.device) -> float:
    """Images a second in the second epoch of the usual loop, with a worker for each thread."""
    steps = [transforms.Resize((SIZE, SIZE)), transforms.RandomHorizontalFlip()]
    files = datasets.ImageFolder(folder, transforms.Compose([*steps, transforms.ToTensor()]))
    sampler = torch.utils.data.RandomSampler(files, num_samples=images)
    workers, on_gpu = torch.get_num_threads(), device.type == "cuda"
    loader = DataLoader(
        files,
        BATCH,
        sampler=sampler,
        num_workers=workers,
        persistent_workers=True,
        pin_memory=on_gpu,
    )
    network = models.resnet18(num_classes=2).to(device)
    optimiser = torch.optim.AdamW(network.parameters())
    for _ in range(2):
        start = time.perf_counter()
        for batch, labels in loader:
            optimiser.zero_grad()
            loss = nn.functional.cross_entropy(network(batch.to(device)), labels.to(device))
            loss.backward()
            optimiser.step()
        loss.item()
    return images / (time.perf_counter() - start)


def own_speed(folder: Path, images: int, device: torch.device) -> float:
    """The same for `rdfs.train`, from the times at which the network gets its batches."""
    network, times = models.resnet18(num_classes=2), []
    network.register_forward_hook(
        lambda layer, *_: times.append(time.perf_counter()) if layer.training else None
    )
    data = rdfs.ImageDataset(folder, SIZE, split=(98, 1, 1))
    rdfs.train(
        network, data, device=device, patches=2 * images + BATCH, epoch=10**6, optimiser="adamw"
    )
    return images / (times[-1] - times[-1 - images // BATCH])


def peak_gigabytes(folder: Path) -> float:
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        os.environ["RDFS_CACHE"] = scratch
        options = ("--model", "hardnet", "--size", SIZE, "--patches", 3200)
        return timed_rdfs("train", folder, *options, "--out", Path(scratch, "trained")).gigabytes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=256, help="in a timed epoch; 0 times none")
    parser.add_argument("--counts", type=int, nargs="*", default=[2000, 20_000])
    arguments = parser.parse_args()
    if arguments.images:
        job = (generate(arguments.folder / "2000", 2000), arguments.images, rdfs.pick_device())
        plain, own = plain_speed(*job), own_speed(*job)
        print(f"images a second: plain {plain:.1f}, rdfs {own:.1f}, ratio {own / plain:.2f}")
    for count in arguments.counts:
        peak = peak_gigabytes(generate(arguments.folder / str(count), count))
        print(f"{count} images: {peak:.2f} GB at the peak", flush=True)
