"""The study's measurements: clean accuracy, transfer, and RDFS against K."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import Tensor

from rdfs.data import Patches
from rdfs.evaluation import summarise
from rdfs.rates import difference, rate
from rdfs.scoring import score, threshold_for
from rdfs.selection import feature_count
from rdfs.study.results import Results, sample_rows
from rdfs.study.subject import Attacked, Subject
from rdfs.training.heads import features_of, score_heads
from rdfs.transferability import fooled_rate, is_right, success_rate, survival_rate

_ROC_FALSE_ALARMS = np.geomspace(1e-3, 1, 61)


def measure_clean(
    results: Results, task: str, subject: Subject, images: str, test: Patches
) -> None:
    from sklearn.metrics import roc_curve

    scores = subject.scores(test.images)
    shared = {"task": task, "detector": subject.label, "images": images}
    evaluation = summarise(scores, test)
    figures = asdict(evaluation) | {"better_than_chance": evaluation.better_than_chance}
    del figures["seen_images"]
    results.tables["clean"].append(shared | figures)
    results.samples["clean_scores"] += sample_rows(shared, test, score=scores)
    false_alarms, detection, _ = roc_curve(test.labels, scores)
    reached = detection[false_alarms.searchsorted(_ROC_FALSE_ALARMS, "right") - 1]
    results.tables["roc"] += [
        shared | {"false_alarms": x, "detection": y}
        for x, y in zip(_ROC_FALSE_ALARMS.tolist(), reached.tolist(), strict=True)
    ]


def measure_transfer(
    results: Results, task: str, attacked: Attacked, targets: Sequence[Subject]
) -> None:
    patches, result = attacked.patches, attacked.result
    shared = {"task": task, "source": attacked.source, "images": attacked.images} | attacked.names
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
        before, after = (score(target.detector, x) for x in (patches.images, result.images))
        pair = shared | {"target": target.label}
        fooled = fooled_rate(before, after, result, patches)
        results.tables["transfer"].append(pair | {"fooled": asdict(fooled)} | quality)
        results.samples["attack_scores"] += sample_rows(
            pair,
            patches,
            source_wrong_before=result.misclassified,
            success=result.success,
            psnr=result.psnr,
            source_margin=result.margin,
            target_score_before=before,
            target_score_after=after,
        )
    if result.success.any():
        # The success of median PSNR, so that the example is typical and not the best.
        rows = result.success.nonzero()[:, 0]
        row = rows[result.psnr[rows].argsort()[len(rows) // 2]]
        pixels = {"before": patches.images[row, 0].numpy(), "after": result.images[row, 0].numpy()}
        results.examples.append(shared | pixels | {"psnr": result.psnr[row].item()})


@dataclass(frozen=True)
class _Scores:
    """Keys×N scores of the validation, test and to-be-attacked patches, and after each attack."""

    validation: Tensor
    test: Tensor
    before: list[Tensor]
    after: list[Tensor]


def measure_rdfs(
    results: Results, task: str, subject: Subject, attacks: Sequence[Attacked]
) -> None:
    """Each K beside the control at K=N, at equal false alarms and at each head's own threshold."""
    n = feature_count(subject.detector)
    pristine = subject.data.validation.labels == 0
    control: dict[tuple[str, int], Tensor] = {}
    for k, scores in _scores_by_k(subject, attacks, n):
        equal = threshold_for(scores.validation[:, pristine], subject.study.false_alarms)[:, None]
        for name, threshold in {"equal": equal, "own": torch.zeros_like(equal)}.items():
            kind = "unprotected" if k is None else "control" if k == n else "rdfs"
            shared = {
                "task": task,
                "detector": subject.label,
                "threshold": name,
                "head": kind,
                "k": k,
            }
            clean = asdict(summarise(scores.test - threshold, subject.test))
            del clean["seen_images"]
            results.tables["rdfs_clean"].append(shared | clean)
            for number, attacked in enumerate(attacks):
                patches, counted = attacked.patches, ~attacked.result.misclassified
                before, after = scores.before[number] - threshold, scores.after[number] - threshold
                right = is_right(after, patches)
                baseline = control.setdefault((name, number), right)
                rates = {
                    "accuracy": rate(right, patches.names, counted),
                    "gain": difference(
                        right[:, counted], baseline[:, counted], patches.names[counted.numpy()]
                    ),
                    "fooled": fooled_rate(before, after, attacked.result, patches),
                }
                row = shared | attacked.names
                results.tables["rdfs_attacked"].append(
                    row | {key: asdict(r) for key, r in rates.items()}
                )
                results.samples["rdfs_scores"] += sample_rows(
                    row, patches, mean_score=after.mean(dim=0), keys_right=right.sum(dim=0)
                )


def _scores_by_k(
    subject: Subject, attacks: Sequence[Attacked], n: int
) -> Iterator[tuple[int | None, _Scores]]:
    """The control first, then each K, then the unprotected detector as `None`."""
    detector = subject.detector
    images = [[each.patches.images for each in attacks], [each.result.images for each in attacks]]
    features = [[features_of(detector, x) for x in group] for group in images]
    for k in sorted({n, *(k for k in subject.study.k if k != "N")}, reverse=True):
        keyed = subject.keyed(k)
        before, after = ([score_heads(keyed.heads, x).cpu() for x in group] for group in features)
        yield k, _Scores(keyed.validation, keyed.test, before, after)
    clean = [subject.scores(part.images)[None] for part in (subject.data.validation, subject.test)]
    before, after = ([score(detector, x)[None] for x in group] for group in images)
    yield None, _Scores(clean[0], clean[1], before, after)
