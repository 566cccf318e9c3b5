"""What copies of a Python environment report, in a form that is cheap to pass between processes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from marl_rllib.envs.controllers.names import Controllers
from marl_rllib.envs.spaces.spec import EnvSpec

_BLANK_PLACES = {"position": np.nan, "neighbors": -1}
_NO_OUTCOME = {"info": np.nan} | dict.fromkeys(
    ("reward", "agent_info", "terminated", "truncated", "lost"), 0
)


@dataclass(frozen=True)
class Options:
    """What the trainer wants of the copies."""

    agents: tuple[str, ...] = ()  # their order, which one process's may not share with another's
    state: bool = True
    places: bool = False
    precise: bool = False  # observations and states in 64 bits
    metrics: tuple[str, ...] = ()  # numbers in the infos
    summed_infos: tuple[str, ...] = ()  # and those that are wanted for each agent
    strict_state: bool = False  # a state() that raises is an error, and not a finding
    state_repeats: bool = False  # state() gives the joined observations, so it need not be called
    by_turns: bool = False  # take the turns of an environment that PettingZoo made parallel
    inspecting: bool = False  # look for what only a probe has the time for
    controllers: Controllers = ()


def record_type(spec: EnvSpec, state_size: int, options: Options) -> np.dtype[Any]:
    """One copy's observation, and the outcome of the step that led to it. Shapes are a Step's."""
    agents, real = spec.size, np.float64 if options.precise else np.float32
    action = spec.action_size if spec.continuous else 1
    fields: list[tuple[str, Any, tuple[int, ...]]] = [
        ("obs", real, (agents, spec.obs_size)),
        ("state", real, (state_size,)),
        ("reward", np.float32, (agents,)),
        ("advice", np.float32, (agents if options.controllers else 0, action)),
        ("info", np.float32, (len(options.metrics),)),
        ("agent_info", np.float32, (len(options.summed_infos), agents)),
        ("occupants", np.int32, (agents if spec.pools else 0,)),
        ("legal", bool, (agents, spec.action_size)),
        *((name, bool, (agents,)) for name in ("alive", "acting", "waiting", "survivors")),
        *((name, bool, ()) for name in ("terminated", "truncated", "lost")),
    ]
    return np.dtype(fields, align=True)


@dataclass(slots=True)
class Frames:
    """A record for each of some copies."""

    table: NDArray[Any]
    places: dict[str, NDArray[Any]] = field(default_factory=dict)  # whose sizes are not fixed

    @property
    def ended(self) -> NDArray[np.bool_]:
        ended: NDArray[np.bool_] = self.table["terminated"] | self.table["truncated"]
        return ended

    def take(self, rows: NDArray[Any]) -> "Frames":
        table = _as_bytes(self.table)[rows].view(self.table.dtype)[:, 0]
        return Frames(table, {name: each[rows] for name, each in self.places.items()})

    def forget_outcomes(self, rows: NDArray[Any] | slice = slice(None)) -> None:
        """Leaves the observations of copies that have not stepped since."""
        for name, blank in _NO_OUTCOME.items():
            self.table[name][rows] = blank

    @staticmethod
    def join(parts: Sequence["Frames"]) -> "Frames":
        """A copy of them all. NumPy joins bytes ten times as fast as records."""
        joined = bytearray().join([part.table.tobytes() for part in parts])
        names = dict.fromkeys(name for part in parts for name in part.places)
        places = {name: _joined_places(name, parts) for name in names}
        return Frames(np.frombuffer(joined, parts[0].table.dtype), places)


class Records:
    """The table that some copies write into, step after step.

    A process that wakes for one step finds the processor's caches cold, and pays for each kind of
    NumPy call that it makes. So the fields are looked up once, and the table is copied as bytes.
    """

    def __init__(self, copies: int, kind: np.dtype[Any]) -> None:
        self._bytes, self._kind = bytearray(copies * kind.itemsize), kind
        table = np.frombuffer(self._bytes, kind)
        self.fields: dict[str, NDArray[Any]] = {name: table[name] for name in kind.names or ()}

    def hold(self, name: str, values: NDArray[Any]) -> NDArray[Any]:
        """The field, which starts with these values."""
        self.fields[name][...] = values
        return self.fields[name]

    def forget_outcomes(self) -> None:
        for name, blank in _NO_OUTCOME.items():
            self.fields[name][...] = blank

    def copy(self) -> NDArray[Any]:
        return np.frombuffer(self._bytes.copy(), self._kind)


def as_sent(actions: NDArray[Any]) -> Any:
    """Choices as lists, which are faster to index and to pickle."""
    return actions if actions.ndim > 2 else actions.tolist()


def _as_bytes(table: NDArray[Any]) -> NDArray[np.uint8]:
    return np.frombuffer(table, np.uint8).reshape(len(table), table.itemsize)


def _joined_places(name: str, parts: Sequence[Frames]) -> NDArray[Any]:
    widest = max((it.places[name] for it in parts if name in it.places), key=lambda a: a.shape[2])
    shape = (sum(len(part.table) for part in parts), *widest.shape[1:])
    joined, first = np.full(shape, _BLANK_PLACES[name], widest.dtype), 0
    for part in parts:
        if (own := part.places.get(name)) is not None:
            joined[first : first + len(own), :, : own.shape[2]] = own
        first += len(part.table)
    return joined
