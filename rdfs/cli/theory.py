"""The command that draws the theory's figures."""

from pathlib import Path
from typing import Annotated

from typer import Option

import rdfs
from rdfs.cli import options
from rdfs.cli.output import show, table


def theory(
    out: Annotated[Path, Option(help="The folder for figures and tables.")] = Path("rdfs-theory"),
    n: Annotated[int, Option("-n", help="The number of features.")] = 300,
    z: Annotated[float | None, Option(help="The full detector's z-value.")] = None,
    alpha: Annotated[
        list[float] | None, Option(help="An attack's strength; repeatable. Default: 1.2 and 2.")
    ] = None,
    repeats: Annotated[int, Option(help="Random models and keys to average over.")] = 500,
    seed: options.Seed = 0,
    force: options.Force = False,
    json: options.Json = False,
) -> None:
    """Draw what the Gaussian model predicts for random feature selection."""
    from rdfs.report.rows import distinct, where

    tables = rdfs.theory.run_theory(
        out, n=n, z=z, alphas=alpha or (1.2, 2), repeats=repeats, seed=seed, force=force
    )
    rows, sizes = where(tables["errors"], reduction="selection"), (1, n // 6, n // 2, 5 * n // 6, n)
    lines = [("features", "attack", *(f"k={k}" for k in dict.fromkeys(sizes)))]
    for features, strength in distinct(rows, "features", "alpha"):
        curve = where(rows, features=features, alpha=strength)
        misses = (f"{row['error']:.1%}" for row in curve if row["k"] in sizes)
        lines.append((features, f"alpha={strength:g}" if strength else "none", *misses))
    show(tables, f"missed, under random selection\n{table(lines)}\nwrote {out}", json)
