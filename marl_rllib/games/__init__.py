"""Policies playing an environment, which probes, training and scoring all do."""
