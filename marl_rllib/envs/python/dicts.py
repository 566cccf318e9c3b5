"""PettingZoo's dicts to dense arrays, the same way in training and in deployment."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from marl_rllib.envs.python.places import Places
from marl_rllib.envs.spaces.observations import MASK_KEY, find_mask
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError, unknown


class DenseObservations:
    """Holds the latest observation of each of `copies` environments."""

    def __init__(self, spec: EnvSpec, copies: int) -> None:
        self.spec = spec
        self._met: dict[Any, tuple[int, str]] = {}  # by the environment's own id: index and label
        self._shape = (spec.obs_size,)
        alike = all(codec.vector == self._shape for codec in spec.observation_codecs)
        self._in_order: list[Any] | None = [] if alike else None  # the environment's own ids
        self._slots = spec.slots
        self._readers = {it: it.mask_reader(spec.masks) for it in dict.fromkeys(spec.action_codecs)}
        self.met_a_mask = False
        self.obs = np.zeros((copies, spec.size, spec.obs_size), np.float32)
        self.legal = np.tile(self._slots, (copies, 1, 1))
        self.alive = np.zeros((copies, spec.size), bool)
        self.acting = np.zeros((copies, spec.size), bool)
        self.waiting = np.zeros((copies, spec.size), bool)
        self.places = Places(copies, spec.size, self.index)

    def locate(self, copy: int, infos: Mapping[Any, Any], positions: Mapping[Any, Any]) -> None:
        """Takes in the agents' positions and neighbours."""
        for agent, position in positions.items():
            self.places.write_position(copy, agent, position)
        for agent, info in infos.items():
            if str(agent) in self.spec.index:
                self.places.write(copy, agent, info)

    def _meet(self, agent: Any) -> tuple[int, str]:
        if str(agent) not in self.spec.index:
            raise unknown("agent", agent, self.spec.agents)
        self._met[agent] = self.spec.index[str(agent)], f"the observation of agent {agent!r}"
        return self._met[agent]

    def index(self, agent: Any) -> int:
        return (self._met.get(agent) or self._meet(agent))[0]

    def write(
        self,
        copy: int,
        observations: Mapping[Any, Any],
        infos: Mapping[Any, Any],
        keep: Sequence[int] = (),
    ) -> None:
        """Replaces a copy's observations, bar the agents in `keep`. Those given are alive."""
        if not keep and self._write_alike(copy, observations, infos):
            return
        obs, legal, alive, spec = self.obs[copy], self.legal[copy], self.alive[copy], self.spec
        gone = np.delete(np.arange(spec.size), keep) if keep else slice(None)
        obs[gone], legal[gone], alive[gone] = 0, self._slots[gone], False
        for agent, observation in observations.items():
            index, label = self._met.get(agent) or self._meet(agent)
            spec.observation_codecs[index].write(observation, obs[index], label)
            alive[index] = True
            codec, mask = spec.action_codecs[index], find_mask(observation, infos.get(agent))
            if keep:
                legal[index] = self._slots[index]
            if codec.takes_mask and mask is not None:
                self.met_a_mask = True
                try:
                    flags = self._readers[codec].read(mask)
                    legal[index, codec.size - flags.size : codec.size] = flags
                except (ValueError, TypeError) as error:
                    raise InputError(f"the action_mask of agent {agent!r} {error}") from None
        self.acting[copy] = alive

    def is_blank(self, agent: Any, observation: Any) -> bool:
        """Whether None, or something else that is no observation, stands in the place of one."""
        if type(observation) is np.ndarray and observation.dtype != object:
            return not observation.size
        codec = self.spec.observation_codecs[self.index(agent)]
        try:
            codec.write(observation, np.empty(codec.size, np.float32), "")
        except InputError:
            return True
        return False

    def _write_alike(
        self, copy: int, observations: Mapping[Any, Any], infos: Mapping[Any, Any]
    ) -> bool:
        """The usual case in one go: a vector of floats from every agent, in order, and no mask."""
        if self._in_order is None or len(observations) != self.spec.size:
            return False
        if (agents := [*observations]) != self._in_order:
            if tuple(map(str, agents)) != self.spec.agents:
                return False
            self._in_order = agents
        for value in (values := [*observations.values()]):
            if (
                type(value) is not np.ndarray
                or value.shape != self._shape
                or value.dtype.kind != "f"
            ):
                return False
        for info in infos.values():
            if type(info) is not dict or MASK_KEY in info:
                return False
        self.obs[copy], self.legal[copy] = values, self._slots
        self.alive[copy] = self.acting[copy] = True
        return True

    def decode(self, copy: int, index: int, action: Any) -> Any:
        """An agent's entry in the joint action, as a value of its own space."""
        codec = self.spec.action_codecs[index]
        if codec.start is not None and not self.spec.continuous:
            return codec.start + int(action)
        return codec.decode(action, self.legal[copy, index])

    def decode_all(self, copy: int, agents: Iterable[Any], actions: Any) -> dict[Any, Any]:
        chosen = {}
        for agent in agents:
            index = (self._met.get(agent) or self._meet(agent))[0]
            chosen[agent] = self.decode(copy, index, actions[index])
        return chosen
