"""Runs a network over many patches, in batches and in exact float32."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from rdfs.core.classes import OutputSpec
from rdfs.core.compute.batches import AdaptiveBatches, batch_size_for, concat_preallocated
from rdfs.core.compute.devices import device_of, exact_evaluation
from rdfs.core.compute.inputs import as_pixels
from rdfs.core.compute.layout import in_any_layout
from rdfs.core.compute.logits import adapted, call, require_numbers
from rdfs.core.progress import progress
from rdfs.imaging.image_list import ImageList, Images
from rdfs.models.detector import Detector, FeatureDetector, InDataOrder


def run_batched(module: nn.Module, images: Images | ArrayLike) -> Tensor:
    """The module's outputs for N×C×H×W images, left on the module's device. NaN is refused."""
    device = device_of(module)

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
    model = adapted(detector)
    return model.suspicion_in(run_batched(model, images).cpu()).float()


def class_logits(detector: Detector, images: Images, classes: OutputSpec) -> Tensor:
    """N×classes logits on the CPU, in the order of a data set's classes."""
    return run_batched(InDataOrder(detector, classes), images).cpu().float()


def feature_logits(detector: FeatureDetector, features: Tensor, classes: OutputSpec) -> Tensor:
    """The same from a detector's N×features."""
    with torch.no_grad(), exact_evaluation(detector):
        logits = require_numbers(detector.from_features(features).cpu().float())
    return detector.info.output.aligned(logits, classes)


def features_of(detector: FeatureDetector, images: Images) -> Tensor:
    """N×features for uint8 patches or whole images."""
    return run_batched(_Features(detector), images).flatten(1).float()


class _Features(nn.Module):
    def __init__(self, detector: FeatureDetector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: Tensor) -> Tensor:
        return self.detector.extract(images)
