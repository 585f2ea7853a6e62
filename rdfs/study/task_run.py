"""One task of a study: its images and detectors, each made when it is first needed."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import torch

from rdfs.core.disk.result_cache import ResultCache
from rdfs.core.errors import require
from rdfs.core.goals import Goal
from rdfs.data import Dataset, Patches
from rdfs.data.datasets import open_dataset
from rdfs.data.layouts import labelled_groups
from rdfs.evaluation.accuracy import unseen_test_patches
from rdfs.imaging.tasks import GIVEN
from rdfs.models import Detector
from rdfs.study.detector_run import DetectorRun
from rdfs.study.detector_specs import DetectorSpec, trained
from rdfs.study.plan import Plan


@dataclass
class TaskRun:
    """One task of a study. It reads each image set, and trains each detector, on first use."""

    plan: Plan
    task: str
    cache: ResultCache
    device: torch.device
    _data: dict[str, Dataset] = field(default_factory=dict)

    @cached_property
    def specs(self) -> list[DetectorSpec]:
        return [spec for spec in self.plan.specs if spec.task == self.task]

    def data(self, name: str) -> Dataset:
        """The image set, checked against the detectors that it is for."""
        if name not in self._data:
            self._data[name] = data = self._read(name)
            for spec in (candidate for candidate in self.specs if candidate.images == name):
                fitted = spec.training is not None or self.plan.study.k
                data.require_parts(*(("train", "validation") if fitted else ()), "test")
                if spec.training is None:
                    unseen_test_patches([spec.detector], data, quiet=True)
            Goal.parse(self.plan.study.direction, data.output)
        return self._data[name]

    def detector(self, spec: DetectorSpec) -> Detector:
        return trained(spec, self.data(spec.images), self.cache, self.device)

    @cached_property
    def tests(self) -> dict[str, Patches]:
        """Each image set's patches that no detector of the task was fitted on."""
        data = {spec.images: self.data(spec.images) for spec in self.specs}
        classes = {dataset.classes for dataset in data.values()}
        require(len(classes) == 1 or {*map(len, classes)} == {2}, "the sets differ in classes")
        return {
            name: unseen_test_patches(self._detectors, dataset) for name, dataset in data.items()
        }

    @cached_property
    def runs(self) -> dict[str, DetectorRun]:
        tests, study = self.tests, self.plan.study
        return {
            spec.label: DetectorRun(
                spec.label,
                spec.images,
                detector,
                self.data(spec.images),
                tests[spec.images],
                study,
                self.cache,
            )
            for spec, detector in zip(self.specs, self._detectors, strict=True)
        }

    def activate(self, label: str) -> DetectorRun:
        """This detector's run. The others let go of their features, which are large."""
        for other in self.runs.keys() - {label}:
            self.runs[other].drop_features()
        return self.runs[label]

    @cached_property
    def _detectors(self) -> list[Detector]:
        return [self.detector(spec) for spec in self.specs]

    def _read(self, name: str) -> Dataset:
        study, images = self.plan.study, self.plan.sets[name]
        return open_dataset(
            replace(study.input, content=self.specs[0].detector.info.input.content),
            images.path,
            self.plan.tasks[self.task],
            faces=images.faces,
            by_folder=self.task == GIVEN and not (images.path and labelled_groups(images.path)),
            pristine=images.pristine,
            manipulated=images.manipulated,
            first=study.first,
            then=study.then,
            split=images.split,
            seed=study.seed,
            pool_megabytes=study.pool_megabytes,
            allow_format_cue=images.allow_format_cue,
        )
