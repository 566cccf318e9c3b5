"""Arguments from a file or a flag, in the types that their parameters call for.

pydantic's conversions are no substitute. Of 17 values as people type them, it left 8 as text, such
as None, (5,5) and an enum's name. It also needs annotations whose names can all be imported.
"""

import ast
import copy
import enum
import inspect
import re
import types
import typing
from collections import abc
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from marl_rllib.envs.faults import warn_once
from marl_rllib.settings import read_count

_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_KINDS = (bool, int, float, str, tuple, list, set, dict, np.ndarray, PurePath)
_WORDS: dict[str, type] = {kind.__name__.lower(): kind for kind in _KINDS} | {
    "path": PurePath,
    "sequence": list,
    "none": types.NoneType,
    "optional": types.NoneType,
    "literal": str,
    "any": str,
}


def own_copy(value: Any) -> Any:
    """A deep copy, which shares only what cannot be copied, such as a lock or an open file."""
    with suppress(Exception):
        return copy.deepcopy(value)
    if type(value) is dict:
        return {key: own_copy(each) for key, each in value.items()}
    return type(value)(map(own_copy, value)) if type(value) in (list, tuple) else value


def kinds_of(parameter: inspect.Parameter) -> set[type]:
    """The types of its default and its annotation."""
    kinds = set() if parameter.default is parameter.empty else {type(parameter.default)}
    if parameter.annotation is not parameter.empty:
        kinds |= _named(parameter.annotation)
    return {
        kind
        if issubclass(kind, enum.Enum)
        else next((base for base in _KINDS if issubclass(kind, base)), kind)
        for kind in kinds
    }


def _named(annotation: Any) -> set[type]:
    if isinstance(annotation, str):  # postponed, and its names may not be importable
        outer = re.sub(r"(?<!Optional)(?<!Union)\[[^|]*\]", "", annotation).lower()
        return {_WORDS[word] for word in re.findall(r"\w+", outer) if word in _WORDS}
    origin, inner = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin in (typing.Union, types.UnionType):
        return set().union(*map(_named, inner))
    if origin is typing.Annotated:
        return _named(inner[0])
    if origin is typing.Literal:
        return set(map(type, inner))
    kind = {abc.Sequence: list, Any: str}.get(origin, origin)
    return {kind} if isinstance(kind, type) else set()


def as_typed(value: Any, kinds: set[type]) -> Any:
    """`value` as one of `kinds`, if it plainly stands for one."""
    if not kinds:
        return value
    if type(value) is str:
        if value == "None" and (str not in kinds or types.NoneType in kinds):
            return None
        if str in kinds:
            return value
        value = _from_text(value, kinds - {types.NoneType})
    if type(value) in kinds:
        return value
    if type(value) is float and int in kinds and value.is_integer():
        return int(value)
    if type(value) in (list, tuple):
        for kind, make in ((tuple, tuple), (list, list), (set, set), (np.ndarray, np.array)):
            with suppress(TypeError, ValueError):
                if kind in kinds:
                    return make(value)
    return value


def _from_text(text: str, kinds: set[type]) -> Any:
    if bool in kinds and text.lower() in _FLAGS:
        return _FLAGS[text.lower()]
    if kinds & {int, float}:
        for read in (read_count, float):
            with suppress(ValueError):
                return read(text)
    for kind in kinds:
        if issubclass(kind, enum.Enum):
            for member in kind:
                if text.lower() in (member.name.lower(), str(member.value).lower()):
                    return member
    if PurePath in kinds:
        return Path(text)
    if kinds & {tuple, list, set, dict, np.ndarray} or re.fullmatch(r"\(.*,.*\)", text):
        with suppress(ValueError, SyntaxError, TypeError):
            return ast.literal_eval(text)
    return text


def is_stray_text(value: Any, kinds: set[type]) -> bool:
    """Whether it is text, for a parameter that expects a flag, a number or a collection."""
    expected = kinds - {types.NoneType}
    return type(value) is str and bool(expected) and expected <= set(_KINDS) - {str}


def warn_of_python_text(where: str, kwargs: Mapping[str, Any]) -> None:
    """For arguments that have no default or annotation to go by."""
    for name, value in kwargs.items():
        if type(value) is str and re.fullmatch(r"None|\(.*,.*\)", value):
            warn_once(
                f"{where}.{name} is passed as text. Write null for None, and [5, 5] for a list."
            )
