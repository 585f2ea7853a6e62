"""The user's own networks as detectors."""

from rdfs.models.own.wrapping import OWN, OWN_NAME, as_detector, from_factory, wrap

__all__ = ["OWN", "OWN_NAME", "as_detector", "from_factory", "wrap"]
