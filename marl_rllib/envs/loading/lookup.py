"""From an environment's id to the function or class that builds it."""

import importlib
import inspect
import os
import re
import sys
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

from marl_rllib import imports
from marl_rllib.envs.faults import no_exit
from marl_rllib.envs.loading import catalog
from marl_rllib.envs.loading.arguments import makers_in, takes_any_keyword
from marl_rllib.envs.loading.pinned import Pinned
from marl_rllib.envs.settings import BUILT_IN, NO_ENV, EnvSettings
from marl_rllib.envs.suites.ids import find_in_suite
from marl_rllib.envs.suites.importing import ready_for_jax
from marl_rllib.errors import InputError, nearest, unknown

Factory = Callable[..., Any]
_ID_FORMS = (
    "An environment is a module with parallel_env or env (mpe2.simple_spread_v4), module:name, "
    "path/to/file.py:name, gym:package:ID, a registry's id, or a built-in or a suite's id "
    "(see `marl list`)."
)


class Registered:
    """A registry's entry, which unlike the registry can travel to another process."""

    def __init__(self, name: str, make: Factory, entry_point: Any = None) -> None:
        self.__name__, self.make, self._entry_point = name, make, entry_point

    def __call__(self, **kwargs: Any) -> Any:
        return self.make(**kwargs)

    @property
    def is_tunes(self) -> bool:
        """Whether it came from Ray Tune's registry, and so takes an EnvConfig."""
        return isinstance(self.make, partial) and self.make.func is _with_config


class Seat(NamedTuple):
    """Which copy of which runner an environment is, in RLlib's terms."""

    worker_index: int = 0
    num_workers: int = 0
    vector_index: int = 0


SEAT: ContextVar[Seat] = ContextVar("seat")  # of the copy that is being built


class EnvConfig(dict[str, Any]):
    """The one argument that environments written for RLlib take."""

    worker_index = vector_index = num_workers = 0
    remote = recreated_worker = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        vars(self).update(SEAT.get(Seat())._asdict())


@no_exit
def find_factory(settings: EnvSettings) -> Factory:
    if settings.id == NO_ENV:
        raise InputError("The run learnt from data alone. Name an environment with --env.")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    try:
        with warnings.catch_warnings(), ready_for_jax():
            warnings.filterwarnings("ignore", "The old environment creation API")
            for source in settings.imports:
                _load(source)
            factory: Factory = settings.id if callable(settings.id) else _find(settings.id)
        if isinstance(factory, Pinned):
            factory = factory.function
    except InputError as error:
        raise InputError(f"env.id: {error}") from None
    if not callable(factory):
        raise InputError(f"env.id: {settings.id} is not a function or a class")
    return factory


def makers_of(factory: Factory, settings: EnvSettings) -> list[Any]:
    """What `factory` may pass its **kwargs on to."""
    inner = factory._entry_point if isinstance(factory, Registered) else factory
    source = imports.split(settings.name)[0]
    if isinstance(inner, str):
        source, _, name = inner.partition(":")
        inner = getattr(_load(source), name, None)
    elif source.lower().startswith("mpe/"):  # whose entries name no module
        source = catalog.current_id(source) or ""
    if inner is None or not takes_any_keyword(inner):
        return [inner]
    home = inspect.getmodule(inner)
    if "<locals>" in getattr(inner, "__qualname__", ""):  # as parallel_wrapper_fn() makes it
        home = _load(source) if source.endswith(".py") else sys.modules.get(source)
    return [inner, *makers_in(home or sys.modules.get(source.lower()))]


def registered(env_id: str) -> Registered | None:
    """The entry for `env_id` in a registry that this process has loaded."""
    tune = sys.modules.get("ray.tune.registry")
    if tune and env_id.isascii() and tune._global_registry.contains(tune.ENV_CREATOR, env_id):
        creator = tune._global_registry.get(tune.ENV_CREATOR, env_id)
        return Registered(env_id, partial(_with_config, creator))
    if env_id.lower().startswith("gym:") and (gym := sys.modules.get("gymnasium")):
        by_lower = {name.lower(): spec for name, spec in gym.registry.items()}
        if spec := by_lower.get(env_id.rpartition(":")[2].lower()):
            return Registered(
                env_id, partial(gym.make, spec, disable_env_checker=True), spec.entry_point
            )
    for kind in ("parallel", "aec"):
        registry = getattr(sys.modules.get("pettingzoo"), f"{kind}_registry", {})
        for name, spec in registry.items():
            if name.lower().replace("-v", "_v") == env_id.lower().replace("-v", "_v"):
                return Registered(env_id, spec.make, spec.entry_point)
    return None


