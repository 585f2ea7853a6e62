"""The audit's attackers. Each turns patches and a budget into the files that he would try."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.transforms.functional import gaussian_blur

from rdfs.attacks import create
from rdfs.attacks.budget import Budget
from rdfs.attacks.victim import try_out
from rdfs.auditing.scorers import ScorerModel
from rdfs.auditing.surrogates import Surrogates
from rdfs.core.errors import NoGradientError
from rdfs.imaging.image_list import compressed
from rdfs.models.detector import Scorer

WHITE_BOX, KEY_HOLDER = "white-box", "has the key"
TRANSFER, POST_PROCESSING = "transfer", "post-processing"

_QUALITIES = (100, 98, 95, 90, 80, 70, 50)


@dataclass(frozen=True)
class Attacker:
    """One way to attack a detector.

    Attributes:
        method: what he does, as the report's sentence goes on after his name.
        files: gives his tries, from uint8 patches, a PSNR and a number of steps.
        scorer: what he follows the gradient of, if anything.
    """

    name: str
    method: str
    files: Callable[[Tensor, float, int], list[Tensor]]
    scorer: Scorer | None = None


def attackers_of(surrogates: Surrogates, label: int, *, differentiable: bool) -> Iterator[Attacker]:
    """Those who apply, against patches of the reference class (0) or of the others (1)."""
    detector, sign = surrogates.detector, 2 * label - 1
    secret, members = detector.info.has_secret, detector.parts()

    def along(name: str, method: str, scorer: Scorer) -> Attacker:
        return Attacker(name, method, partial(_follow, surrogates, scorer, label), scorer)

    if differentiable:
        if secret or surrogates.original or members[0] is not detector:
            method = "attacks the detector without its defence, as far as the budget allows"
            yield along("unprotected", method, surrogates.unprotected())
        if secret:
            count = surrogates.settings.keys
            method = f"knows the method, and attacks {count} copies under keys of his own at once"
            yield along("own keys", method, surrogates.own_keys(sign))
        if surrogates.features.is_complete and len(surrogates.data.validation):
            distance = surrogates.feature_distance(1 - label)
            method = "moves all the features towards those of a patch of the other class"
            yield along("feature matching", method, lambda images: sign * distance(images))
        method = "attacks this very detector, with integer and then with APGD"
        if secret:
            method += ". He is a control, and no part of the worst case"
        scorer = surrogates.scorer_of(detector)
        files = partial(_attack_directly, surrogates, scorer, label)
        yield Attacker(KEY_HOLDER if secret else WHITE_BOX, method, files, scorer)
    yield along(TRANSFER, "attacks other networks", surrogates.other_networks(sign))
    method = "only adds noise, sharpens, blurs or compresses"
    yield Attacker(POST_PROCESSING, method, partial(_post_process, surrogates.seed))


def _follow(
    surrogates: Surrogates, scorer: Scorer, label: int, images: Tensor, psnr: float, steps: int
) -> list[Tensor]:
    """Push the attacker's own score as far as the budget goes, however wrong it is already."""
    sign = 2 * label - 1
    lift = sign * (1 + surrogates.scores(scorer, images).abs().max().item())
    model, seed = ScorerModel(scorer, surrogates.detector, lift), surrogates.seed
    attacks = [create("integer", psnr=psnr, steps=steps, patience=steps, seed=seed)]
    if not all(part.kind.has_true_gradients for part in surrogates.detector.parts()):
        attacks.append(create("pixel", psnr=psnr, rounds=max(1, steps // 4), seed=seed))
    try:
        return [attack(model, images, label).images for attack in attacks]
    except NoGradientError:
        # He gets nowhere. The checks find out why, and say that the figures may be too high.
        return []


def _attack_directly(
    surrogates: Surrogates, scorer: Scorer, label: int, images: Tensor, psnr: float, steps: int
) -> list[Tensor]:
    """He sees the verdict, so he stops where he has won, and tries anew where he has not."""
    detector = surrogates.detector
    is_plain = all(part.kind.has_true_gradients for part in detector.parts())
    if not is_plain or try_out(detector, images, gradients=False).is_random:
        return _follow(surrogates, scorer, label, images, psnr, steps)
    try:
        return [until_fooled(ScorerModel(scorer, detector), images, label, psnr, steps)]
    except NoGradientError:
        return []


def until_fooled(model: nn.Module, images: Tensor, label: int, psnr: float, steps: int) -> Tensor:
    """The best files of `integer`, and of half as many steps of APGD on its survivors."""
    shared: dict[str, Any] = {"psnr": psnr, "stop_early": True}
    first = create("integer", steps=steps, patience=steps, **shared)(model, images, label)
    files, left = first.images, (~first.success & ~first.misclassified).nonzero()[:, 0]
    second = create("apgd", steps=max(1, steps // 2), **shared)(model, images[left], label)
    better = second.margin > first.margin[left]
    files[left[better]] = second.images[better]
    return files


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
    return [levels_tried.byte() for levels_tried in (*files, as_jpeg)]
