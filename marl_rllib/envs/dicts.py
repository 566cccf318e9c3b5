"""PettingZoo's dicts to dense arrays, the same way in training and in deployment."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from marl_rllib.envs.magent import MAgent
from marl_rllib.envs.places import Places
from marl_rllib.envs.protocol import Observation
from marl_rllib.envs.spaces import find_mask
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

    def locate(self, copy: int, infos: Mapping[Any, Any], magent: MAgent | None) -> None:
        """Takes in the agents' positions and neighbours."""
        for agent, position in magent.positions().items() if magent else ():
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
            try:
                flat = self._spec.observation_codecs[index].flatten(observation)
                self.obs[copy, index, : flat.size] = flat
            except (ValueError, TypeError, KeyError, IndexError) as error:
                raise InputError(
                    f"the observation of agent {agent!r} does not fit its space: {error}"
                ) from None
            self.alive[copy, index] = True
            mask = find_mask(observation, infos.get(agent))
            if mask is not None and not self._spec.continuous:
                self._write_mask(copy, index, np.asarray(mask, bool).reshape(-1))
        self.acting[copy] = self.alive[copy]

    def _write_mask(self, copy: int, index: int, mask: Any) -> None:
        size = self._spec.action_codecs[index].size
        if mask.size != size:
            raise InputError(
                f"the action mask of agent {self._spec.agents[index]!r} has {mask.size} entries, "
                f"and the agent has {size} actions"
            )
        self.legal[copy, index, :size] = mask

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
