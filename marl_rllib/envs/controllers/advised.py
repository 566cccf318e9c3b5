"""An environment whose observations come with what other players would do in them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from marl_rllib.envs.controllers.instance import instance_of
from marl_rllib.envs.controllers.names import Controllers
from marl_rllib.envs.protocol import BatchedEnv, Observation, Step
from marl_rllib.envs.spaces.gymnasium_spaces import Space
from marl_rllib.envs.spaces.numbers import numbers_of_observations, value_of
from marl_rllib.envs.spaces.observations import MASK_KEY
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.trees import where


class Adviser(ABC):
    """Masks are [E], and actions are as the environment takes them."""

    needs_places = False

    def __init__(self, agents: Iterable[str]) -> None:
        self.agents = set(agents)

    @abstractmethod
    def forget(self, starting: Tensor) -> None: ...

    @abstractmethod
    def advise(self, observation: Observation, due: Tensor) -> Tensor:
        """Only its own agents' actions, in the copies that are `due`, mean anything."""

    def note(self, action: Tensor, moved: Tensor) -> None:  # noqa: B027 - most need not know
        """What the agents did, whatever the advice."""


class Advised(BatchedEnv):
    """At an episode's end, the last advice stays."""

    def __init__(self, env: BatchedEnv, adviser: Adviser) -> None:
        self._env, self._adviser = env, adviser
        self._advice: Tensor | None = None
        self.spec, self.copies, self.device = env.spec, env.copies, env.device
        self.with_state, self.reductions = env.with_state, env.reductions
        self.can_pause, self.summed_infos = env.can_pause, env.summed_infos
        self._everywhere = torch.ones(env.copies, dtype=torch.bool, device=env.device)
        own = torch.tensor([agent in adviser.agents for agent in env.spec.agents])
        self._own = own.view(-1, *[1] * env.spec.continuous).to(env.device)

    def seed(self, seed: int) -> None:
        self._env.seed(seed)

    def observe_precisely(self, precise: bool) -> None:
        self._env.observe_precisely(precise)

    def reset(self, mask: Tensor | None = None) -> Observation:
        self._env.with_places = self.with_places or self._adviser.needs_places
        observation, starting = self._env.reset(mask), self._everywhere if mask is None else mask
        self._adviser.forget(starting)
        return self._with_advice(observation, starting)

    def step(self, action: Tensor) -> Step:
        return self._after(self._env.step(action), action, self._everywhere)

    def step_only(self, action: Tensor, mask: Tensor) -> Step:
        return self._after(self._env.step_only(action, mask), action, mask)

    def _after(self, step: Step, action: Tensor, moved: Tensor) -> Step:
        self._adviser.note(action, moved)
        due = moved & ~(step.terminated | step.truncated)
        return replace(step, observation=self._with_advice(step.observation, due))

    def _with_advice(self, observation: Observation, due: Tensor) -> Observation:
        advice = self._adviser.advise(observation, due)
        if self._advice is not None:
            advice = where(due, advice, self._advice)
        self._advice = advice
        if observation.advice is not None:  # for other agents
            advice = torch.where(self._own, advice, observation.advice)
        return replace(observation, advice=advice)


@dataclass(frozen=True)
class Spaces:
    """What a controller's reset() gets of a batched environment, whose copies are no objects."""

    spec: EnvSpec

    @property
    def possible_agents(self) -> list[str]:
        return list(self.spec.agents)

    def observation_space(self, agent: str) -> Space:
        return self.spec.observation_spaces[self.spec.index[agent]]

    def action_space(self, agent: str) -> Space:
        return self.spec.action_spaces[self.spec.index[agent]]


class _OnTensors(Adviser):
    """Shows controllers a batched environment's copies as PettingZoo would."""

    def __init__(self, env: BatchedEnv, controllers: Controllers) -> None:
        super().__init__(agent for _, agents in controllers for agent in agents)
        self._spec = env.spec
        self._instances = [
            [instance_of(*each, env.spec) for each in controllers] for _ in range(env.copies)
        ]

    def forget(self, starting: Tensor) -> None:
        for copy in starting.nonzero()[:, 0].tolist():
            for instance in self._instances[copy]:
                instance.reset(Spaces(self._spec))

    def advise(self, observation: Observation, due: Tensor) -> Tensor:
        spec, shown = self._spec, (observation.obs, observation.legal, observation.acting)
        obs, legal, acting = (each.cpu().numpy() for each in shown)
        codecs = enumerate(spec.observation_codecs)
        numbers = [numbers_of_observations(codec, obs[:, at]) for at, codec in codecs]
        advice = np.zeros((*acting.shape, spec.action_size if spec.continuous else 1), np.float32)
        for copy in due.nonzero()[:, 0].tolist():
            for instance in self._instances[copy]:
                asked = {agent: at for agent, at in instance.agents.items() if acting[copy, at]}
                seen, infos = {}, {}
                for agent, at in asked.items():
                    codec = spec.action_codecs[at]
                    seen[agent] = value_of(spec.observation_codecs[at].space, numbers[at][copy])
                    mask = legal[copy, at, codec.dimensions : codec.size].astype(np.int8)
                    infos[agent] = {MASK_KEY: mask} if codec.takes_mask else {}
                if asked:
                    instance.advise(seen, infos, list(asked.values()), legal[copy], advice[copy])
        joint = torch.from_numpy(advice).to(observation.obs.device)
        return joint if spec.continuous else joint[..., 0].long()


def with_controllers(env: BatchedEnv, controllers: Controllers) -> BatchedEnv:
    """From its next reset on, its observations hold their `advice`."""
    if env.runs_controllers:
        env.adjust(controllers=controllers)
    elif controllers:
        return Advised(env, _OnTensors(env, controllers))
    return env
