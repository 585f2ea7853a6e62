"""Trains a detector, on any device."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from rdfs.core.compute.devices import DeviceLike, pick_device, seeded, with_gradients
from rdfs.core.compute.distributed import DistributedContext, distributed_context
from rdfs.core.compute.logits import adapted, dtype_of
from rdfs.core.disk.files import PathLike
from rdfs.core.disk.outputs import check_outputs
from rdfs.core.errors import look_up, require
from rdfs.core.progress import one_job
from rdfs.core.settings import FalseAlarmRate, NonNegativeInt, checked
from rdfs.core.specs import InputSpec
from rdfs.data import Dataset
from rdfs.data.patches import Batch
from rdfs.data.pool import sample_twins
from rdfs.data.samples import training_batches
from rdfs.models import PRESETS, Detector, create
from rdfs.models.detector import FeatureDetector
from rdfs.models.own import as_detector
from rdfs.models.photo.pooling import texture_power
from rdfs.training.calibration import finish
from rdfs.training.epochs import fit
from rdfs.training.features import cache_features
from rdfs.training.heads import fit_full_head, fit_linear_head, only_head
from rdfs.training.objective import make_train_step
from rdfs.training.precision import training_precision
from rdfs.training.recipes import (
    HARDENED_FALSE_ALARMS,
    HARDENING,
    Recipe,
    head_recipe,
    network_recipe,
)


@one_job()
def train(
    model: str | nn.Module,
    data: Dataset,
    *,
    preset: str | None = None,
    harden: bool = False,
    against: nn.Module | None = None,
    seed: int = 0,
    device: DeviceLike = None,
    false_alarms: float | None = None,
    resume: PathLike | None = None,
    out: PathLike | None = None,
    force: bool = False,
    **settings: Any,
) -> Detector:
    """Train a detector.

    Under `torchrun`, all ranks must call it. They share each batch, and get the same detector.

    Args:
        model: a name such as `"bsnet"`, `"timm:resnet18"` or `"package.module:factory"`; or a
            module, which is trained in place.
        data: a data set, whose training and validation parts are used.
        preset: `"compact"`, the default, or `"paper"`.
        harden: train against an attacker, and set the threshold to 5% false alarms.
        against: with `attack_psnr`, attack this detector in place of the one in training.
        seed: fixes the starting weights and the order of the patches.
        device: where to train; the default is the best one present.
        false_alarms: set the threshold to this false-alarm rate on the validation images.
        resume: a file that keeps the state after each epoch. If it exists, training goes on
            from there. It is removed at the end.
        out: a file to save the detector in, before `resume` is removed. `force` replaces one.
        settings: fields of `Recipe`, such as `patches=500_000`; or those of a classical
            detector's features and head, such as `kernel="linear"`; or a timm network's
            `pretrained` and `frozen`.

    Returns:
        The detector in eval mode, with the weights that validated best.

    Example:
        >>> data = rdfs.PatchDataset("photos", task="median")
        >>> train("hardnet", data, patches=64).info.task
        'median:5'
    """
    ranks, target = distributed_context(), pick_device(device)
    data.require_parts("train", "validation")
    state_file = Path(resume) if resume else None
    if out is not None:
        same = state_file and state_file.resolve() == Path(out).resolve()
        require(not same, "resume and out name the same file, which would be removed at the end")
        ranks.run_on_rank_zero(lambda: check_outputs([out], data.files, force=force))
    if state_file:
        ranks.run_on_rank_zero(lambda: check_outputs([state_file], data.files, force=True))
    request = resolve_training(
        model,
        data.input,
        settings,
        preset=preset,
        harden=harden,
        seed=seed,
        false_alarms=false_alarms,
    )
    request.detector.info.input.require_accepts(data.input)
    with seeded(seed), with_gradients():
        detector = request.detector.kind.for_classes(request.detector, data.output)
    detector.info.output.order_in(data.output)
    if request.false_alarms is not None:
        data.output.require_pristine("a false-alarm rate")
    if request.settings.get("attack_psnr"):
        data.output.require_two_classes("hardening")
    if against is not None and against is not detector:
        # A copy on the training's device, so that no step has to wait for another.
        against = adapted(copy.deepcopy(against).to(target))
    trainer = _Trainer(data, request.settings, seed, target, ranks, state_file, against)
    detector = detector.kind.fit(detector, trainer).to(target)
    finish(detector, data, trainer.recipe, seed, request.false_alarms)
    if out is not None:
        ranks.run_on_rank_zero(lambda: detector.save(out, force=force))
    if state_file and trainer.wrote_state and ranks.is_rank_zero:
        state_file.unlink(missing_ok=True)
    return detector


class TrainingRequest(NamedTuple):
    """An untrained detector, the settings of its recipe, and its false-alarm rate."""

    detector: Detector
    settings: dict[str, Any]
    false_alarms: float | None


def resolve_training(
    model: str | nn.Module,
    data: InputSpec,
    settings: Mapping[str, Any],
    *,
    preset: str | None = None,
    harden: bool = False,
    seed: int = 0,
    false_alarms: float | None = None,
) -> TrainingRequest:
    """Check the arguments of `train`. It needs no images, so a command can fail before it reads."""
    checked("seed", seed, NonNegativeInt)
    checked("false_alarms", false_alarms, FalseAlarmRate | None)
    if isinstance(model, str):
        detector = create(
            model,
            preset=preset or "compact",
            patch_size=data.patch_size,
            size=data.size,
            channels=data.channels,
            seed=seed,
        )
    else:
        detector = as_detector(model, data)
    require(not detector.info.protection, "train the detector first, and protect it afterwards")
    with seeded(seed), with_gradients():
        detector, settings = detector.kind.configure(detector, data, settings)
    if harden:
        require(detector.kind.trains_by_gradient, "only a network can be hardened")
        require(not detector.info.settings.get("frozen"), "frozen features cannot be hardened")
        settings, false_alarms = {**HARDENING, **settings}, false_alarms or HARDENED_FALSE_ALARMS
    if detector.kind.trains_by_gradient:
        require(
            any(p.requires_grad for p in detector.parameters()), "the network has nothing to train"
        )
        if preset:
            look_up("preset", preset, PRESETS)
            detector.info = replace(detector.info, preset=preset)
        network_recipe(detector.info, torch.device("cpu"), 0, settings)
    else:
        require(not settings, f"this model takes no setting {', '.join(settings)}")
    return TrainingRequest(detector, dict(settings), false_alarms)


@dataclass
class _Trainer:
    """The ways of fitting that a kind can ask for. `recipe` is that of the one it took."""

    data: Dataset
    settings: dict[str, Any]
    seed: int
    device: torch.device
    ranks: DistributedContext
    state_file: Path | None
    against: nn.Module | None
    recipe: dict[str, Any] = field(default_factory=dict)
    wrote_state: bool = False

    def by_gradient_descent(self, detector: Detector) -> Detector:
        if dtype_of(detector).itemsize < 4:
            detector.float()  # Small updates would vanish in 16-bit weights.
        recipe = self._agreed_start(detector)
        with (
            with_gradients(),
            seeded(self.seed, self.device),
            training_precision(detector, self.device, mixed=recipe.mixed_precision) as dtype,
            closing(
                make_train_step(detector, recipe, dtype, self.ranks, self.against, self.data.output)
            ) as step,
        ):
            fit(detector, self.data, step, self.seed, self.state_file, self.against or detector)
        self.recipe, self.wrote_state = asdict(recipe), True
        return detector

    def head_only(self, detector: FeatureDetector) -> Detector:
        recipe = head_recipe(detector, {})
        bank = fit_full_head(
            cache_features(detector, self.data, recipe, self.seed), recipe, self.seed
        )
        self.recipe = asdict(recipe)
        with with_gradients():
            return detector.with_head(only_head(bank))

    def linear_probe(self, detector: FeatureDetector) -> Detector:
        changes = {"cached_patches": self.settings["patches"]} if self.settings else {}
        recipe = head_recipe(detector, changes)
        cached = cache_features(detector.to(self.device), self.data, recipe, self.seed)
        self.recipe = {"patches": len(cached.train)}
        with with_gradients():
            return detector.with_head(fit_linear_head(cached))

    def batches(self, count: int) -> Iterator[Batch]:
        return training_batches(self.data, count, self.seed, augment=False)[0]

    def _with_bags(self, recipe: Recipe) -> Recipe:
        """Bags that fit each rank's share of a batch, if there is a verdict on photos to harden."""
        bag = min(recipe.bag, recipe.twins(2) // self.ranks.world_size)
        if (
            bag == 1
            or not (recipe.attack_psnr and self.data.patch_size)
            or self.against is not None
        ):
            return replace(recipe, bag=1, texture_power=None)
        power = recipe.texture_power
        if power is None:
            crops = sample_twins(self.data.train, 2000, np.random.default_rng(self.seed))
            power = texture_power(*(self.data.train.cut(crops).images / 255).unbind(1))
        return replace(recipe, bag=bag, texture_power=power)

    def _agreed_start(self, detector: Detector) -> Recipe:
        """Rank 0's recipe. The other ranks take its starting weights too."""
        ranks, pool_patches = self.ranks, len(self.data.train)
        recipe = ranks.run_on_rank_zero(
            lambda: network_recipe(detector.info, self.device, pool_patches, self.settings)
        )
        smallest = len(self.data.classes) * ranks.world_size
        require(
            recipe.twins(len(self.data.classes)) >= ranks.world_size,
            f"{ranks.world_size} ranks share each batch, so batch_size must be at least {smallest}",
        )
        recipe = self._with_bags(recipe)
        if ranks.world_size > 1:
            weights = {name: tensor.cpu() for name, tensor in detector.state_dict().items()}
            detector.load_state_dict(ranks.run_on_rank_zero(lambda: weights))
        return recipe
