"""Cross-validation that keeps all samples of one photo on one side."""

import numpy as np

from rdfs.errors import InputError
from rdfs.models.classical.learner import Samples


def folds_by_photo(samples: Samples, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows to fit on and to test on, for up to `count` folds."""
    _, photo = np.unique(samples.photos, return_inverse=True)
    # Photos with the same classes are dealt out in runs, as neighbouring shots show one scene.
    classes = np.zeros(photo.max() + 1, np.int64)
    np.bitwise_or.at(classes, photo, 1 << samples.labels)
    fold = np.zeros_like(classes)
    for kind in np.unique(classes):
        members = np.flatnonzero(classes == kind)
        fold[members] = np.arange(len(members)) * count // len(members)
    tests = (fold[photo] == number for number in np.unique(fold))
    splits = [(np.flatnonzero(~test), np.flatnonzero(test)) for test in tests]
    if any(len(np.unique(samples.labels[rows])) < 2 for rows, _ in splits):
        raise InputError("cross-validation needs at least two training photos of each class")
    return splits
