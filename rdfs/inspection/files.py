"""Inspects the images in files and folders, and writes their page and their masks."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import cast

from rdfs.core.compute.devices import DeviceLike, pick_device
from rdfs.core.disk.files import PathLike
from rdfs.core.disk.outputs import reserved
from rdfs.core.disk.tensor_files import fingerprint
from rdfs.core.errors import InputError
from rdfs.core.progress import progress
from rdfs.evaluation.folders import images_under, read_ahead
from rdfs.imaging.depth import UnknownDepthError
from rdfs.inspection.photo import Inspection, inspector
from rdfs.inspection.sheet import PAGE, Sheet


def inspect_files(
    roots: Sequence[PathLike], *, out: Path | None, device: DeviceLike, force: bool
) -> Iterator[tuple[Path, Inspection | InputError]]:
    """Each image under the given files and folders, with what was found or why it is unreadable."""
    judge, (names, missing) = inspector(pick_device(device)), images_under(roots)
    yield from missing.items()
    with ExitStack() as held:
        sheet = None
        if out and names:
            run = fingerprint("inspect", [Path(root).resolve() for root in roots])
            folder = held.enter_context(reserved(out, [PAGE], run, force=force, inputs=names))
            sheet = Sheet(folder, names)
        images = read_ahead(names, colour=False)
        for path, pixels in progress(images, "inspecting", "image", total=len(names)):
            survey, outcome = None, cast(object, pixels)
            if isinstance(pixels, UnknownDepthError):
                outcome = Inspection.impossible(pixels.reason)
            elif not isinstance(pixels, InputError):
                survey = judge.survey(pixels)
                outcome = Inspection.of(survey)
            assert isinstance(outcome, Inspection | InputError)
            if sheet:
                sheet.add(path, outcome, survey)
            yield path, outcome
        if sheet:
            sheet.write()
