"""Writes results as a page, JSON, CSV and LaTeX tables, and PDF figures."""
