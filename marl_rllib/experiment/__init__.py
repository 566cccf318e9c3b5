"""The experiment file: its schema, reading it, and checking it."""
