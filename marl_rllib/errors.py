"""The errors that users meet, and the suggestions in them."""

import difflib
from collections.abc import Iterable, Sequence


class InputError(ValueError):
    """A file, flag, setting or environment cannot be used. The command exits with 2."""

    suggestion: str | None = None  # the valid name that its message offers


class ClusterLost(RuntimeError):
    """The job server stopped answering, or could not do what it was asked."""


class DiskFull(RuntimeError):
    """Training has stopped for want of room. The message is the system's, with the file."""


class NonFiniteError(RuntimeError):
    """A NaN or an infinity appeared in training. The message names its source."""


def first_few(names: Sequence[str], most: int) -> str:
    listed = ", ".join(names[:most])
    return f"{listed} and {len(names) - most:,} more" if len(names) > most else listed


def nearest(name: object, valid: Iterable[object], likeness: float = 0.5) -> str | None:
    by_lower = {str(option).lower(): str(option) for option in valid}
    close = difflib.get_close_matches(str(name).lower(), by_lower, n=1, cutoff=likeness)
    return by_lower[close[0]] if close else None


def unknown(kind: str, name: object, valid: Iterable[object], where: str = "") -> InputError:
    """The error for a name that is not among `valid`, with the nearest one that is."""
    options = list(dict.fromkeys(map(str, valid)))
    message = f"{where}: " if where else ""
    message += f"unknown {kind} {name!r}."
    if close := nearest(name, options):
        message += f" Did you mean {close!r}?"
    if options and (not close or len(options) <= 16):
        message += f" Choose from: {', '.join(options[:60])}{', ...' if len(options) > 60 else ''}."
    error = InputError(message)
    error.suggestion = close
    return error
