"""The loop of epochs: steps, validation, early stopping, and the state to resume from."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from rdfs.attacks.training_attack import attack_manipulated
from rdfs.core.classes import PRISTINE, OutputSpec
from rdfs.core.compute.devices import move_together, seeded
from rdfs.core.compute.distributed import DistributedContext
from rdfs.core.disk.tensor_files import fingerprint
from rdfs.core.errors import ModelError, NotANumberError
from rdfs.core.progress import log, progress
from rdfs.data import Dataset, Patches
from rdfs.data.pool import sample_twins
from rdfs.imaging.tiling import evenly_spaced
from rdfs.metrics.classification import balanced_accuracy, class_weights
from rdfs.models import Detector
from rdfs.models.photo.pooling import BagModel, as_bags
from rdfs.models.scoring import class_logits, run_batched
from rdfs.training.history import History
from rdfs.training.recipes import Recipe
from rdfs.training.train_step import TrainStep

# An epoch validates on so many patches; on fewer of those that have more than so many values.
_MAX_VALIDATION_PATCHES, _FULL_COUNT_UP_TO = 5000, 128 * 128


def fit(
    detector: Detector,
    data: Dataset,
    train_step: TrainStep,
    seed: int,
    state_file: Path | None,
    victim: nn.Module,
) -> None:
    """Leaves the detector with the weights that validated best."""
    recipe, ranks = train_step.recipe, train_step.ranks
    history = History("")
    if state_file:
        history.run = fingerprint(detector.state_dict(), data.fitting_fingerprint, recipe, seed)
        if state := ranks.run_on_rank_zero(lambda: history.stored_state(state_file)):
            history.resume(state, detector, train_step)
    most = _MAX_VALIDATION_PATCHES // (4 if recipe.attack_psnr else 1)
    most = math.ceil(most * min(1, _FULL_COUNT_UP_TO / data.input.values))
    validation = _in_bags(data.validation, recipe.bag, most)
    pool, epochs = data.train.near(train_step.device), recipe.epochs()
    done = sum(len(steps) for steps in epochs[: history.epochs])
    if ranks.is_rank_zero:
        log.info("training on %d images, for %d steps", len(data.hashes["train"]), recipe.steps)
    if ranks.is_rank_zero and history.epochs:
        log.info("resuming after epoch %d", history.epochs)
    with progress(None, "training", "step", total=recipe.steps, initial=done) as bar:
        for steps in epochs[history.epochs :]:
            if recipe.patience and history.stale_epochs >= recipe.patience:
                log.info("stopping early: no better validation in %d epochs", recipe.patience)
                break
            # Each epoch has its own seed, so a resumed run draws what an unbroken one would.
            rng = np.random.default_rng((seed, history.epochs))
            shape = (len(steps), recipe.rows(len(data.classes)), recipe.bag, len(data.classes))
            crops = sample_twins(
                pool, math.prod(shape), rng, augment=recipe.augment, bag=recipe.bag
            )
            crops = crops.to(pool.pixels.device).view(*shape, -1).squeeze(2)
            own_crops = crops[:, ranks.rank :: ranks.world_size]
            _start_training_mode(detector)
            with seeded(int(rng.integers(2**63)) ^ ranks.rank, train_step.device):
                for step, twins in zip(steps, own_crops, strict=True):
                    if step == max(recipe.freezing_step, steps.start):
                        _freeze_statistics(detector, ranks)
                    if step == recipe.freezing_step:
                        train_step.forget_graph()
                    images, targets, _ = pool.cut(twins)
                    train_step(step, *move_together([images, targets], train_step.device))
                    bar.update()
                _average_statistics(detector, ranks)
                accuracy, loss = _validate(detector, validation, data.output, recipe, victim, ranks)
            history.record(detector, accuracy, loss, recipe.min_improvement)
            if not recipe.has_settled(steps.start):
                history.stale_epochs = 0
            if state_file:
                ranks.run_on_rank_zero(lambda: history.save(state_file, detector, train_step))
            if ranks.is_rank_zero:
                log.info(
                    "epoch %d of %d: validation accuracy %.2f%%, loss %.4f",
                    *(history.epochs, len(epochs), 100 * accuracy, loss),
                )
    detector.zero_grad()
    detector.load_state_dict(history.best_weights)


def _in_bags(patches: Patches, size: int, most: int) -> Patches:
    """About `most` of the patches. With a size above 1, each row is a bag from one image."""
    if size == 1:
        return patches[evenly_spaced(len(patches), most)]
    rng = np.random.default_rng(0)
    first = evenly_spaced(len(patches), max(2, most // size))
    versions = patches.versions.numpy()
    rows = np.concatenate(
        [rng.choice(np.flatnonzero(versions == versions[n]), size) for n in first]
    )
    return replace(patches[first], images=as_bags(patches.images[rows], size))


def _start_training_mode(detector: Detector) -> None:
    """A part whose weights are all frozen stays in eval mode, so its statistics are frozen too."""
    for module in detector.train().modules():
        weights = list(module.parameters())
        if weights and not any(weight.requires_grad for weight in weights):
            module.eval()


def _freeze_statistics(detector: Detector, ranks: DistributedContext) -> None:
    _average_statistics(detector, ranks)
    for module in detector.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.eval()


def _average_statistics(detector: Detector, ranks: DistributedContext) -> None:
    """Each rank's normalisation has seen only its own patches."""
    statistics = [
        buffer
        for module in detector.modules()
        for name, buffer in module.named_buffers(recurse=False)
        if module.training and name.startswith("running_")
    ]
    ranks.all_reduce_sum([statistic.div_(ranks.world_size) for statistic in statistics])


def _validate(
    detector: Detector,
    patches: Patches,
    classes: OutputSpec,
    recipe: Recipe,
    victim: nn.Module,
    ranks: DistributedContext,
) -> tuple[float, float]:
    """Accuracy and loss, under the attack and with the classes' weights that training has."""
    labels, logits = patches.labels, torch.zeros(len(patches), len(classes.classes))
    own = slice(ranks.rank, None, ranks.world_size)
    victim = BagModel(victim, recipe.texture_power or 0) if recipe.bag > 1 else victim
    if len(images := patches.images[own]):
        if recipe.attack_psnr:
            # More steps than in training, so that weights that only mask their gradients lose.
            steps = 3 * recipe.attack_steps
            images = attack_manipulated(
                victim, images, labels[own] != PRISTINE, recipe.attack_psnr, steps
            )
        # A rank that stopped here would leave the others waiting.
        with suppress(NotANumberError):
            logits[own] = torch.nan
            if recipe.bag > 1:
                logits[own] = run_batched(victim, images).cpu()
            else:
                logits[own] = class_logits(detector, images, classes)
    ranks.all_reduce_sum([logits])
    weights = class_weights(labels, recipe.pristine_weight)
    losses = functional.cross_entropy(logits, labels, reduction="none")
    loss = (weights @ losses.double() / weights.sum()).item()
    if not math.isfinite(loss):
        raise ModelError("the network gives NaN, or training diverged; lower the learning rate")
    return balanced_accuracy(logits, labels, recipe.pristine_weight), loss
