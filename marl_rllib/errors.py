"""The errors that users meet, and the suggestions in them."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A file, flag, setting or environment cannot be used. The command exits with 2."""


class NonFiniteError(RuntimeError):
    """A NaN or an infinity appeared in training. The message names its source."""


def unknown(kind: str, name: object, valid: Iterable[object], where: str = "") -> InputError:
    """The error for a name that is not among `valid`, with the nearest one that is."""
    by_lower = {str(option).lower(): str(option) for option in valid}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower, n=1, cutoff=0.5)
    message = f"{where}: " if where else ""
    message += f"unknown {kind} {name!r}."
    if nearest:
        message += f" Did you mean {by_lower[nearest[0]]!r}?"
    if by_lower and (not nearest or len(by_lower) <= 16):
        options = list(by_lower.values())
        message += f" Choose from: {', '.join(options[:60])}{', ...' * (len(options) > 60)}."
    return InputError(message)
