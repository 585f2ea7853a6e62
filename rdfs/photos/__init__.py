"""Whole photos: verdicts, heat maps and attacks, built on a patch detector."""
