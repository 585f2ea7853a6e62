"""Detectors: their interfaces, their kinds, the networks and the classical feature families."""

import lazy_loader

# The names are listed in __init__.pyi. Importing scikit-learn for all would take a second.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
