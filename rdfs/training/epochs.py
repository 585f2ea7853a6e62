"""The loop of epochs: steps, validation, early stopping, and the state to resume from."""

import math
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from rdfs.compute.devices import seeded
from rdfs.compute.ranks import Team
from rdfs.data import Dataset, Patches
from rdfs.disk.tensor_files import fingerprint
from rdfs.errors import ModelError, NotANumberError
from rdfs.imaging.tiling import spread
from rdfs.models import Detector
from rdfs.progress import log, progress
from rdfs.scoring import score
from rdfs.training.adversary import with_hidden_class
from rdfs.training.history import History
from rdfs.training.recipes import Recipe
from rdfs.training.stepper import Stepper

_MOST_VALIDATION_PATCHES = 5000


def fit(
    detector: Detector,
    data: Dataset,
    stepper: Stepper,
    seed: int,
    state_file: Path | None,
    victim: nn.Module,
) -> None:
    """Leaves the detector with the weights that validated best."""
    recipe, team = stepper.recipe, stepper.team
    history = History("")
    if state_file:
        history.run = fingerprint(detector.state_dict(), data.fitting_fingerprint, recipe, seed)
        if state := team.from_leader(lambda: history.stored_state(state_file)):
            history.resume(state, detector, stepper)
    most = _MOST_VALIDATION_PATCHES // (4 if recipe.attack_psnr else 1)
    validation = data.validation[spread(len(data.validation), most)]
    pool, epochs = data.train.near(stepper.device), recipe.epochs()
    done = sum(len(steps) for steps in epochs[: history.epochs])
    if team.leads:
        log.info("training on %d images, for %d steps", len(data.hashes["train"]), recipe.steps)
    if team.leads and history.epochs:
        log.info("resuming after epoch %d", history.epochs)
    with progress(None, "training", "step", total=recipe.steps, initial=done) as bar:
        for steps in epochs[history.epochs :]:
            if recipe.patience and history.stale_epochs >= recipe.patience:
                log.info("stopping early: no better validation in %d epochs", recipe.patience)
                break
            # Each epoch has its own seed, so a resumed run draws what an unbroken one would.
            rng = np.random.default_rng((seed, history.epochs))
            crops = pool.draw(len(steps) * recipe.batch_size, rng, augment=recipe.augment)
            batches = crops.to(pool.pixels.device).view(len(steps), -1, 2, 3)
            _start_training_mode(detector)
            with seeded(int(rng.integers(2**63)) ^ team.rank, stepper.device):
                for step, pairs in zip(steps, batches[:, team.rank :: team.size], strict=True):
                    if step == max(recipe.freezing_step, steps.start):
                        _freeze_statistics(detector, team)
                    if step == recipe.freezing_step:
                        stepper.forget_graph()
                    stepper(step, pool.cut_pairs(pairs).to(stepper.device))
                    bar.update()
                _average_statistics(detector, team)
                accuracy, loss = _validate(detector, validation, recipe, victim, team)
            history.record(detector, accuracy, loss, recipe.min_improvement)
            if not recipe.has_settled(steps.start):
                history.stale_epochs = 0
            if state_file:
                team.from_leader(lambda: history.save(state_file, detector, stepper))
            if team.leads:
                log.info(
                    "epoch %d of %d: validation accuracy %.2f%%, loss %.4f",
                    *(history.epochs, len(epochs), 100 * accuracy, loss),
                )
    detector.zero_grad()
    detector.load_state_dict(history.best_weights)


def _start_training_mode(detector: Detector) -> None:
    """A part whose weights are all frozen stays in eval mode, so its statistics are frozen too."""
    for module in detector.train().modules():
        weights = list(module.parameters())
        if weights and not any(weight.requires_grad for weight in weights):
            module.eval()


def _freeze_statistics(detector: Detector, team: Team) -> None:
    _average_statistics(detector, team)
    for module in detector.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.eval()


def _average_statistics(detector: Detector, team: Team) -> None:
    """Each rank's normalisation has seen only its own patches."""
    statistics = [
        buffer
        for module in detector.modules()
        for name, buffer in module.named_buffers(recurse=False)
        if module.training and name.startswith("running_")
    ]
    team.add_up([each.div_(team.size) for each in statistics])


def _validate(
    detector: Detector, patches: Patches, recipe: Recipe, victim: nn.Module, team: Team
) -> tuple[float, float]:
    """Accuracy and loss, under the attack and with the classes' weights that training has."""
    labels, scores = patches.labels, torch.zeros(len(patches))
    own = slice(team.rank, None, team.size)
    if len(images := patches.images[own]):
        if recipe.attack_psnr:
            # More steps than in training, so that weights that only mask their gradients lose.
            steps = 3 * recipe.attack_steps
            images = with_hidden_class(victim, images, labels[own], recipe.attack_psnr, steps)
        # A rank that stopped here would leave the others waiting.
        with suppress(NotANumberError):
            scores[own] = torch.nan
            scores[own] = score(detector, images)
    team.add_up([scores])
    weights = (torch.tensor([recipe.pristine_weight, 1]) / labels.bincount())[labels]
    weights /= weights.sum()
    loss = functional.binary_cross_entropy_with_logits(
        scores, labels.float(), weights, reduction="sum"
    ).item()
    if not math.isfinite(loss):
        raise ModelError("the network gives NaN, or training diverged; lower the learning rate")
    return (weights * ((scores > 0) == labels)).sum().item(), loss
