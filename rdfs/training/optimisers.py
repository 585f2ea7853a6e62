"""The optimisers of a recipe, with their loss scaling and their state."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rdfs.core.errors import first_line
from rdfs.core.progress import going_on_without
from rdfs.training.muon import Muon
from rdfs.training.recipes import Recipe

_SCALER = "scaler"


class Optimisers:
    """Muon for the inner convolutions, if the recipe has it, and AdamW for the other weights.

    Args:
        capturable: whether a CUDA graph may record `step`.
    """

    def __init__(
        self, weights: Sequence[nn.Parameter], recipe: Recipe, dtype: torch.dtype, capturable: bool
    ) -> None:
        self.weights, self.recipe, self.capturable = weights, recipe, capturable
        self.device = weights[0].device
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=dtype == torch.float16)
        # A graph would freeze a Python number.
        self._rate = torch.zeros((), device=self.device) if capturable else 0.0
        self._fused = _fused_adamw_works(weights[0], capturable)
        self._parts = self._build(dtype)

    def _build(self, dtype: torch.dtype) -> list[torch.optim.Optimizer]:
        uses_muon, decay = self.recipe.optimiser == "muon", self.recipe.weight_decay
        filters = [weight for weight in self.weights if uses_muon and Muon.suits(weight)]
        others = [weight for weight in self.weights if not (uses_muon and Muon.suits(weight))]
        parts: list[torch.optim.Optimizer] = []
        if filters:
            parts.append(Muon(filters, self._rate, decay, dtype))
        if others:
            options = {"fused": self._fused, "capturable": self.capturable}
            parts.append(torch.optim.AdamW(others, self._rate, weight_decay=decay, **options))  # type: ignore[arg-type]
        return parts

    def rebuild(self, dtype: torch.dtype) -> None:
        """Call this when the weights' layout or the precision has changed."""
        state = self.state()
        self._parts = self._build(dtype)
        self.restore(state)

    def set_rate(self, rate: float) -> None:
        self._rate = self._rate.fill_(rate) if isinstance(self._rate, Tensor) else rate
        for part in self._parts:
            part.param_groups[0]["lr"] = self._rate

    def zero_grad(self) -> None:
        for part in self._parts:
            part.zero_grad()

    def step(self) -> None:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")
            for part in self._parts:
                self.scaler.step(part)
        self.scaler.update()

    def state(self) -> dict[str, Tensor]:
        """The moments and the loss scale, flat enough for a safetensors file."""
        tensors = {
            f"{number}.{index}.{name}": value
            for number, part in enumerate(self._parts)
            for index, moments in part.state_dict()["state"].items()
            for name, value in moments.items()
        }
        if scaling := self.scaler.state_dict():
            tensors[_SCALER] = torch.tensor([*scaling.values()])
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        states = [part.state_dict() for part in self._parts]
        for key in tensors.keys() - {_SCALER}:
            number, index, name = key.split(".")
            weight = self._parts[int(number)].param_groups[0]["params"][int(index)]
            # The fused kernel walks memory, so moments need their parameter's strides.
            like = torch.empty_like(weight) if tensors[key].ndim else torch.empty(())
            states[int(number)]["state"].setdefault(int(index), {})[name] = like.copy_(tensors[key])
        for part, state in zip(self._parts, states, strict=True):
            part.load_state_dict(state)
        if _SCALER in tensors and (scaling := self.scaler.state_dict()):
            stored = zip(scaling.items(), tensors[_SCALER].tolist(), strict=True)
            self.scaler.load_state_dict({name: type(old)(new) for (name, old), new in stored})


def _fused_adamw_works(like: Tensor, capturable: bool) -> bool:
    """Tried on a spare weight, since a step that fails halfway cannot be taken back."""
    spare = nn.Parameter(like.new_zeros(2))
    spare.grad = torch.ones_like(spare)
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.optim.AdamW([spare], fused=True, capturable=capturable).step()
    except RuntimeError as error:
        going_on_without("fused AdamW", first_line(error))
        return False
    return True
