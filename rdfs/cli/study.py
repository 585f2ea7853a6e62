"""The commands study and demo."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import rdfs
from rdfs.cli import options
from rdfs.cli.options import parse_settings
from rdfs.cli.output import show, table
from rdfs.core.errors import require

OutFolder = Annotated[Path, Option(help="The folder for the report. A rerun continues in it.")]


def demo(
    out: OutFolder = Path("rdfs-demo"),
    device: options.Device = None,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> int:
    """Run the whole job on photos that ship with scikit-image."""
    from rdfs.study.demo import run_demo

    return _show_results(run_demo(out, device=device, seed=seed), out, json)


def study(
    file: Annotated[Path, Argument(metavar="FILE.toml", help="The study file.")],
    out: OutFolder,
    images: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]DIR", help="The folder of an image set, in place of the file's."),
    ] = None,
    settings: options.Settings = None,
    device: options.Device = None,
    seed: Annotated[int | None, Option(min=0, help="In place of the file's seed.")] = None,
    json: options.Json = False,
) -> int:
    """Train, attack and protect as a study file says, and write a report."""
    changes = parse_settings(settings, seed=seed)
    results = rdfs.run_study(file, out=out, images=_folders(images), device=device, changes=changes)
    return _show_results(results, out, json)


def _folders(given: list[str] | None) -> str | dict[str, Path] | None:
    if not given:
        return None
    if len(given) == 1 and ("=" not in given[0] or Path(given[0]).exists()):
        return given[0]
    require(all("=" in option for option in given), "with several --images, write each as NAME=DIR")
    pairs = (option.partition("=") for option in given)
    return {name: Path(folder).expanduser() for name, _, folder in pairs}


def _show_results(results: dict[str, Any], out: Path, json: bool) -> int:
    from rdfs.core.compute.distributed import distributed_context
    from rdfs.metrics.rates import Rate

    clean = [
        (
            row["task"],
            row["detector"],
            row["images"],
            Rate(**row["accuracy"]),
            row["accuracy"]["count"],
        )
        for row in results["clean"]
    ]
    tables = [table([("task", "detector", "images", "balanced accuracy", "patches"), *clean])]
    if attacks := results.get("attacks"):
        names = ("task", "source", "attack", "margin")
        rows = [
            (*map(row.get, names), Rate(**row["success"]), row["success"]["count"], _decibels(row))
            for row in attacks
        ]
        tables.append(table([(*names, "success", "patches", "median PSNR"), *rows]))
    text = "\n\n".join([*tables, f"wrote {out / 'report.html'}"])
    # The others wait, as torchrun ends all ranks once one leaves with status 1.
    distributed_context().run_on_rank_zero(lambda: show(results, text, json))
    return int(any(row["unreadable"] for row in results["data"]))


def _decibels(row: dict[str, Any]) -> str:
    return f"{row['median_psnr']:.1f} dB" if row["median_psnr"] else "–"
