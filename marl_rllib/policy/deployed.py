"""A trained policy behind PettingZoo's dicts."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from marl_rllib.envs.dicts import DenseObservations
from marl_rllib.envs.magent import MAgent
from marl_rllib.envs.simulators.base import agents_infos
from marl_rllib.envs.simulators.lists import agent_names, listed
from marl_rllib.envs.spec import EnvSpec
from marl_rllib.errors import InputError
from marl_rllib.policy.joint import JointPolicy
from marl_rllib.policy.team import TeamPolicy


class Policy:
    """Acts for one environment at a time. Get one from `load_policy`."""

    def __init__(self, spec: EnvSpec, policies: Mapping[str, TeamPolicy]) -> None:
        self._spec, self._wants_masks = spec, spec.masked  # cleared by the one warning
        self._joint = JointPolicy(spec, policies, 1, torch.Generator())
        self._joint.generator.seed()
        self.reset()

    def reset(self, seed: int | None = None, *, env: Any = None) -> None:
        """Forgets the episode so far. Call it after each `env.reset()`; `seed` fixes sampling.

        Mean-field policies read `env`, if given, for who is still in play, and in MAgent2 for
        positions.
        """
        self._dense = DenseObservations(self._spec, copies=1)
        self._env, self._magent = env, MAgent.inside(env)
        self._joint.reset()
        if seed is not None:
            self._joint.generator.manual_seed(seed)

    def act(self, observations: Any, infos: Any = None, *, sample: bool = False) -> Any:
        """An action for each agent in `observations`: the best, or one drawn as in training.

        Call it once per step, with all the agents that act. Pass `infos` if masks, positions or
        neighbours are in them. A dict by agent gives a dict, and a list by agent gives a tuple.
        """
        if isinstance(observations, Mapping):
            return self._act(observations, infos, sample)
        names = agent_names(self._spec.size)
        first = observations[0] if isinstance(observations, tuple) and observations else None
        from_reset = isinstance(first, Mapping) and first.keys() & set(names)
        if from_reset or list(self._spec.agents) != names:
            raise InputError(
                "act() takes a dict of observations by agent. "
                "Note that env.reset() returns a pair: observations, infos."
            )
        observations = listed(observations, names, "observations")
        return tuple(self._act(observations, infos, sample).values())

    def _act(self, observations: Mapping[Any, Any], infos: Any, sample: bool) -> dict[Any, Any]:
        infos = agents_infos(infos, observations)
        seen_by = {agent: each for agent, each in observations.items() if each is not None}
        self._dense.write(0, seen_by, infos)
        if self._wants_masks and not (self._dense.met_a_mask or any(infos.values())):
            self._wants_masks = False
            warnings.warn(
                "This policy was trained with action masks, and has been given none, so it may "
                "choose illegal actions. Call act(observations, infos).",
                stacklevel=3,
            )
        self._mark_who_plays()
        if self._joint.needs_places:
            self._dense.locate(0, infos, self._magent.positions() if self._magent else {})
        for index in (~np.isfinite(self._dense.obs[0]).all(1)).nonzero()[0]:
            raise InputError(f"the observation of agent {self._spec.agents[index]!r} is not finite")
        seen = self._joint.by_team(self._dense.read(np.zeros((1, 0), np.float32)))
        actions = self._joint.for_env(self._joint.act(seen, sample))[0].numpy()
        indices = {agent: self._dense.index(agent) for agent in observations}
        return {agent: self._dense.decode(0, at, actions[at]) for agent, at in indices.items()}

    def _mark_who_plays(self) -> None:
        """An environment also returns the last observations of agents that have just left."""
        dense, present = self._dense, np.ones(self._spec.size, bool)
        if hasattr(self._env, "agents"):
            present[:] = False
            present[list(map(dense.index, self._env.agents))] = True
        dense.acting &= present
        dense.waiting[:] = present & ~dense.acting
