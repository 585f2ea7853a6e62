"""Tasks: what is done to the manipulated class, and to both classes before and after it.

Text such as `median:3`, `resize:0.6..0.9` (a range), `median|blur` (one or the other) and
`resize,jpeg:90` (one after the other) is parsed here. In `median;blur`, each is a class.
"""

import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rdfs.core.classes import OutputSpec
from rdfs.core.errors import UsageError, require
from rdfs.core.plugins import import_reference, is_reference
from rdfs.imaging.images import Pixels
from rdfs.imaging.manipulations import MANIPULATIONS, alternatives, parse_step

ImageFunction = Callable[[Pixels], np.ndarray]
OperationLike = str | ImageFunction | Sequence[str | ImageFunction] | None

# The task of folders that are the classes already.
GIVEN = "given"

# Images are loaded on several threads, which a user's function need not expect.
_user_code = threading.Lock()


@dataclass(frozen=True)
class Operation:
    """A named function of an image and a random generator."""

    name: str
    apply: Callable[[Pixels, np.random.Generator], Pixels]


@dataclass(frozen=True)
class Task:
    """Makes the classes from one photo: the pristine one, and one for each manipulation."""

    manipulations: tuple[Operation, ...]
    first: Operation
    then: Operation

    @classmethod
    def parse(
        cls,
        task: OperationLike,
        first: OperationLike = None,
        then: OperationLike = None,
        classes: Sequence[OperationLike] = (),
    ) -> "Task":
        listed = classes or (task.split(";") if isinstance(task, str) else [task])
        manipulations = tuple(map(parse_operation, listed))
        return cls(manipulations, parse_operation(first), parse_operation(then))

    @property
    def name(self) -> str:
        return ";".join(manipulation.name for manipulation in self.manipulations)

    @property
    def names(self) -> tuple[str, str, str]:
        return self.name, self.first.name, self.then.name

    @property
    def output(self) -> OutputSpec:
        """Its classes. Their names have settings only where they would be equal without."""
        if len(self.manipulations) == 1:
            return OutputSpec()
        names = [manipulation.name for manipulation in self.manipulations]
        short = [re.sub(r":[\d.]+", "", name) for name in names]
        return OutputSpec(classes=("pristine", *(short if len({*short}) == len(short) else names)))

    @property
    def is_built_in(self) -> bool:
        return all(map(_is_built_in, self.names))

    def make(self, image: Pixels, seed: Sequence[int], labels: Sequence[int]) -> list[Pixels]:
        """The photo as each of `labels`: 0 is pristine. With no manipulation, all are alike."""
        before, during, after = np.random.SeedSequence(seed).spawn(3)
        pristine = self.first.apply(image, np.random.default_rng(before))
        edits = self.manipulations
        classes = [
            edits[(label - 1) % len(edits)].apply(pristine, np.random.default_rng(during))
            if label
            else pristine
            for label in labels
        ]
        # Both classes get the same draw, so that they differ only in the manipulation.
        return [self.then.apply(version, np.random.default_rng(after)) for version in classes]


def parse_operation(source: OperationLike) -> Operation:
    if callable(source):
        return _custom(source, getattr(source, "__name__", type(source).__name__))
    if isinstance(source, str):
        steps = [_one_of(step) for step in source.split(",")]
    else:
        require(isinstance(source, Sequence | None), f"{source!r:.60} is not a task")
        steps = [parse_operation(step) for step in source or ()]

    def apply(image: Pixels, rng: np.random.Generator) -> Pixels:
        for step in steps:
            image = step.apply(image, rng)
        return image

    return Operation(",".join(step.name for step in steps) or "none", apply)


def recorded(name: str | None, option: str) -> str:
    """An operation that a checkpoint names, if it is built in. A file may not name code to run."""
    if name is None or not _is_built_in(name):
        made = f"with {name}" if name else "without a named task"
        raise UsageError(f"this detector was trained {made}; say what to apply with {option}")
    return name


def _is_built_in(name: str) -> bool:
    steps = {step.strip().partition(":")[0] for step in re.split("[,|;]", name)}
    return steps <= {"none", *MANIPULATIONS}


def covers(wide: str, narrow: str) -> bool:
    """Whether one step with a range, such as `median:3..7`, includes one such as `median:5`."""
    (name, _, bounds), (other, _, value) = wide.partition(":"), narrow.partition(":")
    try:
        low, high = map(float, bounds.split(".."))
        return name == other and low <= float(value) <= high
    except ValueError:
        return False


def _one_of(text: str) -> Operation:
    options = [_single(option) for option in alternatives(text)]
    return Operation(
        "|".join(option.name for option in options),
        lambda image, rng: options[rng.integers(len(options))].apply(image, rng),
    )


def _single(text: str) -> Operation:
    if text == "none":
        return parse_operation(None)
    if text.partition(":")[0] not in MANIPULATIONS and is_reference(text):
        return _custom(import_reference(text), text)
    settings = {name: manipulation.setting for name, manipulation in MANIPULATIONS.items()}
    name, low, high = parse_step(text, "task", settings)
    manipulation, step = MANIPULATIONS[name], settings[name].step

    def apply(image: Pixels, rng: np.random.Generator) -> Pixels:
        value = rng.choice(np.arange(low, high + 1, step)) if step else rng.uniform(low, high)
        return manipulation.apply(image, float(value), rng)

    return Operation(f"{name}:{low:.10g}" + (f"..{high:.10g}" if high > low else ""), apply)


def _custom(function: ImageFunction, name: str) -> Operation:
    def apply(image: Pixels, rng: np.random.Generator) -> Pixels:
        with _user_code:
            result = np.asarray(function(image.copy()))
        require(
            result.dtype == np.uint8 and result.ndim > 1 and result.shape[2:] == image.shape[2:],
            f"{name} returned {result.dtype} of shape {result.shape}; a task must return uint8 H×W"
            + "×3" * (image.ndim == 3),
        )
        return np.ascontiguousarray(result)

    return Operation(f"custom {name}", apply)
