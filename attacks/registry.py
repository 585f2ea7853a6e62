"""Creates attacks by name."""

from dataclasses import fields
from typing import Any

from rdfs.attacks.base import Attack
from rdfs.attacks.foolbox_adapter import PREFIX, FoolboxAttack
from rdfs.attacks.searches.blackbox import BlackBox
from rdfs.attacks.searches.cw import CarliniWagner
from rdfs.attacks.searches.fgsm import FGSM
from rdfs.attacks.searches.greedy import Pixel
from rdfs.attacks.searches.ifgsm import IFGSM, MIFGSM
from rdfs.attacks.searches.integer import Integer
from rdfs.attacks.searches.jsma import JSMA
from rdfs.attacks.searches.lbfgs import LBFGS
from rdfs.attacks.searches.pgd import PGD
from rdfs.errors import look_up, require
from rdfs.plugins import import_reference, is_reference
from rdfs.settings import build

# The name of `FeatureDescent` in a study.
FEATURES = "features"

ATTACKS: dict[str, type[Attack]] = {
    "fgsm": FGSM,
    "ifgsm": IFGSM,
    "mifgsm": MIFGSM,
    "pgd": PGD,
    "cw": CarliniWagner,
    "jsma": JSMA,
    "lbfgs": LBFGS,
    "integer": Integer,
    "pixel": Pixel,
    "blackbox": BlackBox,
}


def create(name: str, /, **settings: Any) -> Attack:
    """The attack of that name, `foolbox:ClassName`, or your own as `package.module:Class`.

    >>> create("cw", margin=10).margin
    10.0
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