def _with_config(creator: Factory, /, **kwargs: Any) -> Any:
    return creator(EnvConfig(kwargs))


def _find(env_id: str) -> Any:
    lower = env_id.lower()
    if lower.startswith("gym:"):
        return _find_in_gymnasium(env_id)
    source, name = imports.split(env_id)
    if source.endswith(".py"):
        return _find_in_module(source, name)
    family, hyphen, member = lower.partition("-")
    for example, (module, _) in BUILT_IN.items():
        if hyphen and example.startswith(f"{family}-"):
            return importlib.import_module(f"marl_rllib.envs.batched.{module}").named(member)
    if lower in BUILT_IN:
        return _find_in_module(*imports.split(f"marl_rllib.envs.batched.{BUILT_IN[lower][0]}"))
    if "/" in env_id and lower.partition("/")[0] in catalog.SUITES:
        return find_in_suite(env_id)
    if lower.startswith("batched/"):
        raise unknown("environment", env_id, BUILT_IN)
    if re.fullmatch(r"[\w.]+:[\w/-]+-v\d+", env_id):
        raise InputError(f"Gymnasium's ids begin with gym:. Did you mean 'gym:{env_id}'?")
    importlib.import_module("mpe2" if lower.startswith("mpe/") else "pettingzoo")
    if entry := registered(env_id):
        if "/" in env_id and catalog.installing(suite := f"pettingzoo.{lower.split('/')[0]}"):
            _load(f"{suite}.{lower.split('/')[1].replace('-v', '_v')}")  # to name a missing extra
        return entry
    known = catalog.module_ids()
    try:
        return _find_in_module(source.lower() if source.lower() in known else source, name)
    except InputError as error:
        if name or source.lower() in known:
            raise
        if current := catalog.current_id(env_id):
            raise InputError(f"{env_id} is not a current id. Did you mean {current!r}?") from None
        if lower.startswith("pettingzoo.magent"):
            raise InputError(f"MAgent is now MAgent2.{catalog.installing('magent2')}") from None
        if error.suggestion or (
            isinstance(error, imports.NotInstalled) and catalog.installing(source)
        ):
            raise
        close = nearest(env_id, [*BUILT_IN, *known])
        if "/" in env_id and (meant := nearest(lower.partition("/")[0], catalog.SUITES, 0.7)):
            close = f"{meant}/{env_id.partition('/')[2]}"
        hint = f" Did you mean {close!r}?" if close else ""
        raise InputError(f"{str(error).rstrip('.')}.{hint} {_ID_FORMS}") from None


def _find_in_module(source: str, name: str) -> Any:
    module = _load(source)
    name = name or next((each for each in ("parallel_env", "env") if hasattr(module, each)), "")
    if not name:
        advice = ""  # for a module, _find() lists the forms of an id
        if source.endswith(".py"):
            classes = imports.own_names(module)
            advice = (
                f" Name what builds it, as in {source}:{classes[-1]}"
                if classes
                else f" {_ID_FORMS}"
            )
        raise InputError(f"{source} has no parallel_env or env.{advice}")
    return imports.load_attribute(module, name, source)


def _find_in_gymnasium(env_id: str) -> Registered:
    source, _, name = env_id[len("gym:") :].rpartition(":")
    gym = importlib.import_module("gymnasium")
    if source:
        _load(source)
    if entry := registered(env_id):
        return entry
    stem = name.lower().rpartition("-v")[0] or name.lower()
    versions = [each for each in gym.registry if each.lower().rpartition("-v")[0] == stem]
    close = versions[-1] if versions else nearest(name, gym.registry)
    hint = f" Did you mean {env_id.removesuffix(name) + close!r}?" if close else ""
    if not source:
        hint += " Name the package that registers it, as in gym:package:ID."
    raise InputError(f"Gymnasium knows no {name!r}.{hint}")


def _load(source: str) -> ModuleType:
    try:
        return imports.load_module(source)
    except imports.NotInstalled as error:
        raise imports.NotInstalled(f"{error}.{catalog.installing(source)}") from None
