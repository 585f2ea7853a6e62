"""The commands that make detectors and keys."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

import rdfs
from rdfs.cli import options
from rdfs.cli.options import parse_settings, parse_split
from rdfs.cli.output import show
from rdfs.errors import require
from rdfs.files import check_writable

OutFile = Annotated[Path, Option(help="The file to write.")]


def train(
    out: OutFile,
    images: options.Photos = None,
    model: Annotated[str, Option(help="A model's name, or package.module:factory.")] = "bsnet",
    task: options.Task = None,
    pristine: options.Pristine = None,
    manipulated: options.Manipulated = None,
    first: options.First = None,
    then: options.Then = None,
    patch_size: Annotated[str, Option(help="64, 128, or whole for a classical model.")] = "64",
    split: options.Split = "75,10,15",
    draws: Annotated[int, Option(help="Versions of each photo, for random tasks.")] = 1,
    preset: options.Preset = None,
    patches: Annotated[int | None, Option(help="How many patches to train on.")] = None,
    settings: options.Settings = None,
    false_alarms: options.FalseAlarms = None,
    allow_format_cue: options.AllowFormatCue = False,
    device: options.Device = None,
    seed: options.Seed = 0,
    force: options.Force = False,
    json: options.Json = False,
) -> int:
    """Train a detector. If interrupted, the same command continues."""
    check_writable(out, force=force)
    changes = parse_settings(settings, patches=patches)
    from rdfs.training.trainer import check_training

    check_training(model, patch_size, preset, device, false_alarms, changes)
    data = rdfs.PatchDataset(
        images,
        task,
        pristine=pristine,
        manipulated=manipulated,
        first=first,
        then=then,
        patch_size=patch_size,
        split=parse_split(split),
        seed=seed,
        draws=draws,
        allow_format_cue=allow_format_cue,
    )
    detector = rdfs.train(
        model,
        data,
        preset=preset,
        seed=seed,
        device=device,
        false_alarms=false_alarms,
        resume=out.with_name(f"{out.name}.resume"),
        **changes,
    )
    detector.save(out, force=force)
    _show_tested(out, {"trained": detector}, data, json)
    return int(bool(data.skipped.unreadable))


def keygen(out: OutFile, force: options.Force = False, json: options.Json = False) -> None:
    """Make a secret key."""
    rdfs.Key.generate().save(out, force=force)
    show({"out": out}, f"wrote {out}; keep it secret", json)


def protect(
    detector: options.DetectorName,
    key: Annotated[Path, Option(help="A key file from rdfs keygen.")],
    k: Annotated[int, Option("-k", help="How many features the key selects.")],
    out: OutFile,
    images: options.Photos = None,
    task: options.Task = None,
    pristine: options.Pristine = None,
    manipulated: options.Manipulated = None,
    first: options.First = None,
    then: options.Then = None,
    split: options.Split = "75,10,15",
    model: options.OwnModel = None,
    preset: options.Preset = None,
    settings: options.Settings = None,
    false_alarms: options.FalseAlarms = None,
    allow_format_cue: options.AllowFormatCue = False,
    device: options.Device = None,
    seed: options.Seed = 0,
    force: options.Force = False,
    json: options.Json = False,
) -> int:
    """Give a detector a new head on K secret features (RDFS)."""
    check_writable(out, force=force)
    require(out.resolve() != key.resolve(), "--out names the key file; choose another name")
    secret, changes = rdfs.Key.load(key), parse_settings(settings)
    from rdfs.evaluation import dataset_for
    from rdfs.selection import check_protection

    original = rdfs.load(detector, model=model, device=device)
    check_protection(original, k, preset, false_alarms, changes)
    data = dataset_for(
        original,
        images,
        task,
        pristine=pristine,
        manipulated=manipulated,
        first=first,
        then=then,
        split=parse_split(split),
        seed=seed,
        allow_format_cue=allow_format_cue,
    )
    protected = rdfs.protect(
        original,
        data,
        key=secret,
        k=k,
        preset=preset,
        seed=seed,
        device=device,
        false_alarms=false_alarms,
        **changes,
    )
    protected.save(out, force=force)
    _show_tested(out, {"original": original, "protected": protected}, data, json)
    return int(bool(data.skipped.unreadable))


def _show_tested(
    out: Path, detectors: "dict[str, rdfs.Detector]", data: "rdfs.PatchDataset", json: bool
) -> None:
    try:
        tests = {name: rdfs.evaluate(detector, data) for name, detector in detectors.items()}
        lines = [f"{name}, on the test images: {test}" for name, test in tests.items()]
    except rdfs.InputError as error:
        tests, lines = {}, [f"not tested: {error}"]
    result = {"out": out} | {name: asdict(test) for name, test in tests.items()}
    show(result, "\n".join([*lines, f"wrote {out}"]), json)
