"""Calling users' factories and wrappers with the arguments from a file."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from marl_rllib.envs.faults import described, warn_once
from marl_rllib.envs.loading.values import (
    as_typed,
    is_stray_text,
    kinds_of,
    own_copy,
    warn_of_python_text,
)
from marl_rllib.errors import InputError, nearest, unknown
from marl_rllib.redaction import scrubbed, without_secrets


def parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {}


def takes_any_keyword(function: Callable[..., Any]) -> bool:
    return any(each.kind == each.VAR_KEYWORD for each in parameters(function).values())


def keywords(function: Any, makers: Sequence[Any]) -> list[inspect.Parameter]:
    """Those of `function`, and then those that its **kwargs may be meant for.

    A class passes them on to its bases, and a factory to one of `makers`.
    """
    takers = [function]
    if takes_any_keyword(function):
        takers += function.__mro__[1:] if isinstance(function, type) else makers
    named = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return [each for taker in takers for each in parameters(taker).values() if each.kind in named]


def makers_in(module: ModuleType | None) -> list[Any]:
    """PettingZoo's env and raw_env or, if they take **kwargs too, the environments nearby."""
    named = [getattr(module, name, None) for name in ("env", "raw_env")]
    if not all(map(takes_any_keyword, makers := list(filter(callable, named)))):
        return makers
    modules = filter(None, (module, *map(inspect.getmodule, makers)))
    classes = (each for home in modules for each in vars(home).values() if isinstance(each, type))
    return [each for each in classes if hasattr(each, "reset") and hasattr(each, "step")]


def _kinds(function: Any, name: str, makers: Sequence[Any]) -> set[type]:
    own = parameters(function)
    taken = [own[name]] if name in own else keywords(function, makers)
    return set().union(*(kinds_of(each) for each in taken if each.name == name))


def typed_arguments(
    function: Callable[..., Any], kwargs: Mapping[str, Any], makers: Sequence[Any] = ()
) -> dict[str, Any]:
    """A copy of `kwargs`, as `function` receives them."""
    return {
        name: as_typed(own_copy(value), _kinds(function, name, makers))
        for name, value in kwargs.items()
    }


def call(
    function: Callable[..., Any],
    kwargs: Mapping[str, Any],
    where: str,
    *args: Any,
    makers: Sequence[Any] = (),
    **own: Any,
) -> Any:
    """Calls users' code with its own copy of `kwargs`, in the types that it calls for.

    Arguments that it does not take are reported as bad input.
    """
    kinds = {name: _kinds(function, name, makers) for name in kwargs}
    typed = typed_arguments(function, kwargs, makers)
    warn_of_python_text(where, {name: each for name, each in kwargs.items() if not kinds[name]})
    try:
        made = function(*args, **own, **typed)
    except TypeError as error:
        filled = {*own, *list(parameters(function))[: len(args)]}
        valid = [each.name for each in keywords(function, makers) if each.name not in filled]
        strangers = [key for key in kwargs if key not in valid]
        for key in strangers:  # through **kwargs, only a near miss is surely the cause
            if key in filled or not takes_any_keyword(function) or nearest(key, valid, 0.7):
                raise unknown("argument", key, valid, where) from error
        try:
            inspect.signature(function).bind(*args, **own, **kwargs)
        except TypeError as misfit:
            raise InputError(f"{where}: {misfit}") from None
        except ValueError:  # it has no signature
            pass
        if strangers:
            message = f"{where}: {described(error)}"
            if valid:
                message += f". Its known arguments are: {', '.join(dict.fromkeys(valid))}."
            raise InputError(message) from error
        raise
    for name, value in typed.items():
        if is_stray_text(value, kinds[name]):
            wanted = " or ".join(sorted(kind.__name__ for kind in kinds[name]))
            warn_once(f"{where}.{name} is passed as text, though its parameter suggests {wanted}.")
    return made


@contextmanager
def blaming_kwargs(name: str, kwargs: Mapping[str, Any], errors: Any = Exception) -> Iterator[None]:
    """Reports `errors` in building the environment `name` as bad input, if it has arguments."""
    try:
        yield
    except errors as error:
        if isinstance(error, InputError) or not kwargs:
            raise
        given = without_secrets(kwargs)
        cause = scrubbed(described(error))
        raise InputError(f"env.kwargs: {name} failed with {given}: {cause}") from error
