"""sumo/NETWORK: the traffic lights of a road network from RESCO, as sumo-rl simulates them."""

import importlib
from pathlib import Path
from typing import Any

import libsumo
import numpy as np
from pettingzoo.utils import AgentSelector, BaseParallelWrapper, aec_to_parallel

from marl_rllib.errors import InputError

# The second of the day at which each network's hour of traffic begins.
_BEGINNINGS = {
    **dict.fromkeys(("arterial4x4", "grid4x4"), 0),
    **dict.fromkeys(("cologne1", "cologne3", "cologne8"), 7 * 3600),
    **dict.fromkeys(("ingolstadt1", "ingolstadt7", "ingolstadt21"), 16 * 3600),
}

_sumo_rl: Any = importlib.import_module("sumo_rl.environment.env")  # libsumo has set SUMO_HOME
_sumo_rl.traci, _sumo_rl.LIBSUMO = libsumo, True  # which needs no socket and no other program
_sumo_rl.agent_selector = AgentSelector  # today, PettingZoo has a module of that name


class _NewTraffic(BaseParallelWrapper[Any, Any, Any]):
    """sumo-rl keeps its last seed, and would replay one episode for ever."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._seeds = np.random.default_rng()

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self._seeds = self._seeds if seed is None else np.random.default_rng(seed)
        return super().reset(int(self._seeds.integers(2**31)), options)


def names() -> list[str]:
    return list(_BEGINNINGS)


def make(name: str, /, num_seconds: int = 3600, **kwargs: Any) -> Any:
    if "sumo_seed" in kwargs:
        raise InputError("env.kwargs.sumo_seed: each episode's seed follows from the run's `seed`")
    if libsumo.simulation.isLoaded():
        raise InputError("env.processes: SUMO holds one simulation in a process, so set it to true")
    folder = Path(_sumo_rl.__file__).parents[1] / "nets" / "RESCO" / name
    usual = {
        "net_file": str(folder / f"{name}.net.xml"),
        "route_file": str(min(folder.glob("*.rou.xml"), key=lambda it: (len(it.name), it.name))),
        "begin_time": _BEGINNINGS[name],
        "sumo_warnings": False,
    }
    turns = _sumo_rl.env(num_seconds=num_seconds, **usual | kwargs)
    turns.unwrapped.render_mode = None  # which PettingZoo's conversion asks for
    return _NewTraffic(aec_to_parallel(turns))
