"""Mean-field Q-learning (Yang et al., 2018): Q of an observation, an action and the mean action.

The mean is of the neighbours' previous actions, in acting and learning alike. That is as in the
authors' code, and unlike their Algorithm 1. We add double Q and TD(λ) targets.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from marl_rllib.algorithms.presets import PLAIN, Preset
from marl_rllib.algorithms.q_learning import QLearning, QSettings
from marl_rllib.algorithms.settings import Reward, SampledAgents
from marl_rllib.data.batch import Batch
from marl_rllib.data.losses import boltzmann_value, standardized
from marl_rllib.data.returns import Transitions
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.policy.blueprints import Blueprint, MeanFieldBlueprint
from marl_rllib.policy.heads import Boltzmann, EpsilonGreedy
from marl_rllib.policy.mean_field import Neighborhood
from marl_rllib.settings import Schedule


class MFQSettings(Neighborhood, SampledAgents, Preset, QSettings):
    paper: ClassVar[dict[str, Any]] = PLAIN | {
        "conv_channels": [32, 32],
        "hidden": [256, 128, 64],
        "gamma": 0.95,
        "td_lambda": 0.0,
        "temperature": {"start": 1.0, "end": 0.1, "shape": "linear", "anneal_fraction": 1.0},
        "lr": 1e-4,
        "optimizer_eps": 1e-8,
        "grad_clip": None,
        "tau": 0.005,
        "batch_steps": 64,
        "batch_agents": 1,
        "steps_per_update": lambda _, agents: 32 / agents,
        "replay_steps": lambda _, agents: max(80_000 // agents, 1),
    }

    reward: Reward = "own"
    agent_id: bool = False  # so that no weight depends on the population
    behavior: Literal["boltzmann", "greedy"] = "boltzmann"
    """How agents explore: by a softmax of Q over `temperature`, or greedily with `epsilon`."""
    target_policy: Literal["boltzmann", "greedy"] = "boltzmann"
    """The next value is the mean of Q under that softmax, or Q of the best action."""
    temperature: Schedule = Schedule(start=1, end=0.03, shape="exponential")
    """The softmax's temperature, in the units of Q, and so of scaled rewards."""
    dueling: bool = False
    """Q is a second network's value of the observation, plus the policy's advantage of the action.
    It helps where one agent's effect is small beside the changes in everyone's reward."""
    standardize_rewards: bool = False
    """Give each minibatch's rewards a mean of 0 and a deviation of 1. It suits a short replay, and
    only episodes of one length, since a shift changes what ending an episode is worth."""


class MFQ(QLearning[MFQSettings]):
    Settings = MFQSettings
    summary = "Q-learning on the neighbours' mean action, for large populations"
    temperature: Tensor

    def __init__(
        self, settings: MFQSettings, spec: EnvSpec, others: Sequence[EnvSpec] = ()
    ) -> None:
        super().__init__(settings, spec, others)
        self.register_buffer("temperature", torch.tensor(settings.temperature.start))
        if settings.dueling:
            self.policy.shrink_outputs()
            self.critic = self.twin_network()
            self.add_target("critic", self.critic)

    @classmethod
    def blueprint(cls, settings: Any, spec: EnvSpec) -> Blueprint:
        head = Boltzmann if settings.behavior == "boltzmann" else EpsilonGreedy
        return MeanFieldBlueprint(spec, settings, head.name, neighborhood=settings)

    def exploration(self, env_steps: int, run_steps: int) -> float:
        if self.settings.behavior == "greedy":
            return super().exploration(env_steps, run_steps)
        return self.settings.temperature.at(env_steps, run_steps)

    def follow_schedules(self, env_steps: int, run_steps: int) -> None:
        super().follow_schedules(env_steps, run_steps)
        self.temperature.fill_(self.settings.temperature.at(env_steps, run_steps))

    def possible_values(self) -> tuple[Tensor, Tensor]:
        low, high = super().possible_values()
        return (
            (low - torch.inf, high + torch.inf)
            if self.settings.standardize_rewards
            else (low, high)
        )

    def targets(self, steps: Transitions, next_values: Tensor) -> Tensor:
        if self.settings.standardize_rewards:
            steps = steps._replace(reward=standardized(steps.reward, steps.mask))
        return super().targets(steps, next_values)

    def tables(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        q, target_q, ranking = super().tables(batch)
        if self.settings.dueling:
            q = self._with_value(q, self.critic, batch, slice(-1))
            target_q = self._with_value(target_q, self.target["critic"], batch, slice(1, None))
        return q, target_q, ranking

    def _with_value(self, own: Tensor, critic: nn.Module, batch: Batch, frames: slice) -> Tensor:
        """Advantages are centred under the policy, so that an error in the value moves none."""
        parts, mean = self.policy.parts, partial(boltzmann_value, temperature=self.temperature)
        centre = parts.summed(mean, own, own.detach(), batch.legal[:, frames])
        shift = (self.unroll_twin(critic, batch, frames)[..., 0] - centre) / parts.count()
        return own + shift.unsqueeze(-1)

    def next_value(self, target_q: Tensor, ranking: Tensor, legal: Tensor) -> Tensor:
        """The mean-field value: the mean of Q under the Boltzmann policy."""
        if self.settings.target_policy == "greedy":
            return super().next_value(target_q, ranking, legal)
        return boltzmann_value(target_q, ranking, legal, self.temperature)
