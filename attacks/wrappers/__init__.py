"""Wrappers around the model under attack. Every search gets them for free."""
