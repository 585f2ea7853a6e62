"""Trains a detector, on any device."""

import copy
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from rdfs.compute.devices import DeviceLike, pick_device, seeded, with_gradients
from rdfs.compute.logits import adapted, dtype_of
from rdfs.compute.ranks import Team, join_team
from rdfs.data import Dataset
from rdfs.disk.files import PathLike
from rdfs.disk.outputs import check_outputs
from rdfs.errors import look_up, require
from rdfs.evaluation import check_patch_size
from rdfs.imaging.tiling import WHOLE, parse_size
from rdfs.models import PRESETS, Detector, create, wrap
from rdfs.models.info import COMPOSITE, CUSTOM
from rdfs.models.registry import assemble
from rdfs.progress import one_job
from rdfs.training.classical import fit_classical
from rdfs.training.epochs import fit
from rdfs.training.finishing import check_false_alarms, finish
from rdfs.training.objective import make_stepper
from rdfs.training.recipes import HARDENED_FALSE_ALARMS, HARDENING, Recipe, network_recipe
from rdfs.training.tuning import tuned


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
    """Train a detector. Returns it in eval mode, with the weights that validated best.

    Under `torchrun`, all ranks must call it. They share each batch, and get the same detector.

    Args:
        model: a name such as `"bsnet"`, `"package.module:factory"`, or a module, which is
            trained in place.
        preset: `"compact"`, the default, or `"paper"`.
        harden: train against an attacker, and set the threshold to 5% false alarms.
        against: with `attack_psnr`, attack this detector in place of the one in training.
        false_alarms: set the threshold to this false-alarm rate on the validation images.
        resume: a file that keeps the state after each epoch. If it exists, training goes on
            from there. It is removed at the end.
        out: a file to save the detector in, before `resume` is removed. `force` replaces one.
        settings: fields of `Recipe`, such as `patches=500_000`; or those of a classical
            detector's features and head, such as `kernel="linear"`.
    """
    team, target = join_team(), pick_device(device)
    check_false_alarms(false_alarms)
    data.require_parts("train", "validation")
    state_file = Path(resume) if resume else None
    if out is not None:
        same = state_file and state_file.resolve() == Path(out).resolve()
        require(not same, "resume and out name the same file, which would be removed at the end")
        team.from_leader(lambda: check_outputs([out], data.files, force=force))
    if state_file:
        team.from_leader(lambda: check_outputs([state_file], data.files, force=True))
    detector = _prepare(model, data, preset, seed)
    if against is not None and against is not detector:
        # A copy on the training's device, so that no step has to wait for another.
        against = adapted(copy.deepcopy(against).to(target))
    if harden:
        require(not detector.is_classical, "only a network can be hardened")
        settings, false_alarms = HARDENING | settings, false_alarms or HARDENED_FALSE_ALARMS
    if detector.is_classical:
        detector = fit_classical(configured(detector, settings), data, seed, target, false_alarms)
    else:
        if dtype_of(detector).itemsize < 4:
            detector.float()  # Small updates would vanish in 16-bit weights.
        recipe = _agreed_start(detector, target, len(data.train), settings, team)
        with (
            with_gradients(),
            seeded(seed, target),
            tuned(detector, target, mixed=recipe.mixed_precision) as dtype,
            closing(make_stepper(detector, recipe, dtype, team, against)) as stepper,
        ):
            fit(detector, data, stepper, seed, state_file, against or detector)
        finish(detector, data, recipe, seed, false_alarms)
    if out is not None:
        team.from_leader(lambda: detector.save(out, force=force))
    if state_file and team.leads and not detector.is_classical:
        state_file.unlink(missing_ok=True)
    return detector


def _agreed_start(
    detector: Detector, device: torch.device, pool_patches: int, changes: dict[str, Any], team: Team
) -> Recipe:
    """The leader's recipe. The other ranks take its starting weights too."""
    recipe = team.from_leader(lambda: network_recipe(detector.info, device, pool_patches, changes))
    require(
        recipe.batch_size >= 2 * team.size,
        f"{team.size} ranks share each batch, so batch_size must be at least {2 * team.size}",
    )
    if team.size > 1:
        weights = {name: each.cpu() for name, each in detector.state_dict().items()}
        detector.load_state_dict(team.from_leader(lambda: weights))
    return recipe


def check_training(
    model: str,
    patch_size: int | str,
    preset: str | None,
    device: DeviceLike,
    false_alarms: float | None,
    settings: dict[str, Any],
) -> None:
    """Raise now what `train` would raise only after the images have been read."""
    check_false_alarms(false_alarms)
    detector = create(model, preset=preset or "compact", patch_size=parse_size(patch_size))
    if detector.is_classical:
        configured(detector, settings)
    else:
        network_recipe(detector.info, pick_device(device), 0, settings)


def configured(detector: Detector, settings: dict[str, Any]) -> Detector:
    """An unfitted classical detector like this one, with `settings` changed."""
    return assemble(replace(detector.info, settings=detector.info.settings | settings))


def _prepare(model: str | nn.Module, data: Dataset, preset: str | None, seed: int) -> Detector:
    """The detector to train, checked against the data."""
    require(seed >= 0, f"a seed is 0 or more, not {seed}")
    if isinstance(model, str):
        detector = create(model, preset=preset or "compact", patch_size=data.patch_size, seed=seed)
    else:
        detector = wrap(model)
    require(not detector.info.protection, "train the detector first, and protect it afterwards")
    require(detector.info.architecture != COMPOSITE, "train the members first, then combine them")
    if detector.is_classical:
        return assemble(replace(detector.info, patch_size=data.patch_size))
    require(data.patch_size != WHOLE, "a network takes patches; set their size to 64 or 128")
    require(any(p.requires_grad for p in detector.parameters()), "the network has nothing to train")
    if preset:
        look_up("preset", preset, PRESETS)
        detector.info = replace(detector.info, preset=preset)
    if detector.info.architecture == CUSTOM:
        detector.info = replace(detector.info, patch_size=data.patch_size)
    check_patch_size(detector, data)
    return detector
