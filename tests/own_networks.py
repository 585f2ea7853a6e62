"""Colour networks and folders, as users bring them."""

import numpy as np
import torch
from helpers import noise, save
from PIL import Image
from torch import nn

import rdfs

MEAN, STD = (0.4, 0.5, 0.6), (0.2, 0.25, 0.3)
TINY_AUDIT = {"patches": 4, "framed": 2, "steps": 6, "keys": 2, "probed": 0, "longer": 0}
TINY_HEADS = {"cached_patches": 200, "patches": 6400, "batch_size": 64, "hidden": (16,)}


class ColourNet(nn.Module):
    """Its logit for each class is the mean of one channel, so its right answers are known."""

    def __init__(self, channels=(2, 0)):
        super().__init__()
        self.conv, self.pool = nn.Conv2d(3, 6, 1, bias=False), nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(6, len(channels), bias=False)
        with torch.no_grad():
            self.conv.weight.copy_(torch.eye(3).repeat(2, 1)[..., None, None])
            self.fc.weight.copy_(10 * torch.eye(6)[list(channels)])

    def forward(self, images):
        return self.fc(self.pool(self.conv(images)).view(images.size(0), -1))


def wrapped():
    """Blue is fake and red is real, in the order of sorted folders."""
    return rdfs.wrap(ColourNet(), features="pool", size=32, classes=("fake", "real"))


def tinted(seed, channel, shape=(48, 64)):
    """A scene of its own, in which one channel is 8 levels above the others."""
    scene = np.array(Image.fromarray(noise(seed, (24, 24))).resize(shape[::-1])) // 2 + 60
    return np.dstack([scene + 8 * (index == channel) for index in range(3)]).astype(np.uint8)


def class_folders(root, channels=None, count=20, start=0):
    for number, (name, channel) in enumerate((channels or {"real": 0, "fake": 2}).items()):
        for index in range(count):
            save(root / name / f"{index}.png", tinted(start + 100 * number + index, channel))
    return root
