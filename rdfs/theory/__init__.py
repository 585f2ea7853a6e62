"""The Gaussian model of random feature selection (Chen and colleagues, 2019)."""

from rdfs.theory.gaussian import GaussianModel, Reduced, random_projection, random_selection
from rdfs.theory.simulation import run_theory

__all__ = ["GaussianModel", "Reduced", "random_projection", "random_selection", "run_theory"]
