"""Curves, scores and tables from runs."""
