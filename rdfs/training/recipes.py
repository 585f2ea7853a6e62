"""How long and how hard to train: our fast recipes, and the published ones."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field

from rdfs.core.errors import look_up, require
from rdfs.core.settings import (
    Decibels,
    Dropout,
    HiddenWidths,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Settings,
    build,
    checked,
)
from rdfs.models import PRESETS, DetectorInfo
from rdfs.models.classical.learner import Learner
from rdfs.models.detector import Detector
from rdfs.models.info import Protection

# A small folder is learnt by heart, so more passes over it than this only cost time.
_MAX_PASSES = 60
_PATCHES_ON_CUDA = 1_600_000
_WARM_UP = 0.05
# Inputs of a longer side than this are seen less often on a CPU, by their area.
_LARGE_SIDE, _CACHED_IF_LARGE = 128, 10_000
# Pretrained weights need few passes, and a gentle optimiser.
_FINE_TUNING_PASSES, _MIN_FINE_TUNING_STEPS = 10, 100
_FINE_TUNING: dict[str, Any] = {"optimiser": "adamw", "learning_rate": 3e-4, "weight_decay": 0.05}
# Adversarial training. False alarms are to be rare, so pristine patches weigh more.
HARDENING: dict[str, Any] = {
    "attack_psnr": 50.0,
    "bag": 8,
    "pristine_weight": 3.0,
    "patience": 0,
}
# Against too few steps a network learns to mask its gradients, and the sooner the longer it trains.
_HARDENING_STEPS, _HARDENING_STEPS_IF_LONG, _LONG_RUN = 5, 10, 1_000_000
HARDENED_FALSE_ALARMS = 0.05


@dataclass(frozen=True)
class Recipe(Settings):
    """Training settings. An `epoch` is the number of patches between two validations.

    Training stops early after `patience` epochs in which neither validation accuracy improved,
    nor validation loss by `min_improvement`. A patience of 0 never stops. With
    `optimiser="muon"`, Muon trains the inner convolutions and AdamW the rest.

    After the share `freeze_from` of the steps, batch normalisation keeps its statistics fixed.
    Residuals are heavy-tailed, so a batch's statistics can differ far from the stored ones; this
    way the network finishes learning with those that it will be used with.

    With `attack_psnr`, the manipulated patches are attacked within that budget in every step, in
    `attack_steps` steps. A pristine patch counts `pristine_weight` times as much in the loss.
    With a `bag` above 1, so many patches of one photo share one budget and one pooled loss.
    Each weighs as its contrast to the `texture_power`, which by default is found from the data.
    `feature_dropout` hides that share of the features from the head, so that small subsets suffice.
    """

    patches: PositiveInt = 200_000
    epoch: PositiveInt = 40_000
    batch_size: Annotated[int, Field(ge=2, multiple_of=2)] = 32
    learning_rate: PositiveFloat = 2e-3
    weight_decay: NonNegativeFloat = 0.1
    optimiser: Literal["muon", "adamw"] = "muon"
    schedule: Literal["cosine", "constant"] = "cosine"
    patience: NonNegativeInt = 3
    min_improvement: float = 1e-3
    augment: bool = True
    mixed_precision: bool = True
    freeze_from: Annotated[float, Field(ge=0, le=1)] = 0.7
    attack_psnr: Decibels | None = None
    attack_steps: PositiveInt = 3
    bag: PositiveInt = 1
    texture_power: Annotated[float, Field(ge=0, le=4)] | None = None
    pristine_weight: PositiveFloat = 1.0
    feature_dropout: Dropout = 0.0

    @property
    def freezing_step(self) -> int:
        return round(self.freeze_from * self.steps)

    @property
    def steps(self) -> int:
        return math.ceil(self.patches / self.batch_size)

    def twins(self, classes: int) -> int:
        """How many patches of each class a batch has."""
        return max(1, self.batch_size // classes)

    def rows(self, classes: int) -> int:
        """How many bags of twins a batch has."""
        return max(1, self.twins(classes) // self.bag)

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

    patches: PositiveInt = 600 * 256
    epoch: PositiveInt = 600 * 256
    batch_size: Annotated[int, Field(ge=2, multiple_of=2)] = 256
    learning_rate: PositiveFloat = 3e-3
    patience: NonNegativeInt = 0
    cached_patches: Annotated[int, Field(ge=2)] = 40_000
    hidden: HiddenWidths = (256, 256)
    dropout: Dropout = 0.0

    crops: ClassVar[int] = 0
    max_votes: ClassVar[int] = 64

    def recorded_in(self, info: DetectorInfo, k: int, votes: int) -> DetectorInfo:
        """The metadata of a detector that has `votes` such heads on `k` features."""
        return replace(info, protection=Protection(k, self.hidden, votes))

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not self.feature_dropout, "feature_dropout is for networks; a head takes dropout")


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
    side = info.input.side or 64
    if info.preset == "paper":
        size = 64 if side <= 64 else 128
        epoch, epochs, rate = _PUBLISHED.get((info.architecture, size), _PUBLISHED["bsnet", size])
        recipe = Recipe(epoch * epochs, epoch, learning_rate=rate, patience=0, **_PLAIN_ADAM)
    else:
        most = _PATCHES_ON_CUDA if device.type == "cuda" else Recipe.patches
        if device.type != "cuda" and side > _LARGE_SIDE:
            most = most * _LARGE_SIDE**2 // side**2
        is_pretrained = info.settings.get("pretrained")
        passes, steps = (
            (_FINE_TUNING_PASSES, _MIN_FINE_TUNING_STEPS) if is_pretrained else (_MAX_PASSES, 200)
        )
        patches = min(most, max(passes * pool_patches, steps * Recipe.batch_size))
        # A larger batch is faster, but a network needs its steps. So the batch grows only while
        # they stay as many as on a CPU, and never under a number of patches that the user chose.
        scale = 1
        while "patches" not in changes and 2 * scale * Recipe.patches <= patches:
            scale *= 2
        recipe = Recipe(patches, scale * Recipe.epoch, scale * Recipe.batch_size)
        if is_pretrained or side > _LARGE_SIDE:
            # Such a run is slow for its length, so it validates and saves its state more often.
            asked = checked("patches", changes.get("patches", patches), PositiveInt)
            recipe = replace(recipe, epoch=min(recipe.epoch, max(1000, asked // 5)))
        if is_pretrained:
            recipe = replace(recipe, **_FINE_TUNING)
    recipe = build(Recipe, {**asdict(recipe), **changes}, "training")
    if "bag" in changes and "attack_steps" not in changes:
        is_long = recipe.patches > _LONG_RUN
        return replace(
            recipe, attack_steps=_HARDENING_STEPS_IF_LONG if is_long else _HARDENING_STEPS
        )
    return recipe


def head_recipe(
    detector: Detector, changes: Mapping[str, Any], preset: str | None = None
) -> AnyHeadRecipe:
    """The detector's own learner, or else the dense heads of its preset; with `changes`."""
    info, preset = detector.info, preset or detector.info.preset
    look_up("preset", preset, PRESETS)
    if learner := detector.kind.learner(info, changes):
        return learner
    recipe = HeadRecipe()
    if preset == "paper":
        recipe = HeadRecipe(
            patches=50 * 40_000,
            epoch=40_000,
            learning_rate=1e-5,
            patience=5,
            hidden=tuple(info.settings.get("hidden", recipe.hidden)),
            dropout=0.5,
            **_PLAIN_ADAM,
        )
    if (info.input.side or 0) > _LARGE_SIDE:
        recipe = replace(recipe, cached_patches=_CACHED_IF_LARGE)
    if psnr := info.recipe.get("attack_psnr"):
        # A head that saw only clean patches would undo the hardening.
        longer = max(recipe.patches, 3 * HeadRecipe.patches)
        recipe = replace(recipe, attack_psnr=psnr, cached_patches=20_000, patches=longer)
    return build(HeadRecipe, {**asdict(recipe), **changes}, "heads")
