"""Settings are checked by their annotations, also when they are made directly."""

import own_code
import pytest

import rdfs
from rdfs.attacks import FeatureDescent
from rdfs.models.classical.svm import Svm
from rdfs.training import HeadRecipe, Recipe


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (FeatureDescent, "steps", -1),
        (Recipe, "batch_size", 7),
        (HeadRecipe, "hidden", [0]),
        (Svm, "kernel", "gaussian"),
        (rdfs.attacks.ATTACKS["pgd"], "margin", float("nan")),
        (own_code.Speckle, "strongest", "many"),
        (rdfs.InputSpec, "channels", 2),
    ],
)
def test_a_direct_call_is_checked(kind, name, value):
    with pytest.raises(rdfs.UsageError, match=name):
        kind(**{name: value})


def test_values_are_converted_as_those_of_a_file_are():
    assert Svm(cost=3).cost == (3.0,)
    assert HeadRecipe(hidden=[8]).hidden == (8,)
