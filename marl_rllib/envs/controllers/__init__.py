"""The user's own controllers. They run beside an environment, which passes on their advice."""
