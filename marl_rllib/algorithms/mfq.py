"""Mean-field Q-learning (Yang et al., 2018): Q of an observation, an action and the mean action.

The mean is of the neighbours' previous actions, in acting and learning alike. We add double Q and
TD(λ) targets.
"""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from marl_rllib.algorithms.q_learning import QLearning, QSettings
from marl_rllib.algorithms.settings import Reward, SampledAgents
from marl_rllib.data.losses import boltzmann_value
from marl_rllib.envs.spec import EnvSpec
from marl_rllib.policy.heads import Boltzmann, EpsilonGreedy
from marl_rllib.policy.mean_field import Neighborhood
from marl_rllib.policy.team import Blueprint
from marl_rllib.settings import Schedule


class MFQSettings(Neighborhood, SampledAgents, QSettings):
    reward: Reward = "own"
    agent_id: bool = False  # so that no weight depends on the population
    behavior: Literal["boltzmann", "greedy"] = "boltzmann"
    """How agents explore: by a softmax of Q over `temperature`, or greedily with `epsilon`."""
    target_policy: Literal["boltzmann", "greedy"] = "boltzmann"
    """The next value is the mean of Q under that softmax, or Q of the best action."""
    temperature: Schedule = Schedule(start=1, end=0.03, shape="exponential")
    """The softmax's temperature, in the units of Q, and so of scaled rewards."""


class MFQ(QLearning[MFQSettings]):
    Settings = MFQSettings
    summary = "Q-learning on the neighbours' mean action, for large populations"
    temperature: Tensor

    def __init__(
        self, settings: MFQSettings, spec: EnvSpec, others: Sequence[EnvSpec] = ()
    ) -> None:
        super().__init__(settings, spec, others)
        self.register_buffer("temperature", torch.tensor(settings.temperature.start))

    @classmethod
    def blueprint(cls, settings: Any, spec: EnvSpec) -> Blueprint:
        head = Boltzmann if settings.behavior == "boltzmann" else EpsilonGreedy
        return Blueprint(spec, settings, head.name, neighborhood=settings)

    def exploration(self, env_steps: int, run_steps: int) -> float:
        if self.settings.behavior == "greedy":
            return super().exploration(env_steps, run_steps)
        return self.settings.temperature.at(env_steps, run_steps)

    def follow_schedules(self, env_steps: int, run_steps: int) -> None:
        super().follow_schedules(env_steps, run_steps)
        self.temperature.fill_(self.settings.temperature.at(env_steps, run_steps))

    def next_value(self, target_q: Tensor, ranking: Tensor, legal: Tensor) -> Tensor:
        """The mean-field value: the mean of Q under the Boltzmann policy."""
        if self.settings.target_policy == "greedy":
            return super().next_value(target_q, ranking, legal)
        return boltzmann_value(target_q, ranking, legal, self.temperature)
