"""Writes a study's results as a page, JSON, CSV tables and PDF figures."""

from rdfs.report.writer import save_figure, write_report

__all__ = ["save_figure", "write_report"]
