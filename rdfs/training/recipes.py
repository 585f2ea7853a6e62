"""How long and how hard to train: our fast recipes, and the published ones."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Literal

import torch
from pydantic import Field

from rdfs.errors import look_up, require
from rdfs.models import CLASSICAL, PRESETS, DetectorInfo
from rdfs.models.classical.learner import Learner
from rdfs.settings import Count, Decibels, Positive, build

# A small folder is learnt by heart, so more passes over it than this only cost time.
_MOST_PASSES = 60
_PATCHES_ON_CUDA = 1_600_000
_WARM_UP = 0.05
# Adversarial training. False alarms are to be rare, so pristine patches weigh more. With three
# steps or fewer, a network learns in a long run to mask its gradients.
HARDENING: dict[str, Any] = {
    "attack_psnr": 50.0,
    "attack_steps": 5,
    "pristine_weight": 6.0,
    "patience": 0,
}
HARDENED_FALSE_ALARMS = 0.05


@dataclass(frozen=True)
class Recipe:
    """Training settings. An `epoch` is the number of patches between two validations.

    Training stops early after `patience` epochs in which neither validation accuracy improved,
    nor validation loss by `min_improvement`. A patience of 0 never stops. With
    `optimiser="muon"`, Muon trains the inner convolutions and AdamW the rest.

    After the share `freeze_from` of the steps, batch normalisation keeps its statistics fixed.
    Residuals are heavy-tailed, so a batch's statistics can differ far from the stored ones; this
    way the network finishes learning with those that it will be used with.

    With `attack_psnr`, the manipulated patches are attacked within that budget in every step, in
    `attack_steps` steps. A pristine patch counts `pristine_weight` times as much in the loss.
    `feature_dropout` hides that share of the features from the head, so that small subsets suffice.
    """

    patches: int = 200_000
    epoch: int = 40_000
    batch_size: int = 32
    learning_rate: float = 2e-3
    weight_decay: float = 0.1
    optimiser: Literal["muon", "adamw"] = "muon"
    schedule: Literal["cosine", "constant"] = "cosine"
    patience: int = 3
    min_improvement: float = 1e-3
    augment: bool = True
    mixed_precision: bool = True
    freeze_from: float = 0.7
    attack_psnr: Decibels | None = None
    attack_steps: Count = 3
    pristine_weight: Positive = 1.0
    feature_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0

    def __post_init__(self) -> None:
        require(self.patches > 0 and self.epoch > 0, "patches and epoch must be above 0")
        require(self.batch_size > 0 and self.batch_size % 2 == 0, "batch_size must be even, from 2")
        require(0 < self.learning_rate < math.inf, "learning_rate must be above 0")
        require(self.weight_decay >= 0 <= self.patience, "weight_decay and patience start at 0")
        require(0 <= self.freeze_from <= 1, "freeze_from is a share of the steps, from 0 to 1")

    @property
    def freezing_step(self) -> int:
        return round(self.freeze_from * self.steps)

    @property
    def steps(self) -> int:
        return math.ceil(self.patches / self.batch_size)

    def epochs(self) -> list[range]:
        """The step numbers of each epoch."""
        length = math.ceil(self.epoch / self.batch_size)
        return [range(at, min(at + length, self.steps)) for at in range(0, self.steps, length)]

    def has_settled(self, step: int) -> bool:
        """Near a cosine's peak rate, validation jumps about too much to stop on."""
        return self.schedule == "constant" or step >= 0.7 * self.steps

    def rate_at(self, step: int) -> float:
        if self.schedule == "constant":
            return self.learning_rate
        warmth = min(1.0, (step + 1) / (_WARM_UP * self.steps))
        return self.learning_rate * warmth * (1 + math.cos(math.pi * step / self.steps)) / 2


@dataclass(frozen=True)
class HeadRecipe(Recipe):
    """Settings for keyed heads, which are fitted on the features of `cached_patches` crops."""

    patches: int = 600 * 256
    epoch: int = 600 * 256
    batch_size: int = 256
    learning_rate: float = 3e-3
    patience: int = 0
    cached_patches: int = 40_000
    hidden: tuple[int, ...] = (256, 256)
    dropout: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not self.feature_dropout, "feature_dropout is for networks; a head takes dropout")
        require(self.cached_patches >= 2, "cached_patches must be 2 or more")
        require(all(1 <= width <= 8192 for width in self.hidden), "hidden widths are 1 to 8192")
        require(len(self.hidden) <= 8, "a head has at most 8 hidden layers")
        require(0 <= self.dropout < 1, "dropout is at least 0 and below 1")


AnyHeadRecipe = HeadRecipe | Learner

_PLAIN_ADAM: dict[str, Any] = {
    "batch_size": 32,
    "weight_decay": 0.0,
    "optimiser": "adamw",
    "schedule": "constant",
    "augment": False,
    "freeze_from": 1.0,
}
# Patches an epoch, epochs and learning rate, by network and patch size.
_PUBLISHED = {
    ("bsnet", 64): (200_000, 40, 1e-4),
    ("bsnet", 128): (400_000, 30, 1e-4),
    ("bcnet", 64): (1_000_000, 4, 1e-4),
    ("bcnet", 128): (1_000_000, 3, 1e-4),
    ("vgg", 64): (100_000, 50, 1e-5),
    ("vgg", 128): (100_000, 50, 1e-5),
}


def network_recipe(
    info: DetectorInfo, device: torch.device, pool_patches: int, changes: Mapping[str, Any]
) -> Recipe:
    """The recipe of the detector's preset, sized to the device and the data, with `changes`."""
    if info.preset == "paper":
        size = info.patch_size
        epoch, epochs, rate = _PUBLISHED.get((info.architecture, size), _PUBLISHED["bsnet", size])
        recipe = Recipe(epoch * epochs, epoch, learning_rate=rate, patience=0, **_PLAIN_ADAM)
    else:
        most = _PATCHES_ON_CUDA if device.type == "cuda" else Recipe.patches
        patches = min(most, max(_MOST_PASSES * pool_patches, 200 * Recipe.batch_size))
        # A larger batch is faster, but a network needs its steps. So the batch grows only while
        # they stay as many as on a CPU, and never under a number of patches that the user chose.
        scale = 1
        while "patches" not in changes and 2 * scale * Recipe.patches <= patches:
            scale *= 2
        recipe = Recipe(patches, scale * Recipe.epoch, scale * Recipe.batch_size)
    return build(Recipe, {**asdict(recipe), **changes}, "training")


def head_recipe(info: DetectorInfo, changes: Mapping[str, Any]) -> AnyHeadRecipe:
    """The head recipe of a network's preset, or a classical detector's own, with `changes`."""
    look_up("preset", info.preset, PRESETS)
    if classical := CLASSICAL.get(info.architecture):
        _, learner = classical.parts(info.settings)
        return build(classical.learner, {**asdict(learner), **changes}, "heads")
    recipe = HeadRecipe()
    if info.preset == "paper":
        recipe = HeadRecipe(
            patches=50 * 40_000,
            epoch=40_000,
            learning_rate=1e-5,
            patience=5,
            hidden=tuple(info.settings.get("hidden", recipe.hidden)),
            dropout=0.5,
            **_PLAIN_ADAM,
        )
    if psnr := info.recipe.get("attack_psnr"):
        # A head that saw only clean patches would undo the hardening.
        longer = max(recipe.patches, 3 * HeadRecipe.patches)
        recipe = replace(recipe, attack_psnr=psnr, cached_patches=20_000, patches=longer)
    return build(HeadRecipe, {**asdict(recipe), **changes}, "heads")
