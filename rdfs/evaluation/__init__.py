"""Puts detectors to work: accuracy, transfer, and verdicts and attacks on photos."""
