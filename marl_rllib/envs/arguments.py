"""Calling users' factories and wrappers with the arguments from a file."""

import inspect
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from marl_rllib.errors import InputError, unknown
from marl_rllib.settings import read_count


def parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}


def as_typed(function: Callable[..., Any], kwargs: Mapping[str, Any], *more: Any) -> dict[str, Any]:
    """`kwargs` with text such as "3", 2k or "false" in the type of the argument's default.

    `more` are functions that `function` may pass its arguments on to.
    """
    defaults = {n: each.default for f in (*more, function) for n, each in parameters(f).items()}
    read = dict(kwargs)
    for name, value in kwargs.items():
        if isinstance(value, str) and type(defaults.get(name)) in (int, float):
            with suppress(ValueError):
                read[name] = float(value)
            with suppress(ValueError):
                read[name] = read_count(value)
        elif isinstance(value, str) and isinstance(defaults.get(name), bool):
            read[name] = {"true": True, "false": False}.get(value.lower(), value)
    return read


def call(
    function: Callable[..., Any], kwargs: Mapping[str, Any], where: str, *args: Any, **own: Any
) -> Any:
    """Calls users' code, and reports arguments that it does not take as bad input."""
    try:
        return function(*args, **own, **as_typed(function, kwargs))
    except TypeError as error:
        wrong = re.search(
            r"(?:unexpected|multiple values for) keyword argument '(\w+)'", str(error)
        )
        if wrong and wrong[1] in kwargs:
            valid = [name for name in _keywords(function, error) if name not in own]
            raise unknown("argument", wrong[1], valid, where) from None
        innermost = error.__traceback__ and error.__traceback__.tb_next is None
        if innermost and "argument" in str(error):
            raise InputError(f"{where}: {error}") from None
        raise


@contextmanager
def blaming_kwargs(name: str, kwargs: Mapping[str, Any], errors: Any = Exception) -> Iterator[None]:
    """Reports `errors` in building the environment `name` as bad input, if it has arguments."""
    try:
        yield
    except errors as error:
        if isinstance(error, InputError) or not kwargs:
            raise
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise InputError(
            f"env.kwargs: {name} failed with {kwargs}: "
            f"{type(error).__name__}: {error} ({place.filename}, line {place.lineno})"
        ) from error


def _keywords(function: Callable[..., Any], error: TypeError) -> list[str]:
    """The keywords of what refused a call: `function`, or a class that it passed **kwargs on to."""
    refuser, trace = str(error).split(".")[0], error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    scope = {**trace.tb_frame.f_globals, **trace.tb_frame.f_locals} if trace else {}
    named = (v for v in scope.values() if isinstance(v, type) and v.__name__ == refuser)
    taken = parameters(next(named, function)).values()
    return [each.name for each in taken if each.kind < each.VAR_KEYWORD]
