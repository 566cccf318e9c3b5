"""The wrappers that a policy was trained behind: how its files list them, and applying them.

Each is listed as `{name: arguments}`. Nothing is imported or called before `wrapped`.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from marl_rllib import imports
from marl_rllib.errors import InputError, unknown
from marl_rllib.redaction import WITHHELD, only_numbers, without_folders

Wrappers = Sequence[Mapping[str, Mapping[str, Any]]]
Own = Mapping[str, str | Callable[..., Any]]  # where a user's wrappers are, by their names
_PASSED = "<python>"  # stands for the file of a wrapper that was passed as an object


def described(wrappers: Iterable[Any]) -> Wrappers:
    """From the `env` section's list. An argument that JSON cannot hold is withheld."""
    return [
        {_name(wrapper): {key: _in_json(value) for key, value in (arguments or {}).items()}}
        for entry in wrappers
        for wrapper, arguments in (entry if isinstance(entry, dict) else {entry: None}).items()
    ]


def _name(wrapper: Any) -> str:
    if isinstance(wrapper, str):
        return wrapper
    function = wrapper.func if isinstance(wrapper, partial) else wrapper
    return f"{_PASSED}:{getattr(function, '__name__', type(function).__name__)}"


def _in_json(value: Any) -> Any:
    try:
        stored = json.loads(json.dumps(value))
    except (TypeError, ValueError):
        return WITHHELD
    return stored if stored == _with_lists(value) else WITHHELD


def _with_lists(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_lists(each) for key, each in value.items()}
    return list(map(_with_lists, value)) if isinstance(value, list | tuple) else value


def _each(wrappers: Wrappers) -> list[tuple[str, Mapping[str, Any]]]:
    return [item for entry in wrappers for item in entry.items()]


def for_sharing(wrappers: Wrappers) -> Wrappers:
    """Without folders, and without any argument that may hold a secret."""
    shared = []
    for name, arguments in _each(wrappers):
        # SuperSuit's own arguments are modes and types.
        shown = only_numbers(arguments, text=not imports.is_reference(name))
        whole = {key: it if it == arguments.get(key) else WITHHELD for key, it in shown.items()}
        shared.append({without_folders(name): whole})
    return shared


def names(wrappers: Wrappers) -> list[str]:
    return [name.rpartition(":")[2] for name, _ in _each(wrappers)]


def wrapped(env: Any, wrappers: Wrappers, own: Own, may_import: Callable[[str], bool]) -> Any:
    """`may_import` says which of the user's wrappers may be sought where they are listed."""
    from marl_rllib.envs.factory import with_wrapper  # else PettingZoo need not be installed

    for name in own.keys() - set(names(wrappers)):
        raise unknown("wrapper", name, names(wrappers), "wrap()")
    found = []
    for short, (name, arguments) in zip(names(wrappers), _each(wrappers), strict=True):
        wrapper = own.get(short, name)
        trusted = not imports.is_reference(name) or (may_import(name) and _PASSED not in name)
        if short not in own and not trusted:
            raise InputError(
                f"The wrapper {short} is your own code, which this policy does not import unasked. "
                f"Say where it is with wrap(env, {{{short!r}: 'path/to/file.py:{short}'}})."
            )
        given = wrapper.keywords if isinstance(wrapper, partial) else {}
        arguments = {key: value for key, value in arguments.items() if key not in given}
        if lacking := [key for key, value in arguments.items() if WITHHELD in str(value)]:
            keywords = ", ".join(f"{key}=..." for key in lacking)
            raise InputError(
                f"The policy's files withhold {', '.join(lacking)} of the wrapper {short}. Pass "
                f"wrap(env, {{{short!r}: functools.partial({short}, {keywords})}})."
            )
        found.append({wrapper: arguments})
    for entry in found:
        env = with_wrapper(env, entry, "this environment")
    return env
