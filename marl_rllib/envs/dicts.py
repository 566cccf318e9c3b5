"""PettingZoo's dicts to dense arrays, the same way in training and in deployment."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from marl_rllib.envs.observations import find_mask
from marl_rllib.envs.places import Places
from marl_rllib.envs.protocol import Observation
from marl_rllib.envs.spec import EnvSpec
from marl_rllib.errors import InputError, unknown


class DenseObservations:
    """Holds the latest observation of each of `copies` environments."""

    def __init__(self, spec: EnvSpec, copies: int) -> None:
        self._spec = spec
        self._slots = spec.action_slots().numpy()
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
            if str(agent) in self._spec.index:
                self.places.write(copy, agent, info)

    def index(self, agent: Any) -> int:
        try:
            return self._spec.index[str(agent)]
        except KeyError:
            raise unknown("agent", agent, self._spec.agents) from None

    def write(
        self,
        copy: int,
        observations: Mapping[Any, Any],
        infos: Mapping[Any, Any],
        keep: Sequence[int] = (),
    ) -> None:
        """Replaces a copy's observations, bar the agents in `keep`. Those given are alive."""
        gone = np.delete(np.arange(self._spec.size), keep) if keep else slice(None)
        self.obs[copy, gone] = 0
        self.legal[copy, gone] = self._slots[gone]
        self.alive[copy, gone] = False
        for agent, observation in observations.items():
            index = self.index(agent)
            what = f"the observation of agent {agent!r}"
            self._spec.observation_codecs[index].write(observation, self.obs[copy, index], what)
            self.alive[copy, index] = True
            codec, mask = self._spec.action_codecs[index], find_mask(observation, infos.get(agent))
            if codec.takes_mask:
                try:
                    self.legal[copy, index, : codec.size] = mask is None or codec.legal(mask)
                except (ValueError, TypeError) as error:
                    raise InputError(f"the action_mask of agent {agent!r} {error}") from None
        self.acting[copy] = self.alive[copy]

    def decode(self, copy: int, index: int, action: Any) -> Any:
        """An agent's entry in the joint action, as a value of its own space."""
        return self._spec.action_codecs[index].decode(action, self.legal[copy, index])

    def read(self, state: Any) -> Observation:
        """A copy of everything, since these arrays are written again."""
        return Observation(
            obs=torch.from_numpy(self.obs.copy()),
            state=torch.from_numpy(state.copy()),
            legal=torch.from_numpy(self.legal.copy()),
            alive=torch.from_numpy(self.alive.copy()),
            acting=torch.from_numpy(self.acting.copy()),
            waiting=torch.from_numpy(self.waiting.copy()) if self._spec.turn_based else None,
            **self.places.read(),
        )
