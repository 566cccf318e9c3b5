"""From an `env` section to one copy of a Python environment."""

import importlib
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from typing import Any

from marl_rllib import imports
from marl_rllib.envs.faults import close_safely, no_exit, warn_once
from marl_rllib.envs.foreign.interpreter import Interpreter
from marl_rllib.envs.foreign.lookup import find_factory_in, find_in, find_module_in
from marl_rllib.envs.foreign.simulator import Foreign
from marl_rllib.envs.loading.arguments import blaming_kwargs, call, parameters, takes_any_keyword
from marl_rllib.envs.loading.kinds import OfASuite, require_one_game, suite_of
from marl_rllib.envs.loading.lookup import (
    SEAT,
    EnvConfig,
    Factory,
    Registered,
    Seat,
    find_factory,
    makers_of,
)
from marl_rllib.envs.loading.values import as_typed, own_copy, warn_of_python_text
from marl_rllib.envs.python.copies import Copies
from marl_rllib.envs.python.lists import SMAC, Gymnasium
from marl_rllib.envs.python.pettingzoo import Parallel, Restorable
from marl_rllib.envs.python.rllib import MultiAgent
from marl_rllib.envs.python.rotating import Rotating
from marl_rllib.envs.python.simulator import Simulator
from marl_rllib.envs.python.turns import AEC
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.suites.importing import ready_for_jax
from marl_rllib.errors import InputError, unknown


def build_copies(settings: EnvSettings, seat: Seat, indices: range, count: int) -> Copies:
    """Some of a runner's `count` copies. If there are fewer than scenarios, each has several."""
    scenarios, makers = settings.each_scenario(), list[Callable[[], Simulator]]()
    for index in indices:
        own = scenarios[
            index % len(scenarios) :: count if count < len(scenarios) else len(scenarios)
        ]
        each = [partial(build_simulator, it, seat._replace(vector_index=index)) for it in own]
        makers.append(each[0] if len(each) == 1 else partial(Rotating, each))
    return Copies(makers, settings)


@no_exit
def build_simulator(settings: EnvSettings, seat: Seat | None = None) -> Simulator:
    """Raises OfASuite for an object that a suite's adapter runs instead."""
    SEAT.set(seat or Seat())
    if settings.python:
        with ExitStack() as on_failure:
            interpreter = on_failure.enter_context(closing(Interpreter(settings.python)))
            env = _called(find_factory_in(interpreter, settings), settings, makers=[])
            simulator = Foreign(_wrapped(env, settings, interpreter), interpreter)
            on_failure.pop_all()
        return simulator
    factory = find_factory(settings)
    try:
        env = construct(settings)
    except InputError:
        if not hasattr(factory, "step") and _is_a_scenario(settings):
            raise OfASuite(settings.name, "vmas") from None
        raise
    return _wrapped(env, settings)


def _wrapped(env: Any, settings: EnvSettings, interpreter: Interpreter | None = None) -> Simulator:
    if isinstance(env, Simulator):
        if settings.wrappers:
            raise InputError(f"env.wrappers: {settings.name} takes none")
        return env
    try:
        for wrapper in settings.wrappers:
            env = with_wrapper(env, wrapper, settings.name, interpreter)
        return _simulator(env, settings.name)
    except BaseException:
        close_safely(env)
        raise


def construct(settings: EnvSettings) -> Any:
    """The user's object, with no wrappers."""
    factory = find_factory(settings)
    return _called(factory, settings, makers_of(factory, settings))


def _called(factory: Factory, settings: EnvSettings, makers: list[Any]) -> Any:
    errors = (AssertionError, TypeError, ValueError)
    with blaming_kwargs(settings.name, settings.kwargs, errors), ready_for_jax():
        if _takes_a_config(factory, settings.kwargs):
            warn_of_python_text("env.kwargs", settings.kwargs)
            return factory(EnvConfig(own_copy(settings.kwargs)))
        return call(factory, settings.kwargs, "env.kwargs", makers=makers)


@contextmanager
def opened_factory(settings: EnvSettings) -> Iterator[Factory]:
    """For a look at its parameters, in whichever interpreter it is."""
    if settings.python:
        with closing(Interpreter(settings.python)) as interpreter:
            yield find_factory_in(interpreter, settings)
    else:
        yield find_factory(settings)


def own_arguments(settings: EnvSettings) -> dict[str, Any]:
    """Those of `env.kwargs` that the factory takes."""
    factory, kwargs = find_factory(settings), settings.kwargs
    if takes_any_keyword(factory) or _takes_a_config(factory, kwargs):
        return dict(kwargs)
    return {key: value for key, value in kwargs.items() if key in parameters(factory)}


