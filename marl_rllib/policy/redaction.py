"""What a bundle or a report, which get shared, may say of the user's code and its arguments."""

import math
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from marl_rllib.envs.settings import EnvSettings
from marl_rllib.imports import is_reference

WITHHELD = "<withheld>"
_SECRET_NAME = re.compile(r"secret|credential|token|pass(w|ph|code|$)|pwd|auth|key|(\b|_)pin", re.I)
_PLACE = re.compile(r"[/\\@~]")  # as in a path, a URL or a login
_LOGIN = re.compile(r"(?<=://)[^/\s]*(?=@)")
_QUERY = re.compile(r"(://[^?\s]*\?)\S+")


def without_folders(reference: str) -> str:
    """`/home/me/env.py:make` as `env.py:make`."""

    def name(found: re.Match[str]) -> str:
        path = PurePath(found[0])
        return path.parent.name if path.name == "__init__.py" else path.name

    return re.sub(r"(?:(?<=^gym:)|^(?!gym:)).*\.py(?=:|$)", name, reference)


def described_env(env: EnvSettings) -> dict[str, Any]:
    wrappers = [
        # SuperSuit's own arguments are modes and types.
        {without_folders(name): _public(kwargs or {}, text=not is_reference(name))}
        for wrapper in env.wrappers
        for name, kwargs in (wrapper if isinstance(wrapper, dict) else {wrapper: None}).items()
    ]
    return {"id": without_folders(env.name), "kwargs": _public(env.kwargs), "wrappers": wrappers}


def _public(value: Any, text: bool = False) -> Any:
    """Numbers and switches. Any text may be a secret, whatever its name."""
    if isinstance(value, Mapping):
        return {
            str(key): WITHHELD if _SECRET_NAME.search(str(key)) else _public(each, text)
            for key, each in value.items()
            if not _PLACE.search(str(key))
        }
    if isinstance(value, list | tuple):
        return [_public(each, text) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no infinity
    plain = value is None or isinstance(value, int | float) or (text and isinstance(value, str))
    return value if plain else WITHHELD


def encoder_arguments(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Loading needs these, so only those that hold a place or a named secret are withheld."""
    return {key: WITHHELD if _private(key, value) else value for key, value in kwargs.items()}


def _private(name: str, value: Any) -> bool:
    if isinstance(value, Mapping):
        return any(_PLACE.search(str(k)) or _private(f"{name} {k}", v) for k, v in value.items())
    if isinstance(value, list | tuple):
        return any(_private(name, each) for each in value)
    return isinstance(value, str) and bool(_SECRET_NAME.search(name) or _PLACE.search(value))


def without_secrets(name: str, value: Any) -> Any:
    """Keeps all but text under a secret's name, and a URL's login and query."""
    if isinstance(value, Mapping):
        return {key: without_secrets(f"{name} {key}", each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [without_secrets(name, each) for each in value]
    if not isinstance(value, str):
        return value
    if _SECRET_NAME.search(name):
        return WITHHELD
    return _QUERY.sub(rf"\1{WITHHELD}", _LOGIN.sub(WITHHELD, value))
