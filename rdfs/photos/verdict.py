"""What is said of a whole photo."""

import math
from dataclasses import dataclass
from typing import Literal

CLASS_NAMES: tuple[Literal["pristine"], Literal["manipulated"]] = ("pristine", "manipulated")


@dataclass(frozen=True)
class Detection:
    """`score` is the pooled logit of the `patches` that voted; `flagged` of them were above 0."""

    verdict: Literal["pristine", "manipulated", "undecided"]
    score: float = math.nan
    flagged: float = math.nan
    patches: int = 0
    reason: str | None = None

    def __str__(self) -> str:
        votes = f"score {self.score:+.2f}"
        if self.patches > 1:
            votes += f", {self.flagged:.0%} of {self.patches} patches flagged"
        details = filter(None, (self.reason, votes if self.patches else None))
        return f"{self.verdict} ({'; '.join(details)})"
