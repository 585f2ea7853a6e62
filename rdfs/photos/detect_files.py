"""Judges the images in files and folders, and writes their heat maps."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from rdfs.disk.files import PathLike
from rdfs.disk.tensor_files import fingerprint
from rdfs.errors import InputError, require
from rdfs.imaging.boxes import BoxList
from rdfs.imaging.depth import UnknownDepthError
from rdfs.imaging.finding import find_images, name_in
from rdfs.imaging.images import Pixels, encode_png
from rdfs.models import Detector
from rdfs.models.identity import identity_of
from rdfs.photos.detection import NO_FACES, Faces, detect, heatmap
from rdfs.photos.face_splicing import LitFaces
from rdfs.photos.folders import PngOutputs, png_outputs, read_ahead
from rdfs.photos.verdict import Detection
from rdfs.progress import progress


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
    require(faces is None or detector.judges_faces, NO_FACES)
    names: dict[Path, str] = {}
    for root in roots:
        try:
            names |= {path: name_in(root, path) for path in find_images(root)}
        except InputError as error:
            yield Path(root), error
    with ExitStack() as held:
        maps = None
        if heatmaps and names:
            run = fingerprint(
                identity_of(detector), [Path(each).resolve() for each in roots], faces
            )
            maps = held.enter_context(png_outputs(names, heatmaps, run, force=force, inputs=inputs))
        images = read_ahead(names, colour=detector.judges_faces)
        for path, pixels in progress(images, "detecting", "image", total=len(names)):
            if isinstance(pixels, UnknownDepthError):
                yield path, Detection("undecided", reason=pixels.reason)
            elif isinstance(pixels, InputError):
                yield path, pixels
            else:
                boxes = faces.of(path) if isinstance(faces, BoxList) else faces
                yield path, _judged(detector, path, pixels, boxes, maps)


def _judged(
    detector: Detector, path: Path, pixels: Pixels, faces: Faces, maps: PngOutputs | None
) -> Detection | InputError:
    """A map that cannot be written ends the run, so that the same command can continue it."""
    outcome: Detection
    if detector.judges_faces:
        try:
            # One illuminant map serves the verdict and the picture.
            lit = LitFaces(pixels, faces)
            outcome = pairs = lit.judged(detector)
        except InputError as error:
            return error
        draw = partial(lit.picture, pairs)
    else:
        outcome, draw = detect(detector, pixels), partial(heatmap, detector, pixels)
    if maps and maps.finished(path) is None:
        maps.write(path, encode_png(draw()), {})
    return outcome
