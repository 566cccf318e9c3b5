"""Simulators that another interpreter runs, as `env.python` asks."""
