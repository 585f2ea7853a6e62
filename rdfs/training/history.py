"""A run's progress: its best weights so far, when to stop, and the file that it resumes from."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from rdfs.core.disk.tensor_files import read_tensors, write_tensors
from rdfs.core.errors import InputError
from rdfs.core.keys import holds_secret
from rdfs.training.train_step import TrainStep

State = tuple[dict[str, Tensor], dict[str, Any]]

_COUNTERS = ("epochs", "stale_epochs", "best_accuracy", "loss_at_best", "lowest_loss")


@dataclass
class History:
    """The epochs so far, and the best weights among them.

    Attributes:
        run: a fingerprint of the network, data and recipe, so that no other run resumes from this.
    """

    run: str
    epochs: int = 0
    stale_epochs: int = 0
    best_accuracy: float = -1.0
    loss_at_best: float = math.inf
    lowest_loss: float = math.inf
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def record(
        self, model: nn.Module, accuracy: float, loss: float, min_improvement: float
    ) -> None:
        improved = accuracy > self.best_accuracy or loss < self.lowest_loss - min_improvement
        self.epochs += 1
        self.stale_epochs = 0 if improved else self.stale_epochs + 1
        self.lowest_loss = min(self.lowest_loss, loss)
        if (accuracy, -loss) > (self.best_accuracy, -self.loss_at_best):
            self.best_accuracy, self.loss_at_best = accuracy, loss
            self.best_weights = {
                name: t.to("cpu", copy=True) for name, t in model.state_dict().items()
            }

    def save(self, path: Path, model: nn.Module, train_step: TrainStep) -> None:
        groups = {
            "now": model.state_dict(),
            "best": self.best_weights,
            "adam": train_step.optimisers.state(),
        }
        tensors = {f"{group}/{name}": t for group in groups for name, t in groups[group].items()}
        header = {name: getattr(self, name) for name in ("run", *_COUNTERS)}
        write_tensors(path, tensors, header, force=True, secret=holds_secret(model))

    def stored_state(self, path: Path) -> State | None:
        if not path.exists():
            return None
        tensors, header = read_tensors(path)
        if header.get("run") != self.run:
            raise InputError(
                f"{path} is from a run with other images or settings; "
                "repeat those to continue it, or delete it to start afresh"
            )
        # Copies, as each tensor would take the whole mapped file along to the other ranks.
        return {name: tensor.clone() for name, tensor in tensors.items()}, header

    def resume(self, state: State, model: nn.Module, train_step: TrainStep) -> None:
        tensors, header = state
        groups: dict[str, dict[str, Tensor]] = {"now": {}, "best": {}, "adam": {}}
        for key, tensor in tensors.items():
            group, _, name = key.partition("/")
            groups[group][name] = tensor
        model.load_state_dict(groups["now"])
        train_step.optimisers.restore(groups["adam"])
        self.best_weights = groups["best"]
        for name in _COUNTERS:
            setattr(self, name, header[name])
