"""The commands defend and audit."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

import rdfs
from rdfs.cli import options
from rdfs.cli.data_options import DataOptions, with_data_options
from rdfs.cli.files import input_files, load_detectors
from rdfs.cli.options import parse_settings, parse_split
from rdfs.cli.output import show, table
from rdfs.cli.train import OutFile, show_tested
from rdfs.core.disk.files import to_json
from rdfs.core.disk.outputs import check_outputs


@with_data_options
def defend(
    detector: options.DetectorName,
    defence: Annotated[str, Option(help="A defence's name; see rdfs list.")],
    out: OutFile,
    given: DataOptions,
    others: Annotated[
        list[str] | None, Option("--with", help="Another member of an ensemble; repeatable.")
    ] = None,
    key: Annotated[Path | None, Option(help="A key file, for switching.")] = None,
    false_alarms: Annotated[float, Option(help="The threshold's false-alarm rate.")] = 0.05,
    settings: options.Settings = None,
    split: options.Split = "75,10,15",
    model: options.OwnModel = None,
    device: options.Device = None,
    seed: options.Seed = 0,
    force: options.Force = False,
    json: options.Json = False,
) -> int:
    """Give a detector a defence other than RDFS."""
    names = [detector, *(others or ())]
    check_outputs([out], input_files(given, *names, key, split), force=force)
    secret, changes = rdfs.Key.load(key) if key else None, parse_settings(settings)
    from rdfs.core.compute.distributed import distributed_context
    from rdfs.data.datasets import dataset_like
    from rdfs.defences.others import check_defence

    loaded = load_detectors(names, model, device)
    members = [loaded[name] for name in names]
    check_defence(defence, members[0], len(members) - 1, key is not None, false_alarms, changes)
    data = dataset_like(
        members[0].info,
        **given,
        input=rdfs.InputSpec.common(member.info.input for member in members),
        split=parse_split(split),
        seed=seed,
    )
    defended = rdfs.defend(
        members[0],
        data,
        defence,
        others=members[1:],
        key=secret,
        false_alarms=false_alarms,
        seed=seed,
        device=device,
        **changes,
    )
    ranks, detectors = distributed_context(), {"original": members[0], "defended": defended}
    ranks.run_on_rank_zero(lambda: defended.save(out, force=force))
    ranks.run_on_rank_zero(lambda: show_tested(out, detectors, data, json))
    return int(bool(data.skipped.unreadable))


@with_data_options
def audit(
    detector: options.DetectorName,
    out: Annotated[Path, Option(help="The folder for the report.")],
    given: DataOptions,
    quick: Annotated[bool, Option("--quick", help="Fewer steps and keys, to suit a CPU.")] = False,
    level: Annotated[
        str | None, Option(help="What to attack: patch, photo or both. Default: both.")
    ] = None,
    patches: Annotated[int | None, Option(help="Manipulated patches to attack: 200.")] = None,
    false_alarms: options.FalseAlarms = None,
    original: Annotated[
        str | None, Option(help="The detector before its defence, if the attacker has it.")
    ] = None,
    source: Annotated[
        list[str] | None, Option(help="A network to transfer attacks from; repeatable.")
    ] = None,
    settings: options.Settings = None,
    split: options.Split = "75,10,15",
    model: options.OwnModel = None,
    device: options.Device = None,
    seed: options.Seed = 0,
    force: options.Force = False,
    json: options.Json = False,
) -> int:
    """Measure what a detector withstands from attackers who know its defence."""
    changes = parse_settings(settings, level=level, patches=patches, false_alarms=false_alarms)
    from rdfs.auditing.settings import audit_settings
    from rdfs.data.datasets import SIZE_IF_ANY, dataset_like
    from rdfs.report.audit import check_audit_folder, tables_of
    from rdfs.report.writer import parse_results

    audit_settings(quick, changes)
    names = [name for name in (detector, original, *(source or ())) if name]
    check_audit_folder(out, input_files(given, *names, split), force=force)
    loaded = load_detectors(names, model, device)
    taken = loaded[detector].info.input
    if loaded[detector].info.output.per_pixel and not taken.side:
        taken = replace(taken, size=SIZE_IF_ANY)
    elif not taken.side:
        taken = replace(taken, patch_size=taken.min_side)
    data = dataset_like(
        loaded[detector].info,
        **given,
        input=taken,
        split=parse_split(split),
        seed=seed,
    )
    results = rdfs.audit(
        loaded[detector],
        data,
        out=out,
        quick=quick,
        original=loaded.get(original or ""),
        sources=[loaded[name] for name in source or ()],
        seed=seed,
        device=device,
        force=force,
        **changes,
    )
    tables = [
        f"{shown.caption} In percent.\n{table(shown.as_text())}"
        for shown in tables_of(parse_results(to_json(results)))
    ]
    show(results, "\n\n".join([results["summary"], *tables, f"wrote {out / 'report.html'}"]), json)
    return int(bool(data.skipped.unreadable))
