"""Every public name says what it is, and the examples in the docstrings run."""

import doctest
import inspect
import re
import sys

import api_reference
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


def test_the_api_reference_is_up_to_date():
    assert api_reference.PAGE.read_text("utf-8") == api_reference.page()


def test_every_link_of_the_manual_leads_somewhere():
    root = api_reference.PAGE.parents[1]
    for page in [*root.glob("*.md"), *root.glob("docs/*.md"), root / "checkpoints/README.md"]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
                slugs = [
                    re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings
                ]
                assert anchor in slugs, (page.name, file, anchor)
