"""The commands train, keygen and protect."""

from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import rdfs
from rdfs.cli import options
from rdfs.cli.data_options import DataOptions, with_data_options
from rdfs.cli.files import input_files, load_detectors
from rdfs.cli.options import parse_settings, parse_split
from rdfs.cli.output import show, table
from rdfs.core.disk.outputs import check_outputs
from rdfs.core.errors import require

if TYPE_CHECKING:
    from rdfs.data import Dataset

OutFile = Annotated[Path, Option(help="The file to write.")]


@with_data_options
def train(
    out: OutFile,
    given: DataOptions,
    model: Annotated[
        str | None,
        Option(
            help="A name, timm:NAME or package.module:factory: bsnet, or hardnet with --harden."
        ),
    ] = None,
    harden: Annotated[bool, Option("--harden", help="Train against an attacker.")] = False,
    patch_size: Annotated[
        str | None, Option(help="In pixels, or whole for a classical model. Default: the model's.")
    ] = None,
    size: Annotated[
        int | None, Option(help="Resize each image to this; IMAGES gives the classes.")
    ] = None,
    colour: Annotated[
        bool | None, Option("--colour/--grey", help="Default: colour with --size or timm.")
    ] = None,
    classes: Annotated[
        list[str] | None,
        Option("--class", help="In place of --task: a manipulation that is a class; repeat it."),
    ] = None,
    by_folder: Annotated[
        bool,
        Option("--by-folder", help="Each folder in IMAGES is a class, and is cut into patches."),
    ] = False,
    split: options.Split = "75,10,15",
    draws: Annotated[int, Option(help="Versions of each photo, for random tasks.")] = 1,
    pool_megabytes: Annotated[int, Option(help="The most to keep of the training images.")] = 1024,
    preset: options.Preset = None,
    patches: Annotated[int | None, Option(help="How many patches to train on.")] = None,
    settings: options.Settings = None,
    false_alarms: options.FalseAlarms = None,
    device: options.Device = None,
    seed: options.Seed = 0,
    force: options.Force = False,
    json: options.Json = False,
) -> int:
    """Train a detector. If interrupted, the same command continues."""
    check_outputs([out], input_files(given, split), force=force)
    changes = parse_settings(settings, patches=patches)
    from rdfs.core.compute.distributed import distributed_context
    from rdfs.core.disk.outputs import resumable_file
    from rdfs.data.datasets import open_dataset
    from rdfs.training.trainer import resolve_training

    model = model or ("hardnet" if harden else "bsnet")
    require(not (classes and given["task"]), "give --task or --class, and not both")
    given["task"] = ";".join(classes) if classes else given["task"]
    asked = _input_for(model, given, patch_size, size, colour)
    shared: dict[str, Any] = {
        "preset": preset,
        "harden": harden,
        "seed": seed,
        "false_alarms": false_alarms,
    }
    untrained = resolve_training(model, asked, changes, **shared).detector
    rdfs.pick_device(device)
    ranks = distributed_context()
    with ExitStack() as held:
        state = ranks.run_on_rank_zero(lambda: held.enter_context(resumable_file(out)))
        data = open_dataset(
            untrained.info.input,
            **given,
            split=parse_split(split),
            seed=seed,
            draws=draws,
            by_folder=by_folder,
            pool_megabytes=pool_megabytes,
        )
        detector = rdfs.train(
            untrained, data, device=device, resume=state, out=out, force=force, **shared, **changes
        )
    ranks.run_on_rank_zero(lambda: show_tested(out, {"trained": detector}, data, json))
    return int(bool(data.skipped.unreadable))


def _input_for(
    model: str, given: DataOptions, patch_size: str | None, size: int | None, colour: bool | None
) -> "rdfs.InputSpec":
    """What the options ask for, and otherwise what suits the model."""
    from rdfs.core.specs import parse_size
    from rdfs.models.registry import kind_named

    kind = kind_named(model)
    require(not (size and patch_size), "give --size or --patch-size, and not both")
    if not (size or patch_size or given["task"]) and kind.default_channels == 3:
        size = kind.default_patch_size
    if colour is None:
        colour = kind.default_channels == 3 or bool(size and kind.trains_by_gradient)
    if size and given["task"]:  # A task makes patches.
        patch_size, size = str(size), None
    side = None if size else parse_size(patch_size or kind.default_patch_size)
    return rdfs.InputSpec(channels=3 if colour else 1, patch_size=side, size=size)


