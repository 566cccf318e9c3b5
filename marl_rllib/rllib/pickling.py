"""What a config may hold, since RLlib pickles it even with no workers."""

from collections.abc import Mapping
from typing import Any

from ray import cloudpickle

from marl_rllib.envs.loading.pinned import Pinned
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.errors import InputError


def _why_unpicklable(value: Any) -> str:
    try:
        cloudpickle.dumps(value)
    except Exception as error:
        return str(error) or type(error).__name__
    return ""


def pinned(value: Any) -> Any:
    if callable(value) and (cause := _why_unpicklable(value)):
        return Pinned(value, getattr(value, "__name__", type(value).__name__), cause)
    return value


def pinned_wrappers(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(pinned_wrappers, value))
    if isinstance(value, dict):
        return {pinned(wrapper): kwargs for wrapper, kwargs in value.items()}
    return pinned(value)


def require_picklable(attributes: Mapping[str, Any]) -> None:
    for name, value in attributes.items():
        if cause := _why_unpicklable(value):
            raise InputError(
                f"{name.lstrip('_')}: RLlib pickles its config, and this fails ({cause}). "
                "Create that object in the function or class that uses it."
            )


def require_unpinned(env: EnvSettings, remote: bool) -> None:
    """If any other process is to make the environment."""
    wrappers = (name for it in env.wrappers for name in (it if isinstance(it, dict) else [it]))
    for each in (env.id, *wrappers):
        if isinstance(each, Pinned) and (remote or env.processes):
            raise InputError(f"env: {each.refusal}")
