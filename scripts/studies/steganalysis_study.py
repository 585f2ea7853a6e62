"""The experiments of the wavelet-moment paper, on whole images, averaged over random splits.

    python scripts/studies/steganalysis_study.py PHOTOS --out steganalysis.csv

Each split tests a sixth of the photos, in runs of neighbours, as those show the same place.
"""

from itertools import product

import numpy as np
from repeated_splits import Table, fitter, parser_for, samples_of

import rdfs
from rdfs.models.classical.bayes import GaussianBayes
from rdfs.models.classical.learner import Samples
from rdfs.models.classical.mlp import Mlp
from rdfs.models.classical.wavelet import WaveletMoments

EMBEDDERS = ("cox", "piva", "block", "qim", "lsb")
HEADS = {"bayes": GaussianBayes(), "mlp": Mlp()}
HALVES = {"image": range(39), "prediction error": range(39, 78)}
RUNS, TESTED_RUNS = 36, 6


def together(sets: list[Samples]) -> Samples:
    """The covers once, and every set's marked images."""
    parts = [sets[0], *(samples[samples.labels == 1] for samples in sets[1:])]
    return Samples(
        *map(np.concatenate, zip(*(vars(samples).values() for samples in parts), strict=True))
    )


def main() -> None:
    options, rng = parser_for(__doc__).parse_args(), np.random.default_rng(0)
    table, alone = Table(options.out, []), {}
    for name in EMBEDDERS:
        whole = rdfs.PatchDataset(options.photos, name, patch_size="whole", split=(0, 0, 1)).test
        alone[name] = samples_of(WaveletMoments(), whole, np.arange(len(whole)) // 2)
    count = len(whole) // 2
    runs = min(RUNS, count)
    for _ in range(options.splits):
        tested = rng.permutation(runs)[: max(1, runs * TESTED_RUNS // RUNS)]
        table.splits.append(np.isin(np.arange(count) * runs // count, tested))
    sets = alone | {"all": together([*alone.values()])}

    def measure(
        experiment: str,
        head: str,
        name: str,
        train: Samples,
        features: str = "all",
        columns: range | None = None,
    ) -> None:
        names = {"experiment": experiment, "head": head, "embedder": name, "features": features}
        table.measure(fitter(HEADS[head], columns), train, sets[name], **names)

    for head, name in product(HEADS, sets):
        measure("trained on it", head, name, sets[name])
    for head, name in product(HEADS, EMBEDDERS):
        measure("trained on all", head, name, sets["all"])
        measure("left out", head, name, together([alone[n] for n in EMBEDDERS if n != name]))
    for half, name in product(HALVES, sets):
        measure("half", "bayes", name, sets[name], half, HALVES[half])
    for name, index in product(EMBEDDERS, range(WaveletMoments.count)):
        measure("one feature", "bayes", name, sets[name], str(index), range(index, index + 1))


if __name__ == "__main__":
    main()
