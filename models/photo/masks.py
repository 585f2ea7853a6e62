"""Networks that give a logit for each pixel: their pooled verdict, and their heat map."""

import math
from collections.abc import Mapping
from typing import Any

import cv2
import torch
from torch import Tensor, nn

from rdfs.core.compute.devices import device_of, evaluating, exact_evaluation, with_gradients
from rdfs.core.compute.inputs import with_gradient_of
from rdfs.core.compute.logits import LastActivation, call, ends_in_linear_layer, in_unit_range
from rdfs.core.errors import ModelError
from rdfs.imaging.images import Pixels, to_grey
from rdfs.models.photo.heatmap import MAX_VOTE, overlay
from rdfs.models.photo.resizing import ResizingDetector

# The verdict is the mean of this share of the pixels, or of so many, that are marked the most.
_POOLED_SHARE, _MAX_POOLED = 0.001, 256
_MASK_KEYS = ("logits", "out", "mask", "masks", "pred")


class PooledMask(nn.Module):
    """A network of masks as a classifier: one logit, that of its second class."""

    def __init__(self, network: nn.Module, *, marks_pristine: bool) -> None:
        super().__init__()
        # Loading ignores this name, as it does for `DataParallel`.
        self.module, self.sign = network, -1 if marks_pristine else 1
        self._read = _MaskReader()

    def mask(self, images: Tensor) -> Tensor:
        """N×h×w logits of "manipulated"."""
        return self.sign * self._read(self.module, images)

    def forward(self, images: Tensor) -> Tensor:
        pixels = self.mask(images).flatten(1)
        count = min(math.ceil(_POOLED_SHARE * pixels.shape[1]), _MAX_POOLED)
        pooled = pixels.detach().topk(count, dim=1).values.mean(dim=1)
        # The gradient reaches the whole marked region, and not just the pixels that lead now.
        return self.sign * with_gradient_of(pixels.logsumexp(dim=1), pooled)


class MaskDetector(ResizingDetector):
    """The mask is the heat map."""

    def _draw(self, photo: Pixels, votes: Tensor) -> Pixels:
        (network,) = (part for part in self.detector.modules() if isinstance(part, PooledMask))
        images = self._sample(photo).to(device_of(self.detector)) / 255
        with torch.no_grad(), exact_evaluation(self.detector):
            mask = (network.mask(images)[0] - self.detector.threshold).clamp(-MAX_VOTE, MAX_VOTE)
        return overlay(to_grey(photo), cv2.resize(mask.cpu().numpy(), photo.shape[1::-1]), 1)


class _MaskReader:
    """Reads a mask as logits. The first call finds out whether it holds probabilities."""

    gives_probabilities: bool | None = None

    def __call__(self, network: nn.Module, images: Tensor) -> Tensor:
        if self.gives_probabilities is None:
            with with_gradients(), evaluating(network):
                sample = _mask_in(call(network, images[:1].detach().clone().requires_grad_()))
            self.gives_probabilities = in_unit_range(sample) and not ends_in_linear_layer(sample)
        with LastActivation() as activation:
            mask = _mask_in(call(network, images))
        if self.gives_probabilities:
            mask = _logits_behind(mask, activation.logits)
        return mask[:, 0] if mask.shape[1] == 1 else mask[:, 1] - mask[:, 0]


def _logits_behind(probabilities: Tensor, own: Tensor | None) -> Tensor:
    """The network's own logits keep their slope where a probability has rounded to 0 or 1."""
    single = probabilities.shape[1] == 1
    if own is not None and own.numel() == probabilities.numel():
        own = own.reshape(probabilities.shape).float()
        if torch.allclose(
            own.sigmoid() if single else own.softmax(dim=1), probabilities, atol=1e-2
        ):
            return own
    return probabilities.logit(1e-7) if single else probabilities.clamp(min=1e-30).log()


def _mask_in(output: Any) -> Tensor:
    """N×1×h×w or N×2×h×w."""
    if isinstance(output, Mapping):
        output = [*(output[key] for key in _MASK_KEYS if key in output), *output.values()]
    output = getattr(output, "logits", output)
    for value in output if isinstance(output, tuple | list) else [output]:
        if isinstance(value, Tensor) and value.ndim in (3, 4):
            mask = value[:, None] if value.ndim == 3 else value
            if mask.shape[1] <= 2:
                return mask.float()
    raise ModelError("a network of masks must return N×H×W, N×1×H×W or N×2×H×W")
