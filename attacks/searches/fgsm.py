"""FGSM (Goodfellow and colleagues, 2015)."""

from dataclasses import dataclass
from typing import ClassVar

from rdfs.attacks.base import Attack
from rdfs.attacks.problem import Problem, has_direction
from rdfs.core.settings import Fraction


@dataclass(frozen=True, kw_only=True)
class FGSM(Attack):
    """One step along the gradient's sign, of the fewest grey levels that will do.

    Attributes:
        epsilon: the longest step, on the scale of [0, 1].
    """

    epsilon: Fraction = 0.3

    suits_photos: ClassVar[bool] = True

    def search(self, problem: Problem) -> None:
        _, gradients = problem.gradient(problem.originals, problem.rows)
        rows, signs = problem.rows[has_direction(gradients)], gradients.sign()
        for levels in range(1, max(1, round(255 * self.epsilon)) + 1):
            rows = rows[~problem.attempt(problem.originals[rows] + levels * signs[rows], rows)]
