"""Computes a frozen detector's features once, for all the heads that are fitted on them."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from rdfs.compute.batches import joined
from rdfs.compute.devices import device_of, seeded
from rdfs.data import Dataset
from rdfs.data.samples import training_batches
from rdfs.imaging.whole_images import Images
from rdfs.models import Detector
from rdfs.models.classical.learner import Learner, Samples
from rdfs.progress import progress
from rdfs.scoring import head_scores, run_batched
from rdfs.training.adversary import with_hidden_class
from rdfs.training.recipes import AnyHeadRecipe

_TEMPERATURE = 2


@dataclass(frozen=True)
class CachedFeatures:
    """The features of training images and of the validation part."""

    train: Tensor
    train_labels: Tensor
    train_photos: Tensor
    validation: Tensor
    validation_labels: Tensor
    # A hardened head is fitted on attacked patches too, and to the original head's probabilities.
    # With the classes as targets it would fit that one attack, and lose some of the hardening.
    train_targets: Tensor | None = None
    validation_attacked: Tensor | None = None

    def samples(self) -> Samples:
        columns = (self.train, self.train_labels, self.train_photos)
        return Samples(*(each.cpu().numpy() for each in columns))

    @cached_property
    def mean(self) -> Tensor:
        return self.train.mean(dim=0)

    @cached_property
    def scale(self) -> Tensor:
        deviation = self.train.std(dim=0)
        # Without a floor, a feature that is all but dead would blow up where it does fire.
        return deviation.clamp(min=max(1e-2 * deviation.mean().item(), 1e-12))


def features_of(detector: Detector, images: Images) -> Tensor:
    """N×features for uint8 patches or whole images."""
    return run_batched(detector.features, images, device_of(detector)).flatten(1).float()


def cache_features(
    detector: Detector, data: Dataset, recipe: AnyHeadRecipe, seed: int
) -> CachedFeatures:
    """The one pass through the features that all keys and all values of K share."""
    data.require_parts("train", "validation")
    if isinstance(recipe, Learner):
        samples = training_batches(data, recipe.patches, seed, augment=False, crops=recipe.crops)
        psnr, steps = None, 0
    else:
        samples = training_batches(data, recipe.cached_patches, seed, augment=recipe.augment)
        psnr, steps = recipe.attack_psnr, recipe.attack_steps
    (batches, labels, photos), device = samples, device_of(detector)

    def attacked(images: Tensor, which: Tensor) -> Tensor:
        if psnr:
            images = with_hidden_class(detector, images, which, psnr, steps)
        return features_of(detector, images)

    def of_batch(images: Tensor) -> Tensor:
        # The classes alternate. As in training, a third of the manipulated ones' weight is clean.
        place = torch.arange(len(images)) % 6
        return attacked(images, (place == 3) | (place == 5))

    with seeded(seed, device):
        train = joined(map(of_batch, progress(batches, "computing features", "batch")), len(labels))
        held_out = data.validation
        return CachedFeatures(
            train,
            labels.to(device),
            photos.to(device),
            features_of(detector, held_out.images),
            held_out.labels.to(device),
            (head_scores(detector, train) / _TEMPERATURE).sigmoid().to(device) if psnr else None,
            attacked(held_out.images, held_out.labels) if psnr else None,
        )
