"""From an `env` section to a batched environment."""

from contextlib import closing
from functools import partial

import torch

from marl_rllib.envs.arguments import call, parameters
from marl_rllib.envs.batched.base import FixedLengthEnv
from marl_rllib.envs.copies import Copies
from marl_rllib.envs.factory import build_simulator
from marl_rllib.envs.faults import no_exit
from marl_rllib.envs.guard import Guarded
from marl_rllib.envs.lookup import Seat, find_factory, registered
from marl_rllib.envs.marking import marked
from marl_rllib.envs.protocol import BatchedEnv
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.simulators.base import Simulator
from marl_rllib.envs.simulators.process import InProcess
from marl_rllib.envs.suites.base import SuiteEnv
from marl_rllib.errors import InputError


@no_exit
def make_env(
    settings: EnvSettings, copies: int, device: torch.device | str = "cpu", seat: Seat | None = None
) -> BatchedEnv:
    """Builds `copies` copies for the runner in `seat`. Only a batched one can live on a GPU."""
    env: BatchedEnv
    if is_batched(settings):
        env = _batched(settings, copies, torch.device(device))
    else:
        env = Copies(partial(_copy, settings, seat or Seat()), copies, settings)
    try:
        env.spec = marked(env.spec, settings)
    except InputError:
        env.close()
        raise
    env.reductions = settings.metrics
    if settings.win_by != "auto":
        env.won_by_survival = settings.win_by == "survivors"
    return env


def _copy(settings: EnvSettings, seat: Seat, index: int) -> Simulator:
    seat = seat._replace(vector_index=index)
    if not settings.processes:
        return build_simulator(settings, seat)
    named = isinstance(settings.id, str) and not settings.imports
    entry = registered(settings.id) if named else None
    portable = settings.model_copy(update={"id": entry or settings.id})
    return InProcess(partial(build_simulator, portable, seat))


def is_batched(settings: EnvSettings) -> bool:
    factory = find_factory(settings)
    inherits = isinstance(factory, type) and issubclass(factory, BatchedEnv)
    return inherits or {"copies", "device"} <= parameters(factory).keys()


def _batched(settings: EnvSettings, copies: int, device: torch.device) -> BatchedEnv:
    for key in ("wrappers", "processes", "reseed", "max_entities"):
        if getattr(settings, key):
            raise InputError(f"env.{key}: {settings.name} is batched, and takes no {key}")
    env = call(find_factory(settings), settings.kwargs, "env.kwargs", copies=copies, device=device)
    if isinstance(env, FixedLengthEnv) and settings.state != "observations":
        return env
    if isinstance(env, SuiteEnv):
        if settings.state == "env" and env.no_state:
            raise InputError(f"env.state: {settings.name} has no state of its own")
        if settings.state == "observations":
            env.join_observations("env.state asks for it")
        return env
    return Guarded(env, copies, device, settings)


def refuses_a_second(settings: EnvSettings) -> bool:
    """Whether another instance fails to start in this process, while a first is open."""
    try:
        with closing(build_simulator(settings, Seat(vector_index=1))) as second:
            no_exit(second.reset)(seed=0)
    except Exception:
        return True
    return False
