"""Sets the bounds of `rdfs inspect` on validation photos, and makes the one-operation detectors."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from photo_trials import SAVED, Trial, trials
from torch import nn

import rdfs
from rdfs.core.classes import OutputSpec
from rdfs.core.progress import progress
from rdfs.imaging.images import Pixels, to_grey
from rdfs.models.info import Bounds, PhotoThresholds
from rdfs.models.photo.findings import Storage, pooled, with_period
from rdfs.models.photo.regions import find_regions
from rdfs.models.photo.scanning import scan

# Each operation, with the task by which its detector is tested on patches.
TASKS = {
    "median": "median:3..7",
    "blur": "blur:1..3",
    "awgn": "awgn:2..5",
    "clahe": "clahe:2..7",
    "resize": "resize:1.05..2",
}
_QUALITIES = (None, 94, 82, 60)
_SAVED = ("lossless", "JPEG 96", "JPEG 90", "JPEG 75")
# Cameras write the fine JPEGs. Some zoom before they do, and phones process in every way.
_FINE, _LEAST_PERIOD_IF_FINE = 94, 150.0
# So far above the highest untouched photos lie a finding and a region, for cameras not yet seen.
_HEADROOM, _HEADROOM_IF_FINE, _REGION_HEADROOM = 0.35, 1.8, 0.8
# Where the edited photos score far higher still, the bound rises by up to this much more.
_SPARE = 1.2
_HEADROOM_FOR_NOISE = 1.3
# At most these shares of the strong edits, and of all edits, may be cleared.
_STRONG_CLEARED, _ALL_CLEARED = 0.05, 0.2
_SMOOTHING = ("median", "blur")
# After JPEG these often do not show, and "no trace" does not rule them out.
_FAINT = {"CLAHE 2", "median 3", "shrunk 0.8 to 0.95"}


class Scored(NamedTuple):
    """A trial without its pixels."""

    trial: Trial
    votes: dict[str, np.ndarray]
    quality: float | None
    period: float

    def score(self, operation: str) -> float:
        score = pooled(self.votes[operation])
        return with_period(score, self.period) if operation == "resize" else score

    @property
    def band(self) -> int | None:
        """The lowest quality of the bounds that hold for it; 0 if none do."""
        if self.quality is None:
            return None
        return next((lowest for lowest in _QUALITIES if lowest and self.quality >= lowest), 0)


def score_trials(
    network: Any, train: Mapping[str, Sequence[Pixels]], validation: Mapping[str, Sequence[Pixels]]
) -> list[Scored]:
    """Validation photos are few, so the training cameras help to show how high a score can be."""

    def every_trial() -> Iterator[Trial]:
        rng = np.random.default_rng(0)
        for photo in [*validation["camera"], *train["camera"][::6], *validation["ucid"][::5]]:
            yield from trials(photo, rng, _SAVED)
        for photo in [*train["camera"], *validation["ucid"], *validation["casia"]]:
            yield from (Trial("untouched", None, way, SAVED[way](to_grey(photo))) for way in _SAVED)

    scored = []
    for trial in progress(every_trial(), "scoring", "trial"):
        stored, votes = (
            Storage(trial.grey),
            dict(zip(TASKS, scan(network, trial.grey), strict=True)),
        )
        bare = trial._replace(grey=trial.grey[:0].copy())
        scored.append(Scored(bare, votes, stored.quality, stored.resampling.strength))
    return scored


def bounds_of(operation: str, scored: Sequence[Scored]) -> tuple[Bounds, ...]:
    whole = [row for row in scored if not row.trial.box]
    lossless, *jpeg = (
        _bounds(operation, quality, [row for row in whole if row.band == quality])
        for quality in _QUALITIES
    )
    # A region that has lost its JPEG grid was edited, so its votes need only name the edit.
    changed = None if operation == "resize" else round(max(lossless.found_above, 1.5) + 1.3, 1)
    bounds = (lossless, *(replace(each, changed_above=changed) for each in jpeg))
    # Shadows are noisier than the rest of a photo, and phones raise contrast in places.
    return (
        bounds if operation in _SMOOTHING else tuple(replace(b, region_above=None) for b in bounds)
    )


def _bounds(operation: str, quality: int | None, rows: Sequence[Scored]) -> Bounds:
    untouched = [row for row in rows if row.trial.name == "untouched"]
    # Beside resizing or a median filter, blur is never named.
    excused = {operation, *(("resize", "median") if operation == "blur" else ())}
    others = [row for row in rows if row.trial.operation not in excused]
    harmless = [row for row in others if not row.trial.operation and row.trial.name != "untouched"]
    edited = [row for row in rows if row.trial.operation == operation]
    strong = [row for row in edited if quality is None or row.trial.name not in _FAINT]

    def quantile(some: Sequence[Scored], share: float) -> float:
        return float(np.nanquantile([row.score(operation) for row in some], share))

    def region_level(some: Sequence[Scored], share: float) -> float:
        return float(np.quantile([_level(row.votes[operation]) for row in some], share))

    headroom = _HEADROOM_IF_FINE if quality == _FINE else _HEADROOM
    lowest = max(quantile(untouched, 0.99) + headroom, quantile(others, 0.98), 0.3)
    if operation == "awgn" and quality:  # A sensor's grain is the likeliest false alarm.
        lowest = max(lowest, quantile(untouched, 0.99) + _HEADROOM_FOR_NOISE)
    if operation != "clahe":  # In a JPEG, no bound would part it from strong sharpening.
        lowest = max(lowest, quantile(harmless, 0.98) + _HEADROOM / 2)
    # Faint noise is lost in a JPEG, so there it has no say in how high a finding may lie.
    plain = [row for row in strong if quality is None or row.trial.name != "noise 2"]
    found = np.clip(quantile(plain, 0.03) - 0.3, lowest, lowest + _SPARE)
    clear = min(found - 0.3, quantile(strong, _STRONG_CLEARED), quantile(edited, _ALL_CLEARED))
    region = max(
        region_level(untouched, 0.995) + _REGION_HEADROOM,
        region_level(others, 0.985),
        region_level(harmless, 0.96),
        found + 1,
        2,
    )
    # A coarse JPEG erases most faint noise.
    would_show = clear > quantile(untouched, 0.5) and (operation, quality) != (
        "awgn",
        _QUALITIES[-1],
    )
    least_period = _LEAST_PERIOD_IF_FINE if quality == _FINE else 0.0
    return Bounds(
        quality,
        round(clear, 1) if would_show else None,
        round(found, 1),
        # A phone's portrait mode blurs regions, and saves a fine JPEG.
        None if (operation, quality) == ("blur", _FINE) else round(region, 1),
        least_period=least_period if operation == "resize" else None,
    )


def _level(votes: np.ndarray) -> float:
    """The highest level at which this map has a region."""
    low, high = 0.0, 10.0
    for _ in range(7):
        middle = (low + high) / 2
        has_region = find_regions(votes, middle, [32 * (n + 1) for n in votes.shape])
        low, high = (middle, high) if has_region else (low, middle)
    return low


def shipped(network: Any, scored: Sequence[Scored]) -> dict[str, rdfs.Detector]:
    """The detector of all operations, and one for each that has a name of its own."""
    bounds = {operation: bounds_of(operation, scored) for operation in TASKS}
    detectors = {"inspect": _narrowed(network, bounds, network.info.output)}
    for operation in ("median", "resize", "clahe", "awgn"):
        detectors[operation] = _narrowed(network, {operation: bounds[operation]}, OutputSpec())
    return detectors


def _narrowed(network: Any, bounds: dict[str, tuple[Bounds, ...]], output: OutputSpec) -> Any:
    """The network with only the logits of these operations."""
    rows = [0, *(network.info.output.index_of(operation) for operation in bounds)]
    head = copy.deepcopy(network.head.layers)
    last = head[-1]
    last.weight, last.bias = (nn.Parameter(x.detach()[rows]) for x in (last.weight, last.bias))
    lossless = [each[0] for each in bounds.values()]
    thresholds = PhotoThresholds(
        min(b.clear_up_to or 0 for b in lossless),
        max(b.found_above for b in lossless),
        _QUALITIES[-1],
    )
    task = ";".join(TASKS[operation] for operation in bounds)
    changes = {"output": output, "operations": bounds, "photo_thresholds": thresholds, "task": task}
    return network.with_head(head, replace(network.info, **changes))
