"""Judges the images in files and folders, and writes their heat maps."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from rdfs.core.disk.files import PathLike
from rdfs.core.disk.tensor_files import fingerprint
from rdfs.core.errors import InputError
from rdfs.core.progress import progress
from rdfs.evaluation.detection import warn_if_for_experiments
from rdfs.evaluation.folders import PngOutputs, images_under, png_outputs, read_ahead
from rdfs.imaging.depth import UnknownDepthError
from rdfs.imaging.faces.boxes import BoxList
from rdfs.imaging.images import Pixels, encode_png
from rdfs.models import Detector
from rdfs.models.photo.base import Detection, Faces, PhotoDetector


def detect_files(
    detector: Detector,
    roots: Sequence[PathLike],
    *,
    heatmaps: Path | None = None,
    faces: BoxList | Faces = None,
    force: bool = False,
    inputs: Iterable[PathLike] = (),
) -> Iterator[tuple[Path, Detection | InputError]]:
    """Each image under the given files and folders, with its verdict or why it has none."""
    judge = PhotoDetector(detector)
    judge.require_no_faces(faces)
    warn_if_for_experiments(judge.detector)
    names, missing = images_under(roots)
    yield from missing.items()
    with ExitStack() as held:
        maps = None
        if heatmaps and names:
            run = fingerprint(
                detector.fingerprint(), [Path(root).resolve() for root in roots], faces
            )
            maps = held.enter_context(png_outputs(names, heatmaps, run, force=force, inputs=inputs))
        images = read_ahead(names, colour=judge.reads_colour)
        for path, pixels in progress(images, "detecting", "image", total=len(names)):
            if isinstance(pixels, UnknownDepthError):
                yield path, Detection("undecided", reason=pixels.reason)
            elif isinstance(pixels, InputError):
                yield path, pixels
            else:
                boxes = faces.of(path) if isinstance(faces, BoxList) else faces
                yield path, _judged(judge, path, pixels, boxes, maps)


def _judged(
    judge: PhotoDetector, path: Path, pixels: Pixels, faces: Faces, maps: PngOutputs | None
) -> Detection | InputError:
    """A map that cannot be written ends the run, so that the same command can continue it."""
    try:
        examined = judge.examine(pixels, faces)
    except InputError as error:
        return error
    if maps and maps.finished(path) is None:
        maps.write(path, encode_png(examined.draw()), {})
    return examined.detection
