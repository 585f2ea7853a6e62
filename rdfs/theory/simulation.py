"""Averages the closed forms over random models and keys, and writes the figures and tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits

from rdfs.core.compute.parallel import parallel_map
from rdfs.core.disk.files import PathLike, encode_csv
from rdfs.core.disk.outputs import OutputFolder, reserved
from rdfs.core.disk.tensor_files import fingerprint
from rdfs.core.progress import progress
from rdfs.core.settings import NonNegativeInt, PositiveFloat, PositiveInt, checked
from rdfs.report.rows import Row, where
from rdfs.report.writer import figure_files, save_figure
from rdfs.theory import figures
from rdfs.theory.gaussian import GaussianModel, Reduced, random_projection, random_selection

_REDUCTIONS = {"selection": random_selection, "projection": random_projection}
_FIGURES = ("figure2-independent", "figure3-dependent", "figure4-angles")
_MAX_FEATURES = 2000

# The kind of features, the reduction, the model and the matrix.
_Draw = tuple[str, str, GaussianModel, np.ndarray]


def run_theory(
    out: PathLike,
    *,
    n: int = 300,
    z: float | None = None,
    alphas: Sequence[float] = (1.2, 2.0),
    repeats: int = 500,
    seed: int = 0,
    force: bool = False,
) -> dict[str, Any]:
    """Draw figures 2 to 4 of Chen and colleagues (2019), with their tables.

    Args:
        out: the folder to write them in. `force` replaces earlier ones.
        n: the number of features.
        repeats, seed: how many random models and keys are averaged, and their seed.
        z: the full detector's z-value. The paper's is 4 for independent features, and about 4.9
            for the others.
        alphas: the attack's strengths; 1 ends on the boundary.

    Returns:
        The tables `errors` and `angles`, as lists of rows.
    """
    checked("n", n, Annotated[int, Field(ge=6, le=_MAX_FEATURES)])
    checked("z", z, PositiveFloat | None)
    checked("alphas", alphas, Annotated[list[PositiveFloat], Field(min_length=1)])
    checked("repeats", repeats, PositiveInt)
    checked("seed", seed, NonNegativeInt)
    files = [file for name in _FIGURES for file in (*figure_files(name), f"{name}.png")]
    run = fingerprint(n, z, alphas, repeats, seed)
    with reserved(Path(out), [*files, "errors.csv", "angles.csv"], run, force=force) as folder:
        errors, angles = _simulate(n, z, sorted(set(alphas)), repeats, np.random.default_rng(seed))
        _write(errors, angles, folder)
    return {"errors": errors, "angles": angles}


def _write(errors: list[Row], angles: list[Row], folder: OutputFolder) -> None:
    independent = where(errors, features="independent")
    dependent = [row for row in errors if row["features"] != "independent"]
    drawings = (
        (figures.errors, independent),
        (figures.errors, dependent),
        (figures.angles, angles),
    )
    for name, (draw, rows) in zip(_FIGURES, drawings, strict=True):
        folder.write(f"{name}.png", save_figure(partial(draw, rows), folder, name))
    folder.write("errors.csv", encode_csv(errors))
    folder.write("angles.csv", encode_csv(angles))


def _simulate(
    n: int, z: float | None, alphas: list[float], repeats: int, rng: np.random.Generator
) -> tuple[list[Row], list[Row]]:
    sums: dict[tuple[str, str], np.ndarray] = defaultdict(lambda: np.zeros((2 + len(alphas), n)))
    angles = []

    def draws() -> Iterator[_Draw]:
        for _ in progress(range(repeats), "simulating", "model"):
            models = {
                "independent": GaussianModel.independent(n, z or 4),
                "dependent": GaussianModel.dependent(n, z or 4.9, rng, normalised=False),
                "normalised": GaussianModel.dependent(n, z or 4.9, rng, normalised=True),
            }
            for (features, model), (name, draw) in product(models.items(), _REDUCTIONS.items()):
                # A square projection can be all but singular, and all n are the full detector.
                yield features, name, model, draw(n - 1, n, rng)

    def solved(draw: _Draw) -> tuple[str, str, Reduced, Reduced]:
        features, name, model, matrix = draw
        return features, name, model.reduced(matrix), model.unreduced()

    # NumPy and SciPy each bring their own BLAS threads, which spin in each other's way.
    with threadpool_limits(1, "blas"):
        for features, name, reduced, full in parallel_map(solved, draws()):
            curves = [[r.eta, *map(r.error, [0, *alphas])] for r in (reduced, full)]
            sums[features, name] += np.hstack(curves)
            if name == "selection" and features != "independent":
                sizes = (n // 6, n // 2, 5 * n // 6)
                angles += [
                    {"features": features, "k": k, "angle": reduced.angle[k - 1].item()}
                    for k in sizes
                ]
    errors = [
        {"features": features, "reduction": name, "alpha": alpha, "k": k}
        | {"eta": total[0, k - 1].item() / repeats, "error": curve[k - 1].item() / repeats}
        for (features, name), total in sums.items()
        for alpha, curve in zip([0, *alphas], total[1:], strict=True)
        for k in range(1, n + 1)
    ]
    return errors, angles