def keygen(out: OutFile, force: options.Force = False, json: options.Json = False) -> None:
    """Make a secret key."""
    rdfs.Key.generate().save(out, force=force)
    show({"out": out}, f"wrote {out}; keep it secret", json)


@with_data_options
def protect(
    detector: options.DetectorName,
    key: Annotated[Path, Option(help="A key file from rdfs keygen.")],
    out: OutFile,
    given: DataOptions,
    k: Annotated[
        int | None, Option("-k", help="How many features the key selects. Default: by --max-loss.")
    ] = None,
    max_loss: Annotated[
        float | None, Option(help="The accuracy that K may cost: 0.02, or 0.005 if hardened.")
    ] = None,
    votes: Annotated[int, Option(help="How many keyed heads vote.")] = 1,
    split: options.Split = "75,10,15",
    model: options.OwnModel = None,
    preset: options.Preset = None,
    settings: options.Settings = None,
    false_alarms: options.FalseAlarms = None,
    device: options.Device = None,
    seed: options.Seed = 0,
    force: options.Force = False,
    json: options.Json = False,
) -> int:
    """Give a detector a new head on K secret features (RDFS)."""
    check_outputs([out], input_files(given, detector, key, split), force=force)
    secret, changes = rdfs.Key.load(key), parse_settings(settings)
    from rdfs.data.datasets import dataset_like
    from rdfs.defences.feature_selection import check_protection

    original = load_detectors([detector], model, device)[detector]
    check_protection(original, k, max_loss, votes, preset, false_alarms, changes)
    data = dataset_like(
        original.info,
        **given,
        split=parse_split(split),
        seed=seed,
    )
    protected = rdfs.protect(
        original,
        data,
        key=secret,
        k=k,
        max_loss=max_loss,
        votes=votes,
        preset=preset,
        seed=seed,
        device=device,
        false_alarms=false_alarms,
        **changes,
    )
    protected.save(out, force=force)
    show_tested(out, {"original": original, "protected": protected}, data, json)
    return int(bool(data.skipped.unreadable))


def show_tested(
    out: Path, detectors: "dict[str, rdfs.Detector]", data: "Dataset", json: bool
) -> None:
    try:
        tests = {name: rdfs.evaluate(detector, data) for name, detector in detectors.items()}
        lines = [f"{name}, on the test images: {test}" for name, test in tests.items()]
    except rdfs.InputError as error:
        tests, lines = {}, [f"not tested: {error}"]
    result: dict[str, Any] = {"out": out} | {name: asdict(test) for name, test in tests.items()}
    made = [*detectors.values()][-1].info
    if made.protection and (figures := made.accuracy.get("trade_off")):
        result |= {"k": made.protection.k, "trade_off": figures}
        lines.append(_trade_off(made.protection.k, figures))
    show(result, "\n".join([*lines, f"wrote {out}"]), json)


def _trade_off(k: int, figures: dict[str, Any]) -> str:
    from rdfs.metrics.rates import Rate

    names = {"original": "original", "control": "new head, all features", "protected": f"K={k}"}
    rows = [("head", "no attack", f"the original, {figures['attack']}")]
    rows += [(words, *(str(Rate(**r)) for r in figures[n].values())) for n, words in names.items()]  # type: ignore[misc]

    def change(kind: str, against: str) -> str:
        points = 100 * (figures["protected"][kind]["value"] - figures[against][kind]["value"])
        return f"{'gained' if points > 0 else 'lost'} {abs(points):.1f} points"

    return (
        f"chose K={k}. Validation images caught, at {figures['false_alarms']:.0%} false alarms:\n"
        f"{table(rows)}\nWith no attack it {change('clean', 'original')} on the original; under "
        f"this attack it {change('attacked', 'control')} on a head with all features.\n"
        "An attacker who knows of the key does better; measure him with rdfs audit."
    )
