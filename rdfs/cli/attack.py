"""The commands attack and transfer."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import rdfs
from rdfs.cli import options
from rdfs.cli.data_options import DataOptions, with_data_options
from rdfs.cli.files import load_detectors
from rdfs.cli.options import parse_settings
from rdfs.cli.output import show, table
from rdfs.core.errors import UsageError

AttackName = Annotated[str, Option("--attack", help="An attack's name; see rdfs list.")]
Margin = Annotated[float, Option(help="The logit difference by which the detector must err.")]
Psnr = Annotated[float | None, Option(help="Seek the greatest margin that keeps this PSNR, in dB.")]
Linf = Annotated[int | None, Option(help="Seek the greatest margin within this many grey levels.")]
Direction = Annotated[str, Option(help="hide a manipulation, or frame a pristine image.")]


def attack(
    detector: options.DetectorName,
    images: Annotated[Path, Argument(help="An image, or a folder of them, to attack whole.")],
    out: Annotated[Path, Option(help="The folder for the PNG files and attack.csv.")],
    name: AttackName = "integer",
    margin: Margin = 0,
    psnr: Psnr = None,
    linf: Linf = None,
    direction: Direction = "hide",
    manipulate: Annotated[
        bool, Option("--manipulate", help="IMAGES are pristine: apply the detector's task first.")
    ] = False,
    settings: options.Settings = None,
    model: options.OwnModel = None,
    device: options.Device = None,
    seed: options.Seed = 0,
    force: options.Force = False,
    json: options.Json = False,
) -> int:
    """Change images so that the detector misjudges the saved files."""
    from rdfs.evaluation.attack_files import attack_files

    changes = parse_settings(settings, margin=margin, psnr=psnr, linf=linf, seed=seed)
    chosen = rdfs.attacks.create(name, **changes)
    victim = load_detectors([detector], model, device)[detector]
    summary = attack_files(
        victim,
        images,
        chosen,
        out=out,
        direction=direction,
        manipulate=manipulate,
        force=force,
        inputs=[detector],
    )
    show(asdict(summary), f"{summary}\nwrote {out}", json)
    return int(any(row["error"] for row in summary.files))


@with_data_options
def transfer(
    target: Annotated[list[str], Option(help="A detector to try the results on; repeatable.")],
    given: DataOptions,
    source: Annotated[
        list[str] | None, Option(help="The detector to attack; repeat for an ensemble.")
    ] = None,
    originals: Annotated[
        Path | None, Option(help="In place of IMAGES and --source: the originals of --attacked.")
    ] = None,
    attacked: Annotated[Path | None, Option(help="Images that another tool has attacked.")] = None,
    name: AttackName = "integer",
    margin: Margin = 0,
    psnr: Psnr = None,
    linf: Linf = None,
    direction: Annotated[
        str | None, Option(help="hide, frame, untargeted or to:CLASS. Default: hide.")
    ] = None,
    patches: Annotated[int, Option(min=1, help="How many patches to attack.")] = 500,
    settings: options.Settings = None,
    model: options.OwnModel = None,
    device: options.Device = None,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> int:
    """Attack one detector, and count how often others are fooled too."""
    if originals and attacked and not (source or given["images"]):
        return _transfer_files(
            originals, attacked, load_detectors(target, model, device), direction, json
        )
    if not source or originals or attacked:
        raise UsageError("give IMAGES and --source, or else --originals and --attacked")
    from rdfs.data.datasets import TEST_ONLY, dataset_like

    changes = parse_settings(settings, margin=margin, psnr=psnr, linf=linf, seed=seed)
    chosen = rdfs.attacks.create(name, **changes)
    loaded = load_detectors([*source, *target], model, device)
    data = dataset_like(
        loaded[source[0]].info,
        **given,
        seed=seed,
        # A detector of whole images goes along with the others' patches.
        input=rdfs.InputSpec.common(detector.info.input for detector in loaded.values()),
        **TEST_ONLY,
    )
    targets = {label: loaded[label] for label in target}
    result = rdfs.transfer(
        [loaded[label] for label in source],
        targets,
        data,
        chosen,
        patches=patches,
        direction=direction,
    )
    rates = {f"{'+'.join(source)} (source)": result.success, **result.targets}
    if result.survival.count:
        rates[f"source after {chosen.survive}"] = result.survival
    rows = [(label, rate, rate.count, rate.images) for label, rate in rates.items()]
    text = table([("detector", "fooled [95% interval]", data.unit, "scenes"), *rows])
    show(asdict(result), f"{text}\nmedian PSNR {result.median_psnr:.1f} dB", json)
    return int(bool(data.skipped.unreadable))


def _transfer_files(
    originals: Path,
    attacked: Path,
    targets: "dict[str, rdfs.Detector]",
    direction: str | None,
    json: bool,
) -> int:
    result = rdfs.transfer_files(originals, attacked, targets, direction=direction or "hide")
    rows = [(label, rate, rate.count) for label, rate in result.targets.items()]
    text = table([("detector", "fooled [95% interval]", "images"), *rows])
    show(asdict(result), f"{text}\nmedian PSNR {result.median_psnr:.1f} dB", json)
    return int(any("error" in row for row in result.files))
