"""Trains the network of `rdfs inspect`, which has one logit against "pristine" for each edit."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import torch
from edited_patches import VERSIONS, EditedPatches
from edits import EDITS
from torch import Tensor
from torch.nn import functional

import rdfs
from rdfs.core.classes import OutputSpec
from rdfs.core.compute.layout import fast_layout, lay_out
from rdfs.core.progress import log
from rdfs.imaging.images import Pixels
from rdfs.training.optimisers import Optimisers
from rdfs.training.precision import training_precision
from rdfs.training.recipes import Recipe

_PLACES = 18
_CPU_PATCHES, _GPU_PATCHES = 4_000_000, 12_000_000
# Each edit's patches weigh as much as all the others, of which the untouched ones count most.
_POSITIVE_WEIGHT, _UNTOUCHED_WEIGHT = 8.0, 3.0
_REPORT_EVERY = 1000


def train_inspector(
    photos: Mapping[str, Sequence[Pixels]], device: torch.device, snapshot: Path
) -> rdfs.Detector:
    """The network, without thresholds. The weights so far are saved to `snapshot` on the way."""
    recipe = Recipe(
        patches=_GPU_PATCHES if device.type == "cuda" else _CPU_PATCHES,
        batch_size=_PLACES * VERSIONS,
        weight_decay=0.05,
        freeze_from=0.85,
    )
    detector = rdfs.models.create("inspectnet")
    detector = detector.kind.for_classes(detector, OutputSpec.named(["pristine", *EDITS]))
    detector.info = replace(detector.info, recipe=asdict(recipe), seed=0)
    batches = torch.utils.data.DataLoader(
        EditedPatches(photos, _PLACES, seed=0),
        batch_size=None,
        num_workers=torch.get_num_threads() - 1,
    )
    with training_precision(detector, device, mixed=device.type == "cpu") as dtype:
        lay_out(detector, fast_layout(device))
        optimisers = Optimisers([*detector.parameters()], recipe, dtype, capturable=False)
        losses = torch.zeros(len(EDITS), device=device)
        for step, (patches, labels) in zip(range(recipe.steps), batches, strict=False):
            detector.train(step < recipe.freezing_step)
            with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                logits = detector(patches.to(device).flatten(0, 1)[:, None] / 255)
            loss = _loss_of_each_edit(logits, labels.to(device))
            optimisers.set_rate(recipe.rate_at(step))
            optimisers.zero_grad()
            loss.sum().backward()
            torch.nn.utils.clip_grad_norm_(detector.parameters(), 5)
            optimisers.step()
            losses += loss.detach() / _REPORT_EVERY
            if (step + 1) % _REPORT_EVERY == 0:
                log.info("step %d of %d: losses %s", step + 1, recipe.steps, losses.cpu().numpy())
                losses.zero_()
                detector.save(snapshot, force=True)
    return detector.eval().cpu()


def _loss_of_each_edit(logits: Tensor, labels: Tensor) -> Tensor:
    """Binary cross-entropy, as a photo may have had several edits."""
    leads = (logits[:, 1:] - logits[:, :1]).view(labels.shape)
    targets = labels.nan_to_num()
    weights = 1 + (_POSITIVE_WEIGHT - 1) * targets
    weights[:, 0] = _UNTOUCHED_WEIGHT
    weights = weights * labels.isfinite()
    losses = functional.binary_cross_entropy_with_logits(leads, targets, reduction="none")
    return (losses * weights).sum(dim=(0, 1)) / weights.sum(dim=(0, 1))
