"""Fractional texture against splicing, beside SPAM and wavelet moments on the same folds.

    python scripts/studies/splicing_study.py COLUMBIA_OR_CASIA --out splicing.csv

α and the dimension are chosen inside the training folds. The rows with a fixed α or dimension
only show their effect: the best of them would be a figure that is tuned on the test folds.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch
from repeated_splits import Table, fitter, parser_for, samples_of
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.tree import DecisionTreeClassifier

import rdfs
from rdfs.imaging.images import read_compression
from rdfs.models.classical.fractional import FractionalTexture
from rdfs.models.classical.kernel_pca import ProjectedSvm
from rdfs.models.classical.learner import FittedHead, Samples
from rdfs.models.classical.spam import Spam
from rdfs.models.classical.svm import Svm
from rdfs.models.classical.wavelet import WaveletMoments

ALPHAS, DIMENSIONS = (0.1, 0.2, 0.4, 0.6, 0.9), (10, 40, 100, 200)
# Recompression gives both classes one table, but leaves traces of the first. Shrinking hides those.
CONDITIONS = {"as they are": None, "recompressed": "jpeg:75", "shrunk": "resize-area:0.5,jpeg:75"}
HEAD = ProjectedSvm(dimensions=DIMENSIONS, gamma=(0.5, 2.5), cost=(1,), folds=3)


def fractional(table: Table, by_alpha: dict[float, Samples], names: dict[str, str]) -> None:
    # The table splits one set of samples, so they carry their row numbers in place of features.
    first = by_alpha[ALPHAS[0]]
    numbers = Samples(np.arange(len(first.labels)), first.labels, first.photos)

    @cache
    def head(alpha: float, rows: tuple[int, ...]) -> FittedHead:
        samples = by_alpha[alpha][np.array(rows)]
        return FittedHead.fit(HEAD, samples, list(range(FractionalTexture.count)), 0)

    def best_of(alphas: tuple[float, ...]) -> Callable:
        def fit(train: Samples) -> Callable[[np.ndarray], np.ndarray]:
            rows = tuple(train.values)
            alpha = min(
                alphas, key=lambda candidate: float(head(candidate, rows).get_buffer("loss"))
            )
            return lambda test: head(alpha, rows)(
                torch.from_numpy(by_alpha[alpha].values[test])
            ).numpy()

        return fit

    table.measure(best_of(ALPHAS), numbers, numbers, **names, method="fractional")
    for alpha in ALPHAS:
        table.measure(best_of((alpha,)), numbers, numbers, **names, method=f"alpha {alpha}")


def main() -> None:
    options = parser_for(__doc__).parse_args()
    table = Table(options.out, [])
    for condition, then in CONDITIONS.items():
        whole = rdfs.PatchDataset(
            options.photos, then=then, patch_size="whole", split=(0, 0, 1), allow_format_cue=True
        ).test
        _, photos = np.unique(whole.scenes, return_inverse=True)
        folds = StratifiedGroupKFold(options.splits, shuffle=True, random_state=0)
        tests = (rows for _, rows in folds.split(photos, whole.labels, photos))
        table.splits = [np.isin(np.arange(photos.max() + 1), photos[rows]) for rows in tests]
        names = {"images": condition}

        by_alpha = {a: samples_of(FractionalTexture(alpha=a), whole, photos) for a in ALPHAS}
        fractional(table, by_alpha, names)
        for method, family in {"SPAM": Spam(), "wavelet moments": WaveletMoments()}.items():
            samples = samples_of(family, whole, photos)
            table.measure(
                fitter(Svm(normalise=True, cost=(1, 100))), samples, samples, **names, method=method
            )
        if then is None:
            for size in DIMENSIONS:
                fit, samples = (
                    fitter(replace(HEAD, dimensions=(size,))),
                    by_alpha[0.2],
                )
                table.measure(fit, samples, samples, **names, method=f"alpha 0.2, dimension {size}")
            # A data set numbers its subfolders.
            paths = (Path(options.photos, name.partition("/")[2]) for name in whole.names)
            steps = np.array([[read_compression(path).step] for path in paths])
            cue = Samples(steps, whole.labels.numpy(), photos)
            table.measure(by_table, cue, cue, **names, method="the JPEG table alone")


def by_table(train: Samples) -> Callable[[np.ndarray], np.ndarray]:
    return DecisionTreeClassifier(random_state=0).fit(train.values, train.labels).predict


if __name__ == "__main__":
    main()
