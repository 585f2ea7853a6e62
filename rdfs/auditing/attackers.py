"""The audit's attackers. Each turns patches and a budget into the files that he would try."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torchvision.transforms.functional import gaussian_blur

from rdfs.attacks import create
from rdfs.attacks.budget import Budget
from rdfs.auditing.knowledge import Knowledge
from rdfs.auditing.scorers import AsModel, Scorer, members_of, scorer_of
from rdfs.errors import ModelError, NoGradientError
from rdfs.imaging.whole_images import compressed
from rdfs.models import Detector
from rdfs.models.composite import width_of

WHITE_BOX, KEY_HOLDER = "white-box", "has the key"
TRANSFER, POST_PROCESSING = "transfer", "post-processing"

_QUALITIES = (100, 98, 95, 90, 80, 70, 50)


@dataclass(frozen=True)
class Attacker:
    """`files(images, psnr, steps)` gives his tries. One with the key is only a control."""

    name: str
    files: Callable[[Tensor, float, int], list[Tensor]]
    follows_gradients: bool = True


def attackers_of(knowledge: Knowledge, label: int, *, differentiable: bool) -> Iterator[Attacker]:
    """Those who apply to this detector, against patches of class `label`."""
    detector, sign = knowledge.detector, 2 * label - 1
    secret, members = detector.info.has_secret, members_of(detector)

    def along(name: str, scorer: Scorer) -> Attacker:
        return Attacker(name, partial(_follow, knowledge, scorer, label))

    if differentiable:
        if secret or knowledge.original or members[0] is not detector:
            yield along("unprotected", knowledge.unprotected())
        if secret:
            yield along("own keys", knowledge.own_keys(sign))
        if all(map(_has_features, members)):
            distance = knowledge.feature_distance(1 - label)
            yield along("feature matching", lambda images: sign * distance(images))
        yield along(KEY_HOLDER if secret else WHITE_BOX, scorer_of(detector))
    yield along(TRANSFER, knowledge.other_networks(sign))
    yield Attacker(POST_PROCESSING, partial(_post_process, knowledge.seed), follows_gradients=False)


def _has_features(detector: Detector) -> bool:
    try:
        return bool(width_of(detector)) and not isinstance(detector.features, nn.Identity)
    except ModelError:
        return False


def _follow(
    knowledge: Knowledge, scorer: Scorer, label: int, images: Tensor, psnr: float, steps: int
) -> list[Tensor]:
    """Push the attacker's own score as far as the budget goes, however wrong it is already."""
    sign = 2 * label - 1
    lift = sign * (1 + knowledge.scores(scorer, images).abs().max().item())
    model, seed = AsModel(scorer, knowledge.detector, lift), knowledge.seed
    attacks = [create("integer", psnr=psnr, steps=steps, patience=steps, seed=seed)]
    if any(each.is_classical for each in members_of(knowledge.detector)):
        attacks.append(create("pixel", psnr=psnr, rounds=max(1, steps // 4), seed=seed))
    try:
        return [attack(model, images, label).images for attack in attacks]
    except NoGradientError:
        # He gets nowhere. The checks find out why, and say that the figures may be too high.
        return []


def _post_process(seed: int, images: Tensor, psnr: float, steps: int) -> list[Tensor]:
    """Noise, sharpening and blurring at the strength of the budget, and JPEG where it fits."""
    levels, budget = images.float(), Budget.of(psnr, None, images[0].numel())
    detail = levels - gaussian_blur(levels, [5, 5], [1.0, 1.0])
    noise = torch.randn(levels.shape[1:], generator=torch.Generator().manual_seed(seed))
    files = []
    for direction in (noise.expand_as(levels), detail, -detail):
        length = torch.linalg.vector_norm(direction, dim=(1, 2, 3), keepdim=True).clamp(min=1e-9)
        generous = direction / length * (budget.squared_error**0.5 + 1) * images.shape[-1] / 8
        files.append(levels + budget.fit((levels + generous).clamp(0, 255) - levels))
    as_jpeg = levels.clone()
    for quality in _QUALITIES:
        trial = compressed(images, quality).float()
        fits = budget.allows(trial - levels)
        as_jpeg[fits] = trial[fits]
    return [each.byte() for each in (*files, as_jpeg)]
