"""Writes a study's results as a page, JSON, CSV tables and PDF figures."""

from rdfs.report.writer import write_report

__all__ = ["write_report"]
