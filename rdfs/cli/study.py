"""The commands study, demo and report."""

from pathlib import Path
from textwrap import fill
from typing import Annotated, Any

from typer import Argument, Option

import rdfs
from rdfs.cli import options
from rdfs.cli.options import parse_settings
from rdfs.cli.output import show, table
from rdfs.core.disk.files import to_json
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


def report(
    results: Annotated[Path, Argument(help="The results.json of a study or an audit.")],
    out: Annotated[Path, Option(help="The folder for the page, figures and tables.")],
    force: options.Force = False,
    json: options.Json = False,
) -> None:
    """Draw a report again from its results, without computing anything."""
    page = rdfs.draw_report(results, out=out, force=force)
    show({"out": out}, f"wrote {page}", json)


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
    from rdfs.report.study import tables_in
    from rdfs.report.study_tables import tables_of
    from rdfs.report.writer import parse_results

    rows, parts = tables_in(parse_results(to_json(results))), []
    for task, findings in results["findings"].items():
        main = [shown for shown in tables_of(rows, task) if shown.name in ("clean", "transfer")]
        parts += [f"{shown.caption} In percent.\n{table(shown.as_text())}" for shown in main]
        parts.append("\n".join(fill(finding, 100) for finding in findings))
    text = "\n\n".join([*parts, f"wrote {out / 'report.html'}"])
    # The others wait, as torchrun ends all ranks once one leaves with status 1.
    distributed_context().run_on_rank_zero(lambda: show(results, text, json))
    return int(any(row["unreadable"] for row in results["data"]))
