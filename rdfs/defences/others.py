"""The defences other than feature selection. Each gives an ordinary detector."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from pydantic import Field

from rdfs.core.compute.devices import DeviceLike, pick_device, with_gradients
from rdfs.core.errors import look_up, require
from rdfs.core.keys import Key
from rdfs.core.progress import one_job
from rdfs.core.settings import FalseAlarmRate, build, checked
from rdfs.data import Dataset
from rdfs.models import Detector, wrap
from rdfs.models.classical.learner import FittedHead
from rdfs.models.classical.one_and_a_half import OneAndAHalf
from rdfs.models.composite import Composite
from rdfs.models.detector import with_features
from rdfs.training import train
from rdfs.training.calibration import finish, set_false_alarms
from rdfs.training.features import cache_features
from rdfs.training.recipes import HARDENING, Recipe

_FINE_TUNING: dict[str, Any] = {"learning_rate": 1e-3}
_SCALE = 0.8


@dataclass(frozen=True)
class _Job:
    """A defence's inputs. The detectors are its own copies."""

    detector: Detector
    others: list[Detector]
    data: Dataset
    key: Key | None
    false_alarms: float
    seed: int
    device: torch.device
    settings: dict[str, Any]

    def fine_tuned(self, start: Detector, data: Dataset, **changes: Any) -> Detector:
        start.threshold.zero_()
        settings = _FINE_TUNING | changes | self.settings
        return train(start, data, seed=self.seed, device=self.device, **settings)

    def calibrated(self, members: Sequence[Detector]) -> Sequence[Detector]:
        """At one false-alarm rate, zero means the same for each."""
        for member in members:
            set_false_alarms(member, self.data.validation, self.false_alarms)
        return members


def _adversarial_training(job: _Job) -> Detector:
    """Fine-tunes the detector with the manipulated patches under attack."""
    return job.fine_tuned(job.detector, job.data, **HARDENING)


def _jpeg_aware(job: _Job) -> Detector:
    """Fine-tunes the detector, with half of the images compressed at JPEG quality 70 to 100."""
    return job.fine_tuned(job.detector, job.data.followed_by("none|jpeg:70..100"))


def _resize_aware(job: _Job) -> Detector:
    """Fine-tunes the detector, with half of the images resized by 0.7 to 1.4."""
    return job.fine_tuned(job.detector, job.data.followed_by("none|resize:0.7..1.4"))


def _resize_input(job: _Job) -> Detector:
    """Shrinks each input and enlarges it again, and fine-tunes the detector for that."""
    resizing = job.detector.with_input_scale(job.settings.pop("scale", _SCALE))
    return job.fine_tuned(resizing, job.data)


def _guard(job: _Job) -> Detector:
    """Puts a detector of adversarial examples in front; either one can say "manipulated"."""
    start = copy.deepcopy(job.detector)
    guard = job.fine_tuned(start, job.data, attack_psnr=52, against=job.detector)
    return Composite(job.calibrated([job.detector, guard]), "any")


def _one_and_a_half(job: _Job) -> Detector:
    """Encloses the pristine class with one- and two-class SVMs on the detector's features."""
    learner, detector = (
        build(OneAndAHalf, job.settings, "one-and-a-half"),
        with_features(job.detector),
    )
    samples = cache_features(detector, job.data, learner, job.seed).samples()
    head = FittedHead.fit(learner, samples, list(range(detector.feature_count())), job.seed)
    return Composite([job.detector], "one-and-a-half", head=head)


def _ensemble(job: _Job) -> Detector:
    """Takes the mean score of several detectors, or with rule="any" the highest."""
    rule = job.settings.get("rule", "mean")
    return Composite(job.calibrated([job.detector, *job.others]), rule)


def _switching(job: _Job) -> Detector:
    """Lets a key and the pixels choose which of several detectors answers."""
    assert job.key
    secret = torch.tensor(list(job.key.derive(b"rdfs/switch/1")), dtype=torch.uint8)
    return Composite(job.calibrated([job.detector, *job.others]), "switch", secret=secret)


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
    checked("false_alarms", false_alarms, FalseAlarmRate | None)
    require(
        has_key == (name == "switching"), "switching needs a key, and no other defence takes one"
    )
    detector.info.input.require_pixels("defence but rdfs protect")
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
        with_features(detector)
        return
    require(
        detector.kind.trains_by_gradient, f"{name} trains a network, and this detector is not one"
    )
    training = dict(settings)
    if name == "resize-input":
        checked("scale", training.pop("scale", _SCALE), Annotated[float, Field(ge=0.25, lt=1)])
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
    """Give a detector a defence other than RDFS.

    Args:
        detector: the one to defend. It is left as it is.
        data: a data set, whose training and validation parts are used.
        defence: a name that `rdfs list` shows, such as `"jpeg-aware"`.
        key: for `switching`.
        false_alarms: the rate on the validation images that the threshold is set to.
        seed, device: as in `rdfs.train`.
        others: the further members of `ensemble` and `switching`.
        settings: those of training, for a defence that trains.

    Returns:
        A new detector.
    """
    check_defence(defence, wrap(detector), len(others), key is not None, false_alarms, settings)
    require(isinstance(data, Dataset), "a defence is fitted on a data set")
    data.output.require_two_classes("a defence other than RDFS")
    data.require_parts("validation")
    target = pick_device(device)
    with with_gradients():
        first, *rest = (copy.deepcopy(wrap(member)).to(target) for member in (detector, *others))
        for member in (first, *rest):
            member.info.input.require_accepts(data.input)
        job = _Job(first, rest, data, key, false_alarms, seed, target, settings)
        defended = DEFENCES[defence](job)
    recipe = defended.info.recipe | {"defence": defence}
    finish(defended, data, recipe, seed, false_alarms)
    return defended
