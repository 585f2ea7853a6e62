"""The study's measurements: clean accuracy, and transfer."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rdfs.core.classes import PRISTINE, OutputSpec, lead_over
from rdfs.data import Dataset, Patches
from rdfs.evaluation.transferability import fooled_rate, success_rate, survival_rate
from rdfs.imaging.image_list import image_at
from rdfs.imaging.images import Pixels
from rdfs.metrics.classification import summarise_logits
from rdfs.models.scoring import class_logits
from rdfs.report.rows import Row
from rdfs.study.detector_run import Attacked, DetectorRun

_EXAMPLE_SIDE = 128
_ROC_FALSE_ALARMS = np.geomspace(1e-3, 1, 61)


@dataclass
class Results:
    """What a study found.

    `tables` go to results.json and CSV, `samples` only to CSV, and `examples` only to the page.
    """

    about: dict[str, Any]
    tables: defaultdict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    samples: defaultdict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    examples: list[Row] = field(default_factory=list)


def sample_rows(shared: Row, patches: Patches, **columns: Iterable[Any]) -> Iterator[Row]:
    """A row for each patch: `shared`, where the patch lies, and its value in each column."""
    top, left = patches.corners.T
    table = {"image": patches.names, "top": top, "left": left, "label": patches.labels, **columns}
    for values in zip(*(np.asarray(column).tolist() for column in table.values()), strict=True):
        yield shared | dict(zip(table, values, strict=True))


def scores_in(logits: Tensor, patches: Patches, classes: OutputSpec) -> Tensor:
    """Each patch's suspicion; or with no pristine class, the lead of the best wrong one."""
    if classes.pristine is not None:
        return lead_over(logits)
    is_true = functional.one_hot(patches.labels, len(classes.classes)).bool()
    return logits.masked_fill(is_true, -torch.inf).amax(dim=-1) - (logits * is_true).sum(dim=-1)


def describe_data(results: Results, task: str, images: str, data: Dataset, test: Patches) -> None:
    results.tables["data"].append(
        {"task": task, "images": images, "first": data.task.first.name, "then": data.task.then.name}
        | {part: len(hashes) for part, hashes in data.hashes.items()}
        | {"seen_in_training": data.test.photo_count() - test.photo_count()}
        | {"skipped": len(data.skipped.reasons), "unreadable": len(data.skipped.unreadable)}
    )


def measure_clean(
    results: Results, task: str, run: DetectorRun, images: str, test: Patches
) -> None:
    from sklearn.metrics import roc_curve

    logits, classes = run.logits(test.images), run.data.output
    shared = {"task": task, "detector": run.label, "images": images}
    evaluation = summarise_logits(logits, test.labels, test.scenes, classes)
    figures = evaluation.rates | {"better_than_chance": evaluation.better_than_chance}
    results.tables["clean"].append(shared | figures)
    results.samples["clean_scores"] += sample_rows(
        shared, test, score=scores_in(logits, test, classes)
    )
    if len(classes.classes) > 2:
        results.tables["confusion"] += [
            shared | {"class": truth, "answer": answer, "count": count}
            for truth, row in zip(classes.classes, evaluation.confusion, strict=True)
            for answer, count in zip(classes.classes, row, strict=True)
        ]
    if classes.pristine is None:
        return
    false_alarms, detection, _ = roc_curve(test.labels != PRISTINE, lead_over(logits))
    reached = detection[false_alarms.searchsorted(_ROC_FALSE_ALARMS, "right") - 1]
    results.tables["roc"] += [
        shared | {"false_alarms": x, "detection": y}
        for x, y in zip(_ROC_FALSE_ALARMS.tolist(), reached.tolist(), strict=True)
    ]


def measure_transfer(
    results: Results, task: str, attacked: Attacked, targets: Sequence[DetectorRun]
) -> None:
    patches, result = attacked.patches, attacked.result
    shared = {
        "task": task,
        "source": attacked.source,
        "images": attacked.images,
    } | attacked.trial.names
    quality = {"median_psnr": result.median_psnr}
    results.tables["attacks"].append(
        shared
        | {
            "success": asdict(success_rate(result, patches)),
            "survival": asdict(survival_rate(result, patches)),
        }
        | quality
    )
    for target in targets:
        classes = target.data.output
        before = target.logits_before(attacked)
        after = class_logits(target.detector, result.images, classes)
        pair = shared | {"target": target.label}
        fooled = fooled_rate(before, after, result.misclassified, patches, target.goal)
        results.tables["transfer"].append(pair | {"fooled": asdict(fooled)} | quality)
        results.samples["attack_scores"] += sample_rows(
            pair,
            patches,
            source_wrong_before=result.misclassified,
            success=result.success,
            psnr=result.psnr,
            source_margin=result.margin,
            target_score_before=scores_in(before, patches, classes),
            target_score_after=scores_in(after, patches, classes),
        )
    if result.success.any() and not attacked.is_secret:
        # The success of median PSNR, so that the example is typical and not the best.
        rows = result.success.nonzero()[:, 0]
        row = rows[result.psnr[rows].argsort()[len(rows) // 2]]
        pixels = {
            name: _middle(image_at(images, int(row)))
            for name, images in {"before": patches.images, "after": result.images}.items()
        }
        results.examples.append(shared | pixels | {"psnr": result.psnr[row].item()})


def _middle(image: Pixels) -> Pixels:
    top, left = np.maximum(np.array(image.shape[:2]) - _EXAMPLE_SIDE, 0) // 2
    return image[top : top + _EXAMPLE_SIDE, left : left + _EXAMPLE_SIDE]
