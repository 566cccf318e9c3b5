"""What an environment does wrong, or may: warnings given once, exits, and failures to close."""

import signal
import sysconfig
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_told: dict[str, None] = {}
_gatherers: list[dict[str, None]] = []


class EnvExit(RuntimeError):
    """The environment called sys.exit()."""


class Crashed(BaseException):
    """The interpreter that `env.python` names has ended. Nothing may take that for an error."""


def how_it_ended(status: int) -> str:
    """Of a process."""
    if status >= 0:
        return f"ended with status {status}"
    return f"ended by {next((it.name for it in signal.Signals if it == -status), 'a signal')}"


def warn_once(text: str, unless: str = "") -> None:
    """Warns once, or hands the warning to gathered_warnings(). `unless` is one that explains it."""
    given = _gatherers[-1] if _gatherers else _told
    if text not in given and unless not in given:
        given[text] = None
        if not _gatherers:
            warnings.warn(text, stacklevel=1)


def already_told(texts: Iterable[str]) -> None:
    """Starts a run, whose plan has given these warnings."""
    _told.clear()
    _told.update(dict.fromkeys(texts))


@contextmanager
def gathered_warnings() -> Iterator[dict[str, None]]:
    _gatherers.append({})
    try:
        yield _gatherers[-1]
    finally:
        _gatherers.pop()


def described(error: BaseException) -> str:
    """An error in users' code on one line, with where it was raised."""
    frames = traceback.extract_tb(error.__traceback__)
    python = ("<frozen", sysconfig.get_path("stdlib"))
    own = [it for it in frames if "-packages" in it.filename or not it.filename.startswith(python)]
    place, text = (own or frames)[-1], " ".join(str(error).split())
    return f"{type(error).__name__}: {text} ({place.filename}, line {place.lineno})"


def no_exit(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Makes sys.exit() within `function` an error, unless a signal's handler called it."""

    @wraps(function)
    def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except SystemExit as stop:
            handlers = {getattr(signal.getsignal(each), "__code__", 0) for each in signal.Signals}
            if any(frame.f_code in handlers for frame, _ in traceback.walk_tb(stop.__traceback__)):
                raise
            raise EnvExit(f"The environment called sys.exit(). {described(stop)}") from stop

    return guarded


def close_safely(env: Any) -> None:
    """A failure to close loses nothing, and must not hide an earlier error."""
    try:
        if callable(getattr(env, "close", None)):
            no_exit(env.close)()
    except Exception as error:
        cause = error.__cause__ if isinstance(error, EnvExit) else None
        warn_once(f"The environment's close() raised {described(cause or error)}.")
