"""Every public name says what it is, and the examples in the docstrings run."""

import doctest
import inspect
import sys

import pytest
import skimage.data
import torch

import rdfs

PUBLIC = {
    name: value
    for package in (rdfs, rdfs.attacks, rdfs.models, rdfs.theory)
    for name in package.__all__
    if inspect.isclass(value := getattr(package, name)) or inspect.isfunction(value)
} | {"attacks.create": rdfs.attacks.create}
FUNCTIONS = [name for name, value in PUBLIC.items() if inspect.isfunction(value)]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_docstring_explains_every_argument(name):
    explained = inspect.getdoc(PUBLIC[name]).partition("Args:")[2]
    assert all(argument in explained for argument in inspect.signature(PUBLIC[name]).parameters)


@pytest.mark.parametrize("name", [name for name in PUBLIC if ">>>" in PUBLIC[name].__doc__])
def test_the_example_gives_what_it_shows(name, photos, monkeypatch):
    monkeypatch.chdir(photos.parent)
    names = vars(sys.modules[PUBLIC[name].__module__]) | {
        "rdfs": rdfs,
        "skimage": skimage,
        "torch": torch,
    }
    example = doctest.DocTestParser().get_doctest(
        inspect.getdoc(PUBLIC[name]), names, name, None, 0
    )
    assert doctest.DocTestRunner().run(example).failed == 0
