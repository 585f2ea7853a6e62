"""Runs a network over many patches, in batches and in exact float32."""

from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from rdfs.compute.batches import Batches, batch_size_for, joined
from rdfs.compute.devices import device_of, exact_evaluation
from rdfs.compute.inputs import as_pixels
from rdfs.compute.layout import in_any_layout
from rdfs.compute.logits import adapted, call, require_numbers, scores_of
from rdfs.imaging.whole_images import Images, WholeImages
from rdfs.progress import progress


def run_batched(
    module: nn.Module, images: Images | ArrayLike, device: torch.device | None = None
) -> Tensor:
    """The module's outputs for N×C×H×W images, left on the module's device. NaN is refused."""
    device = device or device_of(module)

    def outputs_of(batch: Tensor) -> Tensor:
        return in_any_layout(module, lambda: call(module, batch.to(device) / 255, copy=False))

    with torch.no_grad(), exact_evaluation(module):
        if isinstance(images, WholeImages):
            count, outputs = len(images), map(outputs_of, images)
        else:
            pixels = as_pixels(images)
            batches = Batches(batch_size_for(device, pixels.shape[1:].numel()))
            count = len(pixels)
            outputs = batches.over(count, lambda rows: outputs_of(pixels[rows]))  # type: ignore[assignment]
        return require_numbers(joined(progress(outputs, "scoring", "batch"), count))


def score(detector: nn.Module, images: Images | ArrayLike) -> Tensor:
    """Logit differences of N×1×P×P patches or whole images, on the CPU.

    Above zero is manipulated. Patches are uint8, or floats in [0, 1] that are rounded to 8 bits.
    """
    return scores_of(run_batched(adapted(detector), images).cpu()).float()


def head_scores(detector: Any, features: Tensor) -> Tensor:
    """The same from a detector's N×features."""
    with torch.no_grad(), exact_evaluation(detector):
        return require_numbers(scores_of(detector.head(features)).cpu().float())


def threshold_for(pristine_scores: Tensor, false_alarms: float) -> Tensor:
    """For each row, a threshold that at most that share of the pristine scores exceed."""
    ranked = pristine_scores.sort(dim=-1, descending=True).values
    highest_kept = ranked[..., int(false_alarms * ranked.shape[-1])]
    # Patches that tie, as flat ones do, must stay below it in any batch and on any device.
    return highest_kept + 1e-4 * (1 + highest_kept.abs())
