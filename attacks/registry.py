"""Creates attacks by name."""

from dataclasses import fields
from typing import Any

from rdfs.attacks.base import Attack
from rdfs.attacks.foolbox_adapter import PREFIX, FoolboxAttack
from rdfs.attacks.searches.apgd import APGD
from rdfs.attacks.searches.blackbox import BlackBox
from rdfs.attacks.searches.cw import CarliniWagner
from rdfs.attacks.searches.fgsm import FGSM
from rdfs.attacks.searches.greedy import Pixel
from rdfs.attacks.searches.ifgsm import IFGSM, MIFGSM
from rdfs.attacks.searches.integer import Integer
from rdfs.attacks.searches.jsma import JSMA
from rdfs.attacks.searches.lbfgs import LBFGS
from rdfs.attacks.searches.pgd import PGD
from rdfs.core.errors import look_up, require
from rdfs.core.plugins import import_reference, is_reference
from rdfs.core.settings import build

# The name of `FeatureDescent` in a study.
FEATURES = "features"

ATTACKS: dict[str, type[Attack]] = {
    "fgsm": FGSM,
    "ifgsm": IFGSM,
    "mifgsm": MIFGSM,
    "pgd": PGD,
    "apgd": APGD,
    "cw": CarliniWagner,
    "jsma": JSMA,
    "lbfgs": LBFGS,
    "integer": Integer,
    "pixel": Pixel,
    "blackbox": BlackBox,
}


def create(name: str, /, **settings: Any) -> Attack:
    """Make an attack.

    Args:
        name: one that `rdfs list` shows, `foolbox:ClassName`, or your `package.module:Class`.
        settings: the fields of `Attack`, and those of that attack.

    Returns:
        The attack. Call it as `attack(model, images, labels)`.

    Example:
        >>> detector, attack = rdfs.load("bsnet-median"), create("integer", margin=2)
        >>> patches = rdfs.PatchDataset("photos", task="median").test.of_class(1, 2)
        >>> attack(detector, patches.images, patches.labels).success_rate
        1.0
    """
    require(
        name != FEATURES, f"the attack {name!r} makes no image; use it in a study, or try 'pixel'"
    )
    if name.startswith(PREFIX):
        ours = {field.name for field in fields(FoolboxAttack)}
        options = {key: settings.pop(key) for key in list(settings) if key not in ours}
        settings = {"name": name.removeprefix(PREFIX), "options": options} | settings
        return build(FoolboxAttack, settings, f"attack {name}")
    kind: Any = import_reference(name) if is_reference(name) else look_up("attack", name, ATTACKS)
    require(
        isinstance(kind, type) and issubclass(kind, Attack), f"{name} is not an Attack subclass"
    )
    return build(kind, settings, f"attack {name}")
