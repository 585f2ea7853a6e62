"""What an attacker wants a detector to say, for any number of classes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rdfs.core.classes import PRISTINE, OutputSpec
from rdfs.core.errors import UsageError, require, unknown_name

HIDE, FRAME, UNTARGETED, TARGETED = "hide", "frame", "untargeted", "to:"


@dataclass(frozen=True)
class Goal:
    """A direction of attack. Classes are numbered as in the data.

    Attributes:
        target: the class to reach; `None` if any wrong class will do.
        source: the only class that is attacked; `None` for all but the target.
    """

    name: str
    target: int | None = None
    source: int | None = None

    @classmethod
    def parse(cls, direction: str | None, classes: OutputSpec) -> "Goal":
        """`hide`, `frame`, `untargeted` or `to:CLASS`. The default is to hide, if that can be."""
        direction = direction or (UNTARGETED if classes.pristine is None else HIDE)
        check_direction(direction)
        if direction == UNTARGETED:
            return cls(direction)
        if direction.startswith(TARGETED):
            return cls(direction, target=classes.index_of(direction.removeprefix(TARGETED)))
        classes.require_pristine(f"the direction {direction}")
        return cls(HIDE, target=PRISTINE) if direction == HIDE else cls(FRAME, source=PRISTINE)

    def applies_to(self, labels: Tensor) -> Tensor:
        if self.target is not None:
            return labels != self.target
        return torch.ones_like(labels).bool() if self.source is None else labels == self.source

    def is_met(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Which of N×classes logits, or of keys×N×classes, are what the attacker wants."""
        answers = logits.argmax(dim=-1)
        return answers != labels if self.target is None else answers == self.target

    def target_among(self, class_count: int) -> int | None:
        """What to tell an attack. With two classes, the only wrong one needs no naming."""
        return self.target if class_count > 2 else None


def check_direction(direction: str) -> str:
    require(isinstance(direction, str), f"a direction is text, not {direction!r}")
    if not (direction in (HIDE, FRAME, UNTARGETED) or direction.startswith(TARGETED)):
        raise UsageError(
            unknown_name("direction", direction, (HIDE, FRAME, UNTARGETED, "to:CLASS"))
        )
    return direction
