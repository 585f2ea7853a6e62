"""Trains the network of `rdfs inspect`, which has one logit against "pristine" for each edit."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import torch
from edited_patches import VERSIONS, EditedPatches
from edits import EDITS
from torch import Tensor
from torch.nn import functional

import rdfs
from rdfs.core.classes import OutputSpec
from rdfs.core.progress import log
from rdfs.imaging.images import Pixels
from rdfs.training.precision import training_precision
from rdfs.training.recipes import Recipe
from rdfs.training.train_step import TrainStep

# Patches in all, and the places in a batch.
_ON_CPU, _ON_GPU = (4_000_000, 18), (12_000_000, 36)
# Each edit's patches weigh as much as all the others, of which the untouched ones count most.
_POSITIVE_WEIGHT, _UNTOUCHED_WEIGHT = 8.0, 3.0
_REPORT_EVERY = 1000


def train_inspector(
    photos: Mapping[str, Sequence[Pixels]], device: torch.device, snapshot: Path
) -> rdfs.Detector:
    """The network, without thresholds. The weights so far are saved to `snapshot` on the way."""
    patches, places = _ON_GPU if device.type == "cuda" else _ON_CPU
    recipe = Recipe(patches, batch_size=places * VERSIONS, weight_decay=0.05, freeze_from=0.85)
    detector = rdfs.models.create("inspectnet")
    detector = detector.kind.for_classes(detector, OutputSpec.named(["pristine", *EDITS]))
    detector.info = replace(detector.info, recipe=asdict(recipe), seed=0)
    stacks = torch.utils.data.DataLoader(
        EditedPatches(photos, places, seed=0),
        batch_size=None,
        num_workers=torch.get_num_threads() - 1,
    )
    batches = (
        batch
        for stack in stacks
        for batch in zip(*(tensor.to(device).split(places) for tensor in stack), strict=True)
    )

    def loss_of(_: Tensor, patches: Tensor, labels: Tensor) -> Tensor:
        return _loss(detector(patches.flatten(0, 1)[:, None] / 255), labels)

    with (
        training_precision(detector.train(), device, mixed=True) as dtype,
        closing(TrainStep(detector, loss_of, recipe, dtype, graph=True)) as train_step,
    ):
        mean_loss = torch.zeros((), device=device)
        for step, batch in zip(range(recipe.steps), batches, strict=False):
            if step == recipe.freezing_step:
                detector.eval()
                train_step.forget_graph()
            mean_loss += train_step(step, *batch) / _REPORT_EVERY
            if (step + 1) % _REPORT_EVERY == 0:
                log.info("step %d of %d: loss %.4f", step + 1, recipe.steps, mean_loss.item())
                mean_loss.zero_()
                detector.save(snapshot, force=True)
    return detector.eval().cpu()


def _loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Binary cross-entropy for each edit, as a photo may have had several edits."""
    leads = (logits[:, 1:] - logits[:, :1]).view(labels.shape)
    targets = labels.nan_to_num()
    weights = 1 + (_POSITIVE_WEIGHT - 1) * targets
    weights[:, 0] = _UNTOUCHED_WEIGHT
    weights = weights * labels.isfinite()
    losses = functional.binary_cross_entropy_with_logits(leads, targets, reduction="none")
    return ((losses * weights).sum(dim=(0, 1)) / weights.sum(dim=(0, 1))).sum()
