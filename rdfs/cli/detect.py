"""The commands inspect, detect, evaluate and list."""

import mimetypes
import shlex
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import rdfs
from rdfs.cli import options
from rdfs.cli.data_options import DataOptions, with_data_options
from rdfs.cli.files import load_detectors
from rdfs.cli.output import show, table
from rdfs.core.errors import require


def inspect(
    images: Annotated[list[Path], Argument(help="Photos, or folders of them.")],
    out: Annotated[Path | None, Option(help="A folder for a page of maps, and masks.")] = None,
    device: options.Device = None,
    force: options.Force = False,
    json: options.Json = False,
) -> int:
    """Say what was done to photos, and where."""
    from rdfs.inspection.files import inspect_files

    outcomes = inspect_files(images, out=out, device=device, force=force)
    return _show_each(outcomes, lambda inspection: inspection.as_json(), json)


def _show_each(
    outcomes: Iterable[tuple[Path, Any]], fields_of: Callable[[Any], dict[str, Any]], json: bool
) -> int:
    failed = False
    for path, outcome in outcomes:
        if isinstance(outcome, rdfs.RdfsError):
            failed = True
            show({"path": path, "error": str(outcome)}, f"{path}: error: {outcome}", json)
        else:
            show({"path": path, **fields_of(outcome)}, f"{path}: {outcome}", json)
    return int(failed)


def _require_detector_first(detector: str, images: list[Path] | None) -> None:
    """Someone who only has a photo does not know which detector to name."""
    kind, _ = mimetypes.guess_type(detector)
    is_photo = (kind or "").startswith("image/") or detector.lower().endswith((".heic", ".webp"))
    is_folder = detector not in rdfs.checkpoints.files() and Path(detector).is_dir()
    require(
        not (is_photo or is_folder),
        f"detect takes a detector's name first; to look for every known edit, run: "
        f"rdfs inspect {shlex.quote(detector)}",
    )
    require(images, "give images after the detector's name, or use rdfs inspect PHOTO")


def detect(
    detector: options.DetectorName,
    images: Annotated[list[Path] | None, Argument(help="Images, or folders of them.")] = None,
    heatmap: Annotated[Path | None, Option(help="A folder for a map of each image.")] = None,
    face: Annotated[
        list[str] | None,
        Option(metavar="X,Y,WIDTH,HEIGHT", help="A face's box, for illuminant-knn; repeatable."),
    ] = None,
    faces: options.Faces = None,
    model: options.OwnModel = None,
    device: options.Device = None,
    force: options.Force = False,
    json: options.Json = False,
) -> int:
    """Judge whole images: pristine, manipulated or undecided."""
    _require_detector_first(detector, images)
    from rdfs.evaluation.detect_files import detect_files
    from rdfs.imaging.faces.boxes import Box, BoxList

    require(not (face and faces), "give --face or --faces, and not both")
    boxes = BoxList.read(faces) if faces else [Box.of(box) for box in face or ()] or None
    judge = load_detectors([detector], model, device)[detector]
    outcomes = detect_files(
        judge, images or (), heatmaps=heatmap, faces=boxes, force=force, inputs=[detector]
    )
    return _show_each(outcomes, asdict, json)


@with_data_options
def evaluate(
    detector: options.DetectorName,
    given: DataOptions,
    model: options.OwnModel = None,
    device: options.Device = None,
    seed: options.Seed = 0,
    json: options.Json = False,
) -> int:
    """Measure accuracy. Images that the detector was fitted on are left out."""
    from rdfs.data.datasets import TEST_ONLY, dataset_like

    tested = load_detectors([detector], model, device)[detector]
    data = dataset_like(
        tested.info,
        **given,
        seed=seed,
        **TEST_ONLY,
    )
    result = rdfs.evaluate(tested, data)
    show(asdict(result), str(result), json)
    return int(bool(data.skipped.unreadable))


def list_names(json: options.Json = False) -> None:
    """List pretrained detectors, networks, tasks and attacks."""
    from rdfs.cli.catalogue import catalogue, describe_checkpoint

    names = catalogue()
    words = names | {
        "checkpoints": {n: describe_checkpoint(c) for n, c in names["checkpoints"].items()}
    }
    sections = (
        f"{kind.upper()}\n{table(list(entries.items()))}" for kind, entries in words.items()
    )
    show(names, "\n\n".join(sections), json)
