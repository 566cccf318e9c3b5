"""From an `env` section to a batched environment."""

import importlib
import inspect
import os
import pkgutil
import re
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import torch

from marl_rllib import imports
from marl_rllib.envs.pettingzoo import PettingZooEnv
from marl_rllib.envs.protocol import BatchedEnv
from marl_rllib.envs.settings import BUILT_IN, EnvSettings
from marl_rllib.errors import InputError, unknown

_ID_FORMS = (
    "An environment is a module with parallel_env (mpe2.simple_spread_v4), module:name, "
    "path/to/file.py:name, or a built-in id (see `marl list`)."
)


def make_env(settings: EnvSettings, copies: int, device: torch.device | str = "cpu") -> BatchedEnv:
    """Builds `copies` copies. Only a batched environment can live on a GPU."""
    factory = find_factory(settings.id)
    if is_batched(factory):
        if settings.wrappers:
            raise InputError(f"env.wrappers: {settings.name} is batched, and takes no wrappers")
        own = {"copies": copies, "device": torch.device(device)}
        env: BatchedEnv = _call(factory, settings.kwargs, "env.kwargs", **own)
    else:
        env = PettingZooEnv(lambda: _make_parallel(factory, settings), copies)
    if settings.win_by != "auto":
        env.won_by_survival = settings.win_by == "survivors"
    return env


def is_batched(factory: Callable[..., Any]) -> bool:
    return isinstance(factory, type) and issubclass(factory, BatchedEnv)


def find_factory(env_id: Any) -> Callable[..., Any]:
    """The function or class that an id names."""
    factory: Callable[..., Any] = env_id if callable(env_id) else _find(env_id)
    if not callable(factory):
        raise InputError(f"env: {env_id} is not a function or a class")
    return factory


def _find(env_id: str) -> Any:
    source, name = imports.split(env_id)
    if env_id.lower() in BUILT_IN:
        source, name = imports.split(f"marl_rllib.envs.batched.{BUILT_IN[env_id.lower()][0]}")
    elif env_id.lower().startswith("batched/") and not source.endswith(".py"):
        raise unknown("environment", env_id, BUILT_IN)
    if source.startswith("pettingzoo.mpe."):
        moved = unknown("environment", env_id, _mpe_ids(), "env")
        raise InputError(f"{moved} PettingZoo's MPE environments are now in mpe2.")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    try:
        module = imports.load_module(source)
    except InputError as error:
        hint = str(error)
        if "Did you mean" not in hint and not source.endswith(".py"):
            nearest = str(unknown("environment", env_id, [*BUILT_IN, "mpe2.simple_spread_v4"]))
            hint = " ".join([f"{hint}.", *re.findall(r"Did you mean .*?\?", nearest), _ID_FORMS])
        raise InputError(f"env: {hint}") from None
    if not name and not hasattr(module, "parallel_env"):
        raise InputError(f"env: {source} has no parallel_env. {_ID_FORMS}")
    return imports.load_attribute(module, name or "parallel_env", source)


def _mpe_ids() -> list[str]:
    modules = pkgutil.iter_modules(importlib.import_module("mpe2").__path__)
    return [f"mpe2.{module.name}" for module in modules if re.search(r"_v\d+$", module.name)]


def _make_parallel(factory: Callable[..., Any], settings: EnvSettings) -> Any:
    try:
        env = _call(factory, settings.kwargs, "env.kwargs")
    except (AssertionError, TypeError, ValueError) as error:
        if isinstance(error, InputError) or not settings.kwargs:
            raise
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise InputError(
            f"env.kwargs: {settings.name} failed with {settings.kwargs}: "
            f"{type(error).__name__}: {error} ({place.filename}, line {place.lineno})"
        ) from error
    if hasattr(env, "agent_iter"):
        raise InputError(
            f"env: {settings.name} is turn-based (AEC). Name a parallel environment instead."
        )
    needed = ("reset", "step", "observation_space", "action_space")
    if missing := [name for name in needed if not callable(getattr(env, name, None))]:
        raise InputError(
            f"env: {settings.name} gave a {type(env).__name__}, which is not a PettingZoo parallel "
            f"environment: it has no method {', '.join(missing)}"
        )
    for wrapper in settings.wrappers:
        for name, kwargs in ({wrapper: None} if isinstance(wrapper, str) else wrapper).items():
            env = _call(_find_wrapper(name), kwargs or {}, f"env.wrappers.{name}", env)
    return env


def _find_wrapper(name: str) -> Any:
    wrappers = vars(importlib.import_module("supersuit"))
    names = [key for key in wrappers if re.search(r"_v\d+$", key)]
    if name.lower() not in names:
        raise unknown("SuperSuit wrapper", name, names, "env.wrappers")
    return wrappers[name.lower()]


def _call(
    function: Callable[..., Any], kwargs: Mapping[str, Any], where: str, *args: Any, **own: Any
) -> Any:
    """Calls users' code, and reports arguments that it does not take as bad input."""
    try:
        return function(*args, **own, **kwargs)
    except TypeError as error:
        wrong = re.search(
            r"(?:unexpected|multiple values for) keyword argument '(\w+)'", str(error)
        )
        if wrong and wrong[1] in kwargs:
            valid = [name for name in _parameters(function, error) if name not in own]
            raise unknown("argument", wrong[1], valid, where) from None
        innermost = error.__traceback__ and error.__traceback__.tb_next is None
        if innermost and "argument" in str(error):
            raise InputError(f"{where}: {error}") from None
        raise


def _parameters(function: Callable[..., Any], error: TypeError) -> list[str]:
    """The keywords of what refused a call: `function`, or a class that it passed **kwargs on to."""
    refuser, trace = str(error).split(".")[0], error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    scope = {**trace.tb_frame.f_globals, **trace.tb_frame.f_locals} if trace else {}
    named = (v for v in scope.values() if isinstance(v, type) and v.__name__ == refuser)
    parameters = inspect.signature(next(named, function)).parameters.values()
    return [each.name for each in parameters if each.kind < each.VAR_KEYWORD]
