"""What keyed selection does against K, clean and under each attack."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial

import torch
from torch import Tensor

from rdfs.core.classes import lead_over, with_threshold
from rdfs.evaluation.transferability import fooled_rate
from rdfs.metrics.classification import summarise_logits, threshold_for
from rdfs.metrics.rates import difference, rate
from rdfs.models.heads import head_logits
from rdfs.models.scoring import feature_logits, features_of
from rdfs.report.rows import Row
from rdfs.study.detector_run import Attacked, DetectorRun
from rdfs.study.feature_attacks import FeatureAttacks
from rdfs.study.measures import Results, sample_rows, scores_in
from rdfs.study.plan import FeatureTrial


@dataclass(frozen=True)
class _Challenge:
    """An attack's names, and the features that it leaves against a defender with K of them."""

    names: Row
    misclassified: Tensor
    features: Callable[[int], Tensor]


@dataclass(frozen=True)
class _Scores:
    """Keys×N×classes logits of the validation, test and attacked patches, before and after."""

    validation: Tensor
    test: Tensor
    before: Tensor
    after: list[Tensor]


def measure_rdfs(
    results: Results,
    task: str,
    run: DetectorRun,
    attacks: Sequence[Attacked],
    on_features: FeatureAttacks,
) -> None:
    """Each K beside the control at K=N, at equal false alarms and at each head's own threshold."""
    n, patches, classes = run.sizes[0], run.attacked_patches, run.data.output
    challenges = [_on_pixels(run, attack) for attack in attacks]
    challenges += [_on_features(on_features, trial, n) for trial in on_features.trials]
    pristine = run.data.validation.labels == 0
    control: dict[tuple[str, int], Tensor] = {}
    for k, scores in _scores_by_k(run, on_features.features, challenges):
        equal = threshold_for(lead_over(scores.validation[:, pristine]), run.study.false_alarms)
        thresholds = {"equal": equal[:, None], "own": 0 * equal[:, None]}
        if classes.pristine is None:  # Then there are no false alarms to make equal.
            del thresholds["equal"]
        for name, threshold in thresholds.items():
            kind = "unprotected" if k is None else "control" if k == n else "rdfs"
            shared = {
                "task": task,
                "detector": run.label,
                "threshold": name,
                "head": kind,
                "k": k,
            }
            test, before = (with_threshold(x, threshold) for x in (scores.test, scores.before))
            clean = summarise_logits(test, run.test.labels, run.test.scenes, classes)
            results.tables["rdfs_clean"].append(shared | clean.rates)
            for number, challenge in enumerate(challenges):
                after = with_threshold(scores.after[number], threshold)
                right, counted = ~run.goal.is_met(after, patches.labels), ~challenge.misclassified
                baseline = control.setdefault((name, number), right.float().mean(dim=0))
                rates = {
                    "accuracy": rate(right, patches.scenes, counted),
                    "gain": difference(
                        right[:, counted], baseline[counted], patches.scenes[counted.numpy()]
                    ),
                    "fooled": fooled_rate(
                        before, after, challenge.misclassified, patches, run.goal
                    ),
                }
                row = shared | challenge.names
                results.tables["rdfs_attacked"].append(
                    row | {key: asdict(r) for key, r in rates.items()}
                )
                results.samples["rdfs_scores"] += sample_rows(
                    row,
                    patches,
                    mean_score=scores_in(after, patches, classes).mean(dim=0),
                    keys_right=right.sum(dim=0),
                )


def _on_pixels(run: DetectorRun, attacked: Attacked) -> _Challenge:
    features = features_of(run.split, attacked.result.images)
    return _Challenge(attacked.trial.names, attacked.result.misclassified, lambda k: features)


def _on_features(attacks: FeatureAttacks, trial: FeatureTrial, n: int) -> _Challenge:
    result_at = partial(attacks.result, trial)
    return _Challenge(trial.names, result_at(n).misclassified, lambda k: result_at(k).features)


def _scores_by_k(
    run: DetectorRun, before: Tensor, challenges: Sequence[_Challenge]
) -> Iterator[tuple[int | None, _Scores]]:
    """The control first, then each K, then the unprotected detector as `None`."""

    def scored(score: Callable[[Tensor], Tensor], k: int) -> tuple[Tensor, list[Tensor]]:
        after = [challenge.features(k).to(before.device) for challenge in challenges]
        first, *others = score(torch.cat([before, *after])).cpu().split(len(before), dim=1)
        return first, others

    for k in run.sizes:
        keyed = run.keyed(k)
        attacked = scored(partial(head_logits, keyed.heads), k)
        yield k, _Scores(keyed.validation, keyed.test, *attacked)
    clean = [run.logits(part.images)[None] for part in (run.data.validation, run.test)]
    attacked = scored(
        lambda features: feature_logits(run.split, features, run.data.output)[None], run.sizes[0]
    )
    yield None, _Scores(clean[0], clean[1], *attacked)