def _is_a_scenario(settings: EnvSettings) -> bool:
    """Whether it refused arguments only because they are for VMAS, which passes them on itself."""
    taken = own_arguments(settings)
    if len(taken) < len(settings.kwargs):
        with suppress(Exception):
            close_safely(made := construct(settings.model_copy(update={"kwargs": taken})))
            return suite_of(made) == "vmas"
    return False


def is_told_its_seat(settings: EnvSettings) -> bool:
    if settings.python:  # it may be, and only that interpreter could tell
        return True
    factory = find_factory(settings)
    from_tune = isinstance(factory, Registered) and factory.is_tunes
    return from_tune or _takes_a_config(factory, settings.kwargs)


def _takes_a_config(factory: Factory, kwargs: Mapping[str, Any]) -> bool:
    """Whether it wants its arguments as one dict, as in RLlib. With none, it keeps its default."""
    taken = parameters(factory)
    first = next(iter(taken.values()), None)
    if first is None or first.kind > first.POSITIONAL_OR_KEYWORD or kwargs.keys() & taken.keys():
        return False
    named = re.fullmatch(r"_|(env_)?(config|cfg|ctx|context)", first.name) is not None
    for_rllib = first.default is None and hasattr(factory, "get_action_space")
    return named and bool(kwargs or first.default is first.empty or for_rllib)


def with_wrapper(
    env: Any, wrapper: Any, env_name: str, interpreter: Interpreter | None = None
) -> Any:
    """`wrapper` is an entry of `env.wrappers`."""
    for name, kwargs in (wrapper if isinstance(wrapper, dict) else {wrapper: None}).items():
        label = f"env.wrappers.{getattr(name, '__name__', name)}"
        kwargs = kwargs or {}
        if not (callable(name) or imports.is_reference(name)):  # SuperSuit takes no lists
            require_one_game(env, env_name)
            kwargs = {
                key: as_typed(it, {tuple}) if _is_sequence(it) else it for key, it in kwargs.items()
            }
        try:
            function = name if callable(name) else _find_wrapper(name, interpreter)
            env = call(function, kwargs, label, env)
        except AssertionError as error:  # how SuperSuit refuses a space
            raise InputError(f"{label}: it does not fit {env_name}: {error}") from error
    return env


def _is_sequence(value: Any) -> bool:
    return type(value) is list or (type(value) is str and value.startswith("("))


def _find_wrapper(name: str, interpreter: Interpreter | None) -> Any:
    if imports.is_reference(name):
        load = partial(find_in, interpreter) if interpreter else imports.load
        return load(name, "env.wrappers")
    if interpreter:
        supersuit = find_module_in(interpreter, "supersuit", "env.wrappers")
    elif find_spec("supersuit"):
        supersuit = importlib.import_module("supersuit")
    else:
        raise InputError(
            f"env.wrappers: {name} is looked up in SuperSuit, which is not installed. Run "
            "`pip install supersuit`, which needs a C compiler on Python 3.13 and later and on "
            "Arm Linux. A wrapper of your own is named as path/to/file.py:name."
        )
    names = [key for key in dir(supersuit) if re.search(r"_v\d+$", key)]
    if name.lower() not in names:
        raise unknown("SuperSuit wrapper", name, names, "env.wrappers")
    if name.lower().startswith("black_death"):
        warn_once(
            f"env.wrappers: {name} is not needed, since agents may leave. It adds an empty step to "
            "most episodes, and turns a time limit into a termination."
        )
    return getattr(supersuit, name.lower())


def _simulator(env: Any, name: str) -> Simulator:
    """The interface is told by what the object has, so it need not inherit from anything."""
    require_one_game(env, name)
    kinds = {kind.__name__ for kind in type(env).__mro__}
    if missing := [each for each in ("reset", "step") if not callable(getattr(env, each, None))]:
        raise InputError(
            f"env.id: {name} gave a {type(env).__name__}, which is not an environment: "
            f"it has no method {' or '.join(missing)}"
        )
    if type(env).__module__ == "marl_rllib.envs.suites.mamujoco":  # with no wrapper's state to lose
        return Restorable(env)
    if hasattr(env, "agent_iter"):
        return AEC(env)
    if "MultiAgentEnv" in kinds and hasattr(env, "get_action_space"):
        return MultiAgent(env)
    if "ParallelEnv" in kinds or hasattr(env, "possible_agents"):
        return Parallel(env)
    if Gymnasium.fits(env):
        return Gymnasium(env)
    if SMAC.fits(env):
        return SMAC(env)
    if "Env" in kinds:
        raise InputError(
            f"env.id: {name} is a Gymnasium environment for one agent. For several, its "
            "observation and action spaces must both be Tuples, with an entry per agent."
        )
    return Parallel(env)
