"""Detectors on hand-made features: a feature family, and a head that scikit-learn fits."""
