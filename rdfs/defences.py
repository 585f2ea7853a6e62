"""The defences other than feature selection. Each gives an ordinary detector."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from rdfs.compute.devices import DeviceLike, pick_device, with_gradients
from rdfs.data import Dataset, PatchDataset
from rdfs.errors import UsageError, look_up, require
from rdfs.evaluation import check_patch_size
from rdfs.keys import Key
from rdfs.models import Detector, wrap
from rdfs.models.classical.learner import FittedHead
from rdfs.models.classical.one_and_a_half import OneAndAHalf
from rdfs.models.composite import combine
from rdfs.models.layers import with_resampled_input
from rdfs.progress import one_job
from rdfs.selection import feature_count
from rdfs.settings import build
from rdfs.training import train
from rdfs.training.features import cache_features
from rdfs.training.finishing import check_false_alarms, finish, set_false_alarms
from rdfs.training.recipes import HARDENING, Recipe

_FINE_TUNING: dict[str, Any] = {"learning_rate": 1e-3}
_SCALE = 0.8


@dataclass(frozen=True)
class _Job:
    """A defence's inputs. The detectors are its own copies."""

    detector: Detector
    others: list[Detector]
    data: PatchDataset
    key: Key | None
    false_alarms: float
    seed: int
    device: torch.device
    settings: dict[str, Any]

    def trained_on(self, start: Detector, data: PatchDataset, **changes: Any) -> Detector:
        start.head.threshold.zero_()
        settings = _FINE_TUNING | changes | self.settings
        return train(start, data, seed=self.seed, device=self.device, **settings)

    def calibrated(self, members: Sequence[Detector]) -> Sequence[Detector]:
        """At one false-alarm rate, zero means the same for each."""
        for member in members:
            set_false_alarms(member, self.data.validation, self.false_alarms)
        return members


def _adversarial_training(job: _Job) -> Detector:
    """Trains on with the manipulated patches under attack."""
    return job.trained_on(job.detector, job.data, **HARDENING)


def _jpeg_aware(job: _Job) -> Detector:
    """Trains on with half of the images compressed afterwards."""
    return job.trained_on(job.detector, job.data.followed_by("none|jpeg:70..100"))


def _resize_aware(job: _Job) -> Detector:
    """Trains on with half of the images resized afterwards."""
    return job.trained_on(job.detector, job.data.followed_by("none|resize:0.7..1.4"))


def _resize_input(job: _Job) -> Detector:
    """Shrinks each input and enlarges it again, and trains on for that."""
    scale, detector = job.settings.pop("scale", _SCALE), job.detector
    detector.features = with_resampled_input(detector.features, scale)
    detector.info = replace(detector.info, input_scale=scale)
    return job.trained_on(detector, job.data)


def _guard(job: _Job) -> Detector:
    """Puts a detector of adversarial examples in front; either one can say "manipulated"."""
    start = copy.deepcopy(job.detector)
    guard = job.trained_on(start, job.data, attack_psnr=52, against=job.detector)
    return combine(job.calibrated([job.detector, guard]), "any")


def _one_and_a_half(job: _Job) -> Detector:
    """Encloses the pristine class with one- and two-class SVMs on the detector's features."""
    learner, count = build(OneAndAHalf, job.settings, "one-and-a-half"), feature_count(job.detector)
    samples = cache_features(job.detector, job.data, learner, job.seed).samples()
    head = FittedHead.fit(learner, samples, list(range(count)), job.seed)
    return combine([job.detector], "one-and-a-half", head=head)


def _ensemble(job: _Job) -> Detector:
    """Takes the mean score of several detectors, or with rule="any" the highest."""
    rule = job.settings.get("rule", "mean")
    return combine(job.calibrated([job.detector, *job.others]), rule)


def _switching(job: _Job) -> Detector:
    """Lets a key and the pixels choose which of several detectors answers."""
    assert job.key
    secret = torch.tensor(list(job.key.derive(b"rdfs/switch/1")), dtype=torch.uint8)
    return combine(job.calibrated([job.detector, *job.others]), "switch", secret=secret)


DEFENCES: dict[str, Callable[[_Job], Detector]] = {
    "adversarial-training": _adversarial_training,
    "jpeg-aware": _jpeg_aware,
    "resize-aware": _resize_aware,
    "resize-input": _resize_input,
    "guard": _guard,
    "one-and-a-half": _one_and_a_half,
    "ensemble": _ensemble,
    "switching": _switching,
}


def check_defence(
    name: str,
    detector: Detector,
    others: int,
    has_key: bool,
    false_alarms: float,
    settings: dict[str, Any],
) -> None:
    """Raise now what `defend` would raise only after the images have been read."""
    look_up("defence", name, DEFENCES)
    check_false_alarms(false_alarms)
    require(
        has_key == (name == "switching"), "switching needs a key, and no other defence takes one"
    )
    require(not detector.judges_faces, "illuminant-knn takes no defence but rdfs protect")
    if name in ("ensemble", "switching"):
        require(0 < others < 16, f"{name} needs 1 to 15 other detectors; name each with --with")
        allowed = [{}, {"rule": "mean"}, {"rule": "any"}] if name == "ensemble" else [{}]
        require(
            settings in allowed, "an ensemble takes only rule=mean or any, and switching nothing"
        )
        return
    require(not others, f"{name} takes no other detectors")
    if name == "one-and-a-half":
        build(OneAndAHalf, settings, name)
        feature_count(detector)
        return
    require(not detector.is_classical, f"{name} trains a network, and this detector has none")
    training = dict(settings)
    if name == "resize-input":
        scale = training.pop("scale", _SCALE)
        require(isinstance(scale, float) and 0.25 <= scale < 1, "scale is from 0.25 to under 1")
        require(detector.info.input_scale == 1, "this detector resizes its input already")
    build(Recipe, training, "training")


@one_job()
def defend(
    detector: Detector,
    data: Dataset,
    defence: str,
    *,
    others: Sequence[Detector] = (),
    key: Key | None = None,
    false_alarms: float = 0.05,
    seed: int = 0,
    device: DeviceLike = None,
    **settings: Any,
) -> Detector:
    """A new detector with one of `DEFENCES`, and its threshold at `false_alarms`.

    Args:
        others: the further members of `ensemble` and `switching`.
        settings: those of training, for a defence that trains.
    """
    check_defence(defence, wrap(detector), len(others), key is not None, false_alarms, settings)
    if not isinstance(data, PatchDataset):
        raise UsageError("a defence is fitted on an rdfs.PatchDataset")
    data.require_parts("validation")
    target = pick_device(device)
    with with_gradients():
        first, *rest = (copy.deepcopy(wrap(each)).to(target) for each in (detector, *others))
        for each in (first, *rest):
            check_patch_size(each, data)
        job = _Job(first, rest, data, key, false_alarms, seed, target, settings)
        defended = DEFENCES[defence](job)
    recipe = defended.info.recipe | {"defence": defence}
    finish(defended, data, recipe, seed, false_alarms)
    return defended
