"""From an `env` section to a batched environment."""

from contextlib import ExitStack, nullcontext
from functools import partial
from itertools import pairwise
from typing import Any

import torch

from marl_rllib import imports
from marl_rllib.envs.batched.base import FixedLengthEnv
from marl_rllib.envs.batched.guard import Guarded
from marl_rllib.envs.batched.mixed import Mixed
from marl_rllib.envs.faults import no_exit
from marl_rllib.envs.foreign.interpreter import executable
from marl_rllib.envs.loading.arguments import call, parameters
from marl_rllib.envs.loading.factory import build_copies, is_told_its_seat
from marl_rllib.envs.loading.kinds import OfASuite
from marl_rllib.envs.loading.lookup import Seat, find_factory, registered
from marl_rllib.envs.loading.reservations import reserved
from marl_rllib.envs.protocol import BatchedEnv
from marl_rllib.envs.python.env import PythonEnv
from marl_rllib.envs.python.groups import Group, LocalGroup
from marl_rllib.envs.python.process import ProcessGroup
from marl_rllib.envs.python.reliability import Reliability
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.spaces.marking import marked
from marl_rllib.envs.suites.base import SuiteEnv
from marl_rllib.envs.suites.ids import load_adapter
from marl_rllib.envs.suites.importing import ready_for_jax
from marl_rllib.errors import InputError
from marl_rllib.torch_defaults import as_the_user_left_them


@no_exit
def make_env(
    settings: EnvSettings,
    copies: int,
    device: torch.device | str = "cpu",
    seat: Seat | None = None,
    processes: int = 0,
) -> BatchedEnv:
    """Builds `copies` copies for the runner in `seat`. Only a batched one can live on a GPU.

    A Python environment's are divided among so many `processes`, or with 0 stay in this one.
    """
    device = torch.device(device)
    with ready_for_jax(gpu=True) if device.type != "cpu" else nullcontext():
        env = _built(settings, copies, device, seat or Seat(), processes)
    try:
        env.spec = marked(env.spec, settings)
    except InputError:
        env.close()
        raise
    env.reductions = settings.metrics
    if settings.win_by != "auto":
        env.won_by_survival = settings.win_by == "survivors"
    return env


def _built(
    settings: EnvSettings, copies: int, device: torch.device, seat: Seat, processes: int
) -> BatchedEnv:
    suite = ""
    if not is_batched(settings):
        try:
            return _in_python(settings, copies, seat, copies if settings.processes else processes)
        except OfASuite as found:
            suite = found.suite
    _require_no_options(settings)
    if not settings.scenarios:
        return _batched(settings, copies, device, suite)
    scenarios, parts = settings.each_scenario()[:copies], []
    with ExitStack() as closing:
        for index, scenario in enumerate(scenarios):
            share = len(range(index, copies, len(scenarios)))
            parts.append(_batched(scenario, share, device, suite))
            closing.callback(parts[-1].close)
        return Mixed(parts, closing)


def _batched(settings: EnvSettings, copies: int, device: torch.device, suite: str) -> BatchedEnv:
    """With a `suite`, it is a user's own object that the suite's adapter runs."""
    if suite:
        env = load_adapter(f"{suite}.own").make(settings, copies, device)
    else:
        factory = find_factory(settings)
        ours = getattr(factory, "func", factory).__module__.startswith("marl_rllib.envs.")
        with ready_for_jax(), nullcontext() if ours else as_the_user_left_them():
            env = call(factory, settings.kwargs, "env.kwargs", copies=copies, device=device)
    return _completed(env, settings, copies, device)


def _in_python(settings: EnvSettings, copies: int, seat: Seat, processes: int) -> PythonEnv:
    if settings.python:
        executable(settings.python)  # a wrong path is refused before any process starts
    reliability = Reliability(settings)
    with ExitStack() as closing:
        if is_told_its_seat(
            settings.each_scenario()[0]
        ):  # its worker_index is its own until closed
            seat = closing.enter_context(reserved(seat, imports.split(settings.name)[0]))
        if processes:
            groups = _processes(
                settings, copies, seat, min(processes, copies), reliability, closing
            )
        else:
            groups = [LocalGroup(build_copies(settings, seat, range(copies), copies))]
            closing.callback(groups[0].close)
        env = PythonEnv(groups, reliability, closing)
    env.adjust(reseeds=bool(settings.reseed))
    return env


def _processes(
    settings: EnvSettings,
    copies: int,
    seat: Seat,
    count: int,
    reliability: Reliability,
    closing: ExitStack,
) -> list[Group]:
    """They all start at once, and close at once."""
    named = isinstance(settings.id, str) and not (settings.imports or settings.python)
    entry = registered(settings.id) if named else None
    portable = settings.model_copy(update={"id": entry or settings.id})
    groups = []
    for first, stop in pairwise(copies * each // count for each in range(count + 1)):
        make = partial(build_copies, portable, seat, range(first, stop), copies)
        groups.append(ProcessGroup(range(first, stop), make, reliability))
        closing.callback(groups[-1].close)
    for group in groups:
        closing.callback(group.ask_to_close)
    return [*groups]


def is_batched(settings: EnvSettings) -> bool:
    """Whether its factory shows that it is. A user's jaxmarl or VMAS object shows it once built."""
    if settings.python:
        return False
    factory = find_factory(settings)
    inherits = isinstance(factory, type) and issubclass(factory, BatchedEnv)
    return inherits or {"copies", "device"} <= parameters(factory).keys()


def _require_no_options(settings: EnvSettings) -> None:
    keys = ("python", "wrappers", "processes", "reseed", "max_entities", "max_agents", "timeout")
    for key in keys:
        if getattr(settings, key):
            raise InputError(f"env.{key}: {settings.name} is batched, and takes no {key}")


def _completed(env: Any, settings: EnvSettings, copies: int, device: torch.device) -> BatchedEnv:
    if isinstance(env, FixedLengthEnv) and settings.state != "observations":
        return env
    if isinstance(env, SuiteEnv):
        if settings.state == "env" and env.no_state:
            raise InputError(f"env.state: {settings.name} has no state of its own")
        if settings.state == "observations":
            env.join_observations("env.state asks for it")
        return env
    return Guarded(env, copies, device, settings)
