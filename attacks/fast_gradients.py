"""Finds the fastest layout and precision in which a model's gradients are still good for a search.

A trial decides what the model allows, but no clock does, so the same seed gives the same files.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn

from rdfs.attacks.budget import peak_of
from rdfs.attacks.victim import Victim, margins_of
from rdfs.core.compute.devices import fast_dtype
from rdfs.core.compute.layout import borrowed_layout, fast_layout
from rdfs.core.compute.logits import adapted, dtype_of
from rdfs.core.compute.precision import float32_until_first_layer
from rdfs.core.errors import is_out_of_memory

_TRIED = 4
# A search in bfloat16 aims so many of its mean errors further, so that the verdict agrees.
_ERRORS_OF_ROOM = 2.5
# That room may be this share of the way to the margin. It costs distortion, but no budget.
_ROOM_FOR_LEAST_DISTORTION, _ROOM_UNDER_A_BUDGET = 0.01, 0.1


@contextmanager
def sped_up(
    victim: Victim, images: Tensor, sides: Tensor, needed: Tensor, *, has_budget: bool
) -> Iterator[Victim]:
    """The victim in channels-last and bfloat16, as far as they work. Its model is put back."""
    device, layers = images.device, [*victim.model.modules()]
    convolutions = [layer for layer in layers if isinstance(layer, nn.Conv2d)]
    # Our own networks have their layout already, and keep their first layer exact by themselves.
    ours = [layer for layer in convolutions if hasattr(layer, "uses_fast_layout")]
    first = [layer for layer in convolutions if layer.in_channels <= 3 and layer not in ours]
    half = replace(victim, half=True)
    can_halve = bool(convolutions) and half.is_rough(images) and not victim.is_random
    can_halve &= fast_dtype(device) == torch.bfloat16 and dtype_of(victim.model) == torch.float32
    sample = adapted(victim.model).enough_to_try(images[:_TRIED])
    with ExitStack() as changes:
        if first and all(layer.uses_fast_layout for layer in ours):
            with ExitStack() as layout:
                if _works(lambda: _try_layout(layout, convolutions, victim, sample, sides)):
                    changes.enter_context(layout.pop_all())
        if can_halve:
            changes.enter_context(float32_until_first_layer(victim.model, first, device))
            room = _ROOM_UNDER_A_BUDGET if has_budget else _ROOM_FOR_LEAST_DISTORTION
            victim = _halved_if_close(victim, sample, sides[:_TRIED], needed[:_TRIED], room)
        yield victim


def _try_layout(
    undo: ExitStack, layers: list[nn.Conv2d], victim: Victim, sample: Tensor, sides: Tensor
) -> None:
    undo.enter_context(borrowed_layout(layers, fast_layout(sample.device)))
    # A `view` of channels-last maps fails, and for some shapes only in a batch of several.
    victim.margins(sample[:2], sides[: len(sample[:2])])


def _halved_if_close(
    victim: Victim, sample: Tensor, sides: Tensor, needed: Tensor, room: float
) -> Victim:
    rough, trial = [], replace(victim, half=True, smallest_halved=0)
    if not _works(lambda: rough.append(trial.gradient(sample, sides)[0])):
        return victim
    logits = victim.logits(sample)
    exact = margins_of(logits, sides)
    # An error can be small by luck, but the logits themselves are rounded in any case.
    errors = (rough[0] - exact).abs().maximum(peak_of(logits) * torch.finfo(torch.bfloat16).eps / 4)
    error, way = torch.stack([errors, (needed - exact).abs()]).mean(dim=1).tolist()
    doubt = _ERRORS_OF_ROOM * error
    return replace(victim, half=True, doubt=doubt) if doubt <= room * way else victim


def _works(trial: Callable[[], object]) -> bool:
    try:
        trial()
    except (RuntimeError, TypeError) as error:
        if is_out_of_memory(error):
            raise
        return False
    return True
