"""Run folders: making, reading and opening them. None of this imports Ray."""
