"""Saved policies at play: loading, scoring, filming and exporting. None of this imports Ray."""
