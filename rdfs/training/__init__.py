"""Fits networks, and heads on their frozen features."""

from rdfs.training.recipes import HeadRecipe, Recipe
from rdfs.training.trainer import train

__all__ = ["HeadRecipe", "Recipe", "train"]
