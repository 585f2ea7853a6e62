"""The page of an inspection: a contact sheet, each photo's map, and a mask for each region."""

from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np

from rdfs.core.disk.files import encode_text
from rdfs.core.disk.outputs import OutputFolder
from rdfs.core.errors import InputError
from rdfs.evaluation.folders import png_names
from rdfs.imaging.images import Pixels, encode_png
from rdfs.inspection.photo import Inspection
from rdfs.models.photo.findings import IN_WORDS
from rdfs.models.photo.heatmap import MAX_VOTE
from rdfs.models.photo.scanning import STEP
from rdfs.models.photo.sliding import Survey, cells_of
from rdfs.report.pages import render
from rdfs.report.rows import Row

PAGE = "report.html"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = {
    "median": (213, 94, 0),
    "blur": (86, 180, 233),
    "awgn": (240, 228, 66),
    "clahe": (204, 121, 167),
    "resize": (0, 158, 115),
}
_MAP_SIDE, _THUMBNAIL_SIDE = 900, 200
# Past so many photos, only those with a finding get a map, so that the page still opens.
_MAPS_FOR_ALL_UP_TO = 200


class Sheet:
    """Collects small pictures as the photos go by, so that no photo is kept."""

    def __init__(self, folder: OutputFolder, names: Mapping[Path, str]) -> None:
        self.folder, self.names, self.rows = folder, png_names(names), list[Row]()

    def add(self, path: Path, outcome: Inspection | InputError, survey: Survey | None) -> None:
        row: Row = {"path": str(path), "error": None, "findings": [], "reasons": [], "map": None}
        row |= {"thumbnail": None, "number": len(self.rows) + 1}
        if isinstance(outcome, InputError):
            row |= {"headline": "cannot be read", "error": str(outcome)}
        else:
            row |= {"headline": outcome.headline, "reasons": outcome.reasons}
        if survey:
            picture = _map_of(survey)
            row |= {"findings": self._with_masks(path, survey), "size": survey.photo.grey.shape}
            row["thumbnail"] = _jpeg(_shrunk(picture, _THUMBNAIL_SIDE))
            if survey.findings or len(self.names) <= _MAPS_FOR_ALL_UP_TO:
                row["map"] = _jpeg(picture)
        self.rows.append(row)

    def _with_masks(self, path: Path, survey: Survey) -> list[Row]:
        rows, stem = [], self.names[path].removesuffix(".png")
        for number, found in enumerate(survey.findings, 1):
            name = f"masks/{stem}-{number}-{found.operation}.png" if found.region else None
            if name and found.region:
                self.folder.check([name], self.names)
                self.folder.write(name, encode_png(found.region.mask(survey.photo.grey.shape)))
            rows.append(
                {"text": str(found), "operation": found.operation, "box": found.box, "mask": name}
            )
        return rows

    def write(self) -> None:
        rows = sorted(self.rows, key=lambda row: not row["findings"])
        page = render("inspection.html", photos=rows, colours=COLOURS, words=IN_WORDS)
        self.folder.write(PAGE, encode_text(page))


def _map_of(survey: Survey) -> Pixels:
    """The photo in grey, tinted where the windows speak for an operation that was found."""
    grey = survey.photo.grey
    small = _shrunk(grey, _MAP_SIDE)
    picture = np.dstack([small] * 3).astype(np.float32)
    for operation in dict.fromkeys(found.operation for found in survey.findings):
        cells = cells_of(survey.votes[operation], grey.shape)
        # The cells reach a little past the photo.
        size = [round(STEP * n * len(small) / len(grey)) + 1 for n in cells.shape[::-1]]
        strength = cv2.resize((cells / MAX_VOTE).clip(0, 1), size)[: len(small), : small.shape[1]]
        picture += 0.7 * strength[..., None] * (np.array(COLOURS[operation], np.float32) - picture)
    return picture.astype(np.uint8)


def _shrunk(image: Pixels, side: int) -> Pixels:
    scale = min(1, side / max(image.shape[:2]))
    size = [max(1, int(scale * length)) for length in image.shape[1::-1]]
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.uint8)


def _jpeg(picture: Pixels) -> bytes:
    return cv2.imencode(".jpg", picture[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, 80))[1].tobytes()
