"""Attacks that turn images into 8-bit images that a classifier gets wrong."""

from rdfs.attacks.base import Attack
from rdfs.attacks.feature_descent import FeatureDescent, FeatureResult, margin_for
from rdfs.attacks.problem import Problem
from rdfs.attacks.registry import ATTACKS, create
from rdfs.attacks.result import AttackResult
from rdfs.attacks.wrappers.views import Ensemble

__all__ = [
    "ATTACKS",
    "Attack",
    "AttackResult",
    "Ensemble",
    "FeatureDescent",
    "FeatureResult",
    "Problem",
    "create",
    "margin_for",
]
