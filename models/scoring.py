"""Runs a network over many patches, in batches and in exact float32."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from rdfs.core.compute.batches import AdaptiveBatches, batch_size_for, concat_preallocated
from rdfs.core.compute.devices import device_of, exact_evaluation
from rdfs.core.compute.inputs import as_pixels
from rdfs.core.compute.layout import in_any_layout
from rdfs.core.compute.logits import adapted, call, require_numbers, scores_of
from rdfs.core.progress import progress
from rdfs.imaging.image_list import ImageList, Images
from rdfs.models.detector import FeatureDetector


def run_batched(
    module: nn.Module, images: Images | ArrayLike, device: torch.device | None = None
) -> Tensor:
    """The module's outputs for N×C×H×W images, left on the module's device. NaN is refused."""
    device = device or device_of(module)

    def outputs_of(batch: Tensor) -> Tensor:
        return in_any_layout(module, lambda: call(module, batch.to(device) / 255, copy=False))

    with torch.no_grad(), exact_evaluation(module):
        if isinstance(images, ImageList):
            count, outputs = len(images), map(outputs_of, images)
        else:
            pixels = as_pixels(images)
            batches = AdaptiveBatches(batch_size_for(device, pixels.shape[1:].numel()))
            count = len(pixels)
            outputs = batches.over(count, lambda rows: outputs_of(pixels[rows]))  # type: ignore[assignment]
        return require_numbers(concat_preallocated(progress(outputs, "scoring", "batch"), count))


def score(detector: nn.Module, images: Images | ArrayLike) -> Tensor:
    """Run a detector over many images, in batches and in exact float32.

    Args:
        detector: any detector, or a module of your own.
        images: N×C×H×W, as uint8 or as floats in [0, 1], which are rounded to 8 bits. A data set's
            whole images will do too.

    Returns:
        N suspicion scores on the CPU. Above zero is manipulated.

    Example:
        >>> score(rdfs.load("median"), torch.rand(5, 1, 64, 64)).shape
        torch.Size([5])
    """
    return scores_of(run_batched(adapted(detector), images).cpu()).float()


def head_scores(detector: FeatureDetector, features: Tensor) -> Tensor:
    """The same from a detector's N×features."""
    with torch.no_grad(), exact_evaluation(detector):
        return require_numbers(scores_of(detector.head(features)).cpu().float())
