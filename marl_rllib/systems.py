"""The operating systems that training runs on."""

import sys

from marl_rllib.errors import InputError


def require_posix() -> None:
    """Stopping and saving a run depend on POSIX's signals."""
    if sys.platform == "win32":
        raise InputError("marl-rllib does not run on Windows itself: use WSL (`wsl --install`).")
