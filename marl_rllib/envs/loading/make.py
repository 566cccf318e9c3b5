"""From an `env` section to a batched environment."""

from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any

import torch

from marl_rllib import imports
from marl_rllib.envs.batched.base import FixedLengthEnv
from marl_rllib.envs.batched.guard import Guarded
from marl_rllib.envs.faults import no_exit
from marl_rllib.envs.loading.arguments import call, parameters
from marl_rllib.envs.loading.factory import build_simulator, is_told_its_seat
from marl_rllib.envs.loading.kinds import OfASuite
from marl_rllib.envs.loading.lookup import Seat, find_factory, registered
from marl_rllib.envs.loading.reservations import reserved
from marl_rllib.envs.protocol import BatchedEnv
from marl_rllib.envs.python.copies import Copies
from marl_rllib.envs.python.process import InProcess
from marl_rllib.envs.python.simulator import Simulator
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.spaces.marking import marked
from marl_rllib.envs.suites.base import SuiteEnv
from marl_rllib.envs.suites.ids import load_adapter
from marl_rllib.envs.suites.importing import ready_for_jax
from marl_rllib.errors import InputError
from marl_rllib.torch_defaults import as_the_user_left_them


@no_exit
def make_env(
    settings: EnvSettings, copies: int, device: torch.device | str = "cpu", seat: Seat | None = None
) -> BatchedEnv:
    """Builds `copies` copies for the runner in `seat`. Only a batched one can live on a GPU."""
    device = torch.device(device)
    with ready_for_jax(gpu=True) if device.type != "cpu" else nullcontext():
        env = _built(settings, copies, device, seat or Seat())
    try:
        env.spec = marked(env.spec, settings)
    except InputError:
        env.close()
        raise
    env.reductions = settings.metrics
    if settings.win_by != "auto":
        env.won_by_survival = settings.win_by == "survivors"
    return env


def _built(settings: EnvSettings, copies: int, device: torch.device, seat: Seat) -> BatchedEnv:
    if is_batched(settings):
        _require_no_options(settings)
        factory = find_factory(settings)
        ours = getattr(factory, "func", factory).__module__.startswith("marl_rllib.envs.")
        with ready_for_jax(), nullcontext() if ours else as_the_user_left_them():
            env = call(factory, settings.kwargs, "env.kwargs", copies=copies, device=device)
        return _completed(env, settings, copies, device)
    try:
        return _IndexedCopies(settings, copies, seat)
    except OfASuite as found:
        suite = found.suite
    _require_no_options(settings)
    env = load_adapter(f"{suite}.own").make(settings, copies, device)
    return _completed(env, settings, copies, device)


class _IndexedCopies(Copies):
    """Their worker_index is theirs alone until they are closed."""

    def __init__(self, settings: EnvSettings, copies: int, seat: Seat) -> None:
        self._reservation = ExitStack()
        if is_told_its_seat(settings):
            source = imports.split(settings.name)[0]
            seat = self._reservation.enter_context(reserved(seat, source))
        super().__init__(partial(_copy, settings, seat), copies, settings)

    def close(self) -> None:
        with self._reservation:
            super().close()


def _copy(settings: EnvSettings, seat: Seat, index: int) -> Simulator:
    seat = seat._replace(vector_index=index)
    if not settings.processes:
        return build_simulator(settings, seat)
    named = isinstance(settings.id, str) and not settings.imports
    entry = registered(settings.id) if named else None
    portable = settings.model_copy(update={"id": entry or settings.id})
    return InProcess(partial(build_simulator, portable, seat))


def is_batched(settings: EnvSettings) -> bool:
    """Whether its factory shows that it is. A user's jaxmarl or VMAS object shows it once built."""
    factory = find_factory(settings)
    inherits = isinstance(factory, type) and issubclass(factory, BatchedEnv)
    return inherits or {"copies", "device"} <= parameters(factory).keys()


def _require_no_options(settings: EnvSettings) -> None:
    for key in ("wrappers", "processes", "reseed", "max_entities", "max_agents"):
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
