"""The audit: what a detector withstands from attackers who know its defence."""

from rdfs.auditing.run import audit

__all__ = ["audit"]
