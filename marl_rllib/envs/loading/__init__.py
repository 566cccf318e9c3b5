"""From an `env` section to an environment that is ready to step."""
