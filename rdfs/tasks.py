"""Tasks: what is done to the manipulated class, and to both classes before and after it.

Text such as `median:3`, `resize:0.6..0.9` (a range), `median|blur` (one or the other) and
`resize,jpeg:90` (one after the other) is parsed here.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rdfs.errors import UsageError, look_up, require
from rdfs.images import Pixels
from rdfs.manipulations import MANIPULATIONS
from rdfs.plugins import import_reference, is_reference

ImageFunction = Callable[[Pixels], np.ndarray]
OperationLike = str | ImageFunction | Sequence[str | ImageFunction] | None

# Marks a user's function in a checkpoint. The name is a record, and is never imported.
CUSTOM = "custom "
# Images are loaded on several threads, which a user's function need not expect.
_user_code = threading.Lock()


@dataclass(frozen=True)
class Operation:
    """A named function of an image and a random generator."""

    name: str
    apply: Callable[[Pixels, np.random.Generator], Pixels]


@dataclass(frozen=True)
class Task:
    """Makes the two classes from one photo."""

    manipulation: Operation
    first: Operation
    then: Operation

    @classmethod
    def parse(
        cls, task: OperationLike, first: OperationLike = None, then: OperationLike = None
    ) -> "Task":
        return cls(parse_operation(task), parse_operation(first), parse_operation(then))

    def make(self, image: Pixels, seed: Sequence[int], labels: Sequence[int]) -> list[Pixels]:
        """The photo as each of `labels`: 0 pristine, 1 manipulated."""
        before, during, after = np.random.SeedSequence(seed).spawn(3)
        pristine = self.first.apply(image, np.random.default_rng(before))
        classes = [
            self.manipulation.apply(pristine, np.random.default_rng(during)) if label else pristine
            for label in labels
        ]
        # Both classes get the same draw, so that they differ only in the manipulation.
        return [self.then.apply(each, np.random.default_rng(after)) for each in classes]


def parse_operation(source: OperationLike) -> Operation:
    if callable(source):
        return _custom(source, getattr(source, "__name__", type(source).__name__))
    if isinstance(source, str):
        steps = [_one_of(step) for step in source.split(",")]
    else:
        steps = [parse_operation(step) for step in source or ()]

    def apply(image: Pixels, rng: np.random.Generator) -> Pixels:
        for step in steps:
            image = step.apply(image, rng)
        return image

    return Operation(",".join(step.name for step in steps) or "none", apply)


def _one_of(text: str) -> Operation:
    options = [_single(option.strip()) for option in text.split("|")]
    return Operation(
        "|".join(option.name for option in options),
        lambda image, rng: options[rng.integers(len(options))].apply(image, rng),
    )


def _single(text: str) -> Operation:
    if text == "none":
        return parse_operation(None)
    name, _, setting = text.partition(":")
    if name not in MANIPULATIONS and is_reference(text):
        return _custom(import_reference(text), text)
    manipulation = look_up("task", name, MANIPULATIONS)
    problem = (
        f"bad setting in {text!r}: {name} takes its {manipulation.setting}, "
        f"from {manipulation.lowest:g} to {manipulation.highest:g}"
    )
    try:
        bounds = [float(end) for end in setting.split("..")] if setting else [manipulation.default]
    except ValueError:
        raise UsageError(problem) from None
    low, high, step = bounds[0], bounds[-1], manipulation.step
    require(len(bounds) <= 2 and low <= high and all(map(manipulation.accepts, bounds)), problem)

    def apply(image: Pixels, rng: np.random.Generator) -> Pixels:
        value = rng.choice(np.arange(low, high + 1, step)) if step else rng.uniform(low, high)
        return manipulation.apply(image, float(value), rng)

    return Operation(f"{name}:{'..'.join(f'{end:.10g}' for end in bounds)}", apply)


def _custom(function: ImageFunction, name: str) -> Operation:
    def apply(image: Pixels, rng: np.random.Generator) -> Pixels:
        with _user_code:
            result = np.asarray(function(image.copy()))
        require(
            result.dtype == np.uint8 and result.ndim == 2,
            f"{name} returned {result.dtype} of shape {result.shape}; a task must return uint8 H×W",
        )
        return np.ascontiguousarray(result)

    return Operation(CUSTOM + name, apply)
