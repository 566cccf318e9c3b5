"""Environments, all behind one batched protocol."""
