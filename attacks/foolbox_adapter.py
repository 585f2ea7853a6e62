"""Runs any Foolbox attack as a search, so that it gets our margin and our 8-bit verdict."""

import inspect
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rdfs.attacks.base import Attack
from rdfs.attacks.problem import Problem
from rdfs.attacks.victim import Victim
from rdfs.core.compute.devices import in_eval_mode
from rdfs.core.compute.inputs import with_gradient_of
from rdfs.core.errors import ModelError, UsageError, first_line, is_out_of_memory, look_up, require
from rdfs.core.settings import PositiveFloat

PREFIX = "foolbox:"


@dataclass(frozen=True, kw_only=True)
class FoolboxAttack(Attack):
    """A class of `foolbox.attacks`, by name, built with `options`.

    Attributes:
        epsilons: for attacks that need a size, those to try, smallest first, in Foolbox's units.
        rounding: show the model each image rounded to 8 bits, with a straight-through gradient.
            Without it, few of Foolbox's least-distortion results survive being saved.
    """

    name: str
    options: dict[str, Any] = field(default_factory=dict)
    epsilons: tuple[PositiveFloat, ...] = ()
    rounding: bool = True

    needs_gradient: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._built()

    def search(self, problem: Problem) -> None:
        goals = problem.labels if problem.targets is None else problem.targets
        for goal in goals.unique().tolist():
            for rows in problem.rows[goals == goal].split(problem.victim.batch_size):
                self._search_batch(problem, rows, goal)

    def _search_batch(self, problem: Problem, rows: Tensor, goal: int) -> None:
        """`goal` is the true class of all these rows or, in a targeted attack, their target."""
        import foolbox

        is_targeted = problem.targets is not None
        handicap = problem.needed[rows].max() * (-1 if is_targeted else 1)
        model = in_eval_mode(_Handicapped(problem.victim, goal, handicap, self.rounding))
        wrapped = foolbox.PyTorchModel(model, bounds=(0, 1), device=rows.device)
        criterion = foolbox.TargetedMisclassification if is_targeted else foolbox.Misclassification
        for epsilon in sorted(self.epsilons) or [0.0]:
            try:
                found = self._built().run(
                    wrapped,
                    problem.originals[rows] / 255,
                    criterion(torch.full_like(rows, goal)),
                    **({"epsilon": epsilon} if epsilon else {}),
                )
            except (ValueError, RuntimeError) as error:
                if is_out_of_memory(error):
                    raise  # So that the batch is halved.
                raise ModelError(f"Foolbox's {self.name} failed: {first_line(error)}") from error
            rows = rows[~problem.attempt(found.detach() * 255, rows)]
            if not len(rows):
                break

    def _built(self) -> Any:
        try:
            from foolbox import attacks
        except ImportError:
            raise UsageError("Foolbox is not installed; run pip install foolbox") from None
        kinds = {
            name: kind
            for name, kind in vars(attacks).items()
            if inspect.isclass(kind) and not inspect.isabstract(kind)
        }
        try:
            attack = look_up("Foolbox attack", self.name, kinds)(**self.options)
        except TypeError as error:
            raise UsageError(f"attack {PREFIX}{self.name}: {first_line(error)}") from None
        sized = isinstance(attack, attacks.base.FixedEpsilonAttack)
        need = "needs sizes to try, as epsilons=[0.004, 0.008]" if sized else "takes no epsilons"
        require(sized == bool(self.epsilons), f"{PREFIX}{self.name} {need}")
        return attack


class _Handicapped(nn.Module):
    """The victim with one class's logit shifted, so that Foolbox's boundary is our margin."""

    def __init__(self, victim: Victim, shifted: int, shift: Tensor, rounding: bool) -> None:
        super().__init__()
        self.victim, self.shifted, self.shift, self.rounding = victim, shifted, shift, rounding

    def forward(self, images: Tensor) -> Tensor:
        levels = images * 255
        levels = with_gradient_of(levels, levels.round()) if self.rounding else levels
        with torch.set_grad_enabled(images.requires_grad):
            logits = self.victim.forward(levels / 255).mean(dim=1)
        classes = torch.arange(logits.shape[1], device=logits.device)
        return logits + self.shift * (classes == self.shifted)
