"""Computes a frozen detector's features once, for all the heads that are fitted on them."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from rdfs.attacks.training_attack import attack_manipulated
from rdfs.core.classes import PRISTINE, OutputSpec, lead_over
from rdfs.core.compute.batches import concat_preallocated
from rdfs.core.compute.devices import device_of, seeded
from rdfs.core.progress import progress
from rdfs.data import Dataset
from rdfs.data.patches import Batch
from rdfs.data.samples import training_batches
from rdfs.models.classical.learner import Samples
from rdfs.models.detector import FeatureDetector
from rdfs.models.heads import scale_from
from rdfs.models.scoring import feature_logits, features_of
from rdfs.training.recipes import AnyHeadRecipe

_TEMPERATURE = 2


@dataclass(frozen=True)
class CachedFeatures:
    """The features of training images and of the validation part."""

    train: Tensor
    train_labels: Tensor
    train_scenes: Tensor
    validation: Tensor
    validation_labels: Tensor
    classes: OutputSpec = field(default_factory=OutputSpec)
    # A hardened head is fitted on attacked patches too, and to the original head's probabilities.
    # With the classes as targets it would fit that one attack, and lose some of the hardening.
    train_targets: Tensor | None = None
    validation_attacked: Tensor | None = None

    def samples(self) -> Samples:
        columns = (self.train, self.train_labels, self.train_scenes)
        return Samples(*(column.cpu().numpy() for column in columns))

    @cached_property
    def mean(self) -> Tensor:
        return self.train.mean(dim=0)

    @cached_property
    def scale(self) -> Tensor:
        return scale_from(self.train.std(dim=0), floor=1e-2)


def cache_features(
    detector: FeatureDetector, data: Dataset, recipe: AnyHeadRecipe, seed: int
) -> CachedFeatures:
    """The one pass through the features that all keys and all values of K share."""
    data.require_parts("train", "validation")
    detector.info.output.order_in(data.output)
    batches, total = training_batches(
        data, recipe.cached_patches, seed, augment=recipe.augment, crops=recipe.crops
    )
    device, held_out = device_of(detector), data.validation
    targets, scenes = [], []

    def features_under_attack(images: Tensor, to_attack: Tensor) -> Tensor:
        if recipe.attack_psnr:
            images = attack_manipulated(
                detector, images, to_attack, recipe.attack_psnr, recipe.attack_steps
            )
        return features_of(detector, images)

    def features_of_batch(batch: Batch) -> Tensor:
        targets.append(batch.targets)
        scenes.append(batch.scenes)
        # Attack two of every three manipulated patches. The third stays clean, as in training.
        manipulated = batch.targets != PRISTINE
        return features_under_attack(batch.images, manipulated & (manipulated.cumsum(0) % 3 != 1))

    with seeded(seed, device):
        batches = progress(batches, "computing features", "batch")
        train = concat_preallocated(map(features_of_batch, batches), total)
        cached = CachedFeatures(
            train,
            torch.cat(targets).to(device),
            torch.cat(scenes).to(device),
            features_of(detector, held_out.images),
            held_out.labels.to(device),
            data.output,
        )
        if not recipe.attack_psnr:
            return cached
        scores = lead_over(feature_logits(detector, train, data.output))
        return replace(
            cached,
            train_targets=(scores / _TEMPERATURE).sigmoid().to(device),
            validation_attacked=features_under_attack(held_out.images, held_out.labels != PRISTINE),
        )
