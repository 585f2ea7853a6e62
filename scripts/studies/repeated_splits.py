"""What the steganalysis and splicing studies share: features, splits by photo, and a table."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch

from rdfs.core.disk.files import check_writable, write_csv
from rdfs.data import Patches
from rdfs.metrics.rates import Rate, rate
from rdfs.models.classical.family import Family
from rdfs.models.classical.learner import FittedHead, Learner, Samples
from rdfs.report.rows import flatten

# From training samples to a function that scores the values of others.
Fitter = Callable[[Samples], Callable[[np.ndarray], np.ndarray]]


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("photos")
    parser.add_argument("--out", type=Path, required=True, help="a CSV file")
    parser.add_argument("--splits", type=int, default=10)
    return parser


def samples_of(family: Family, whole: Patches, photos: np.ndarray) -> Samples:
    values = np.stack([family(image[0, 0].numpy()) for image in whole.images])
    return Samples(values, whole.labels.numpy(), photos)


def fitter(learner: Learner, columns: Sequence[int] | None = None) -> Fitter:
    def fit(samples: Samples) -> Callable[[np.ndarray], np.ndarray]:
        head = FittedHead.fit(learner, samples, list(columns or range(samples.values.shape[1])), 0)
        return lambda values: head(torch.from_numpy(values)).numpy()

    return fit


@dataclass
class Table:
    """Each split is a mask over the photos' numbers, true for those that it tests."""

    path: Path
    splits: list[np.ndarray]
    rows: list[dict] = field(default_factory=list)

    def __post_init__(self) -> None:
        check_writable(self.path, force=False)

    def measure(self, fit: Fitter, train: Samples, test: Samples, **names: object) -> Rate:
        """Balanced accuracy over all splits, with its interval over photos."""
        right, tested = np.zeros((2, len(test.labels)))
        for split in self.splits:
            rows = split[test.photos]
            scores = fit(train[~split[train.photos]])(test.values[rows])
            right[rows] += (scores > 0) == test.labels[rows]
            tested[rows] += 1
        weights = tested / np.bincount(test.labels, tested)[test.labels]
        accuracy = rate(right / tested.clip(min=1), test.photos, weights)
        self.rows.append(flatten({**names, "accuracy": asdict(accuracy)}))
        print(*names.values(), accuracy, sep="\t", flush=True)
        write_csv(self.path, self.rows, force=True)
        return accuracy
