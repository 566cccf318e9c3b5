"""The DDPG family: an actor that climbs its critic's gradient, from replay."""

from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn

from marl_rllib.algorithms.attention_critic import AttentionCritic, attends
from marl_rllib.algorithms.critics import Critic, CriticSettings
from marl_rllib.algorithms.method import Loss, Method, Phase
from marl_rllib.algorithms.settings import ReplaySettings, UpdateInterval
from marl_rllib.data.batch import Batch
from marl_rllib.data.losses import straight_through
from marl_rllib.data.returns import lambda_returns
from marl_rllib.envs.spec import EnvSpec
from marl_rllib.networks.encoders import Part
from marl_rllib.networks.entities import EntityScaler
from marl_rllib.networks.normalizers import Standardizer
from marl_rllib.policy.heads import Categorical, Deterministic, gumbel_like
from marl_rllib.policy.team import Blueprint
from marl_rllib.settings import (
    LearningRate,
    NonNegative,
    Positive,
    Probability,
    Rate,
    Schedule,
    Widths,
)


class DDPGSettings(CriticSettings, ReplaySettings):
    longest_interval: ClassVar[float] = 160.0
    largest_batch: ClassVar[int] = 256

    steps_per_update: UpdateInterval | None = None
    """Environment steps per update; null for a thousandth of the run, within 16 to 160."""
    noise: Schedule = Schedule(start=0.6, end=0.1, anneal_fraction=0.5)
    """Deviation of the noise on continuous actions, where a bounded range is 2 wide."""
    epsilon: Probability = Probability(start=0.5, end=0, anneal_fraction=0.2)
    """Chance of a uniform legal action, instead of one from the softmax. For discrete actions."""
    gumbel_temperature: Positive = 1.0
    """Temperature of the Gumbel-softmax that carries gradients through discrete actions."""
    logit_penalty: NonNegative = 1e-3
    """Weight of the actor's mean squared output in its loss, which keeps it from saturating."""
    critic_hidden: Widths = (128, 128)
    critic_lr: LearningRate = 2e-3
    tau: Rate = 0.02


D = TypeVar("D", bound=DDPGSettings)


class DDPG(Method[D]):
    """A central critic sees every agent's observation and action, opponents' too."""

    continuous = True
    critic_count: ClassVar[int] = 1

    def __init__(self, settings: D, spec: EnvSpec, others: Sequence[EnvSpec] = ()) -> None:
        super().__init__(settings, spec, others)
        self.policy.shrink_outputs()
        if spec.turn_based:  # one-step targets must hold the rewards paid during each agent's wait
            self.columns = spec.size
        watched = others if self.central else ()
        self.other_normalizers = nn.ModuleList(
            settings.standardizer(Part.observations(other)) for other in watched
        )
        self.attends = attends(settings, self.central)
        self.critics = nn.ModuleList(self._critic(watched) for _ in range(self.critic_count))
        self.add_target("actor", self.policy.network)
        self.add_target("critics", self.critics)

    def _critic(self, watched: Sequence[EnvSpec]) -> Critic:
        settings, spec = self.settings, self.spec
        if self.attends:
            sizes = 2 * spec.action_size, spec.action_size, 1, spec.size
            return AttentionCritic(
                settings, self.policy.input_parts, *sizes, self.make_critic, watched
            )
        agents = spec.size if self.central else 1
        seen = agents * self.policy.input_parts + [Part.observations(o, o.size) for o in watched]
        actions = agents * spec.action_size + sum(o.size * o.action_size for o in watched)
        return Critic(settings, seen, actions, 1, self.columns, self.central, self.make_critic)

    @classmethod
    def blueprint(cls, settings: Any, spec: EnvSpec) -> Blueprint:
        return Blueprint(
            spec, settings, Deterministic.name if spec.continuous else Categorical.name
        )

    def exploration(self, env_steps: int, run_steps: int) -> float:
        schedule = self.settings.noise if self.spec.continuous else self.settings.epsilon
        return schedule.at(env_steps, run_steps)

    def phases(self) -> Sequence[Phase]:
        settings = self.settings
        return [
            Phase("critic", self.critic_loss, list(self.critics.parameters()), settings.critic_lr),
            Phase("actor", self.actor_loss, list(self.policy.parameters()), settings.lr),
        ]

    def observe(self, batch: Batch) -> None:
        super().observe(batch)
        for normalizer, other in zip(self.other_normalizers, batch.others, strict=True):
            assert isinstance(normalizer, Standardizer | EntityScaler)
            normalizer.update(other.obs[:, :-1], other.acted)

    def next_actions(self, batch: Batch) -> Tensor:
        """Each agent's, from its own target actor."""
        output = self.policy.unroll(
            batch, network=self.target["actor"], frames=slice(1, None), dead=False
        )
        action = self.target_action(output, batch.legal[:, 1:])
        return self.policy.encode(action) * batch.choosing(self.central)[:, 1:, :, None]

    def target_action(self, output: Tensor, legal: Tensor) -> Tensor:
        return self.policy.head.best(output, legal)

    def prepare(self, batch: Batch) -> Batch:
        seen, taken = self.policy.inputs(batch), self.policy.taken(batch)
        inputs, following = seen, self.next_actions(batch)
        others = list(zip(batch.others, self.other_normalizers, self.opponents, strict=True))
        coming = []  # what the other teams would do next, for a critic that attends to them
        if self.attends:
            taken, following = (torch.cat([each, each], -1) for each in (taken, following))
            coming = [opponent.next_actions(other) for other, _, opponent in others]
        elif self.central:
            seen = _joined(seen, *(normalize(other.obs) for other, normalize, _ in others))
            taken = _joined(taken, *(opponent.taken(other) for other, _, opponent in others))
            following = _joined(
                following, *(opponent.next_actions(other) for other, _, opponent in others)
            )
        next_q = self._judge(self.target["critics"], seen, following, batch, slice(1, None), coming)
        steps = self.transitions(batch)
        target = lambda_returns(steps, torch.stack(next_q).amin(0), lam=0)
        return batch.with_prepared(
            inputs=inputs, seen=seen, taken=taken, target=target, counted=steps.mask
        )

    def _judge(
        self,
        critics: Any,
        seen: Tensor,
        actions: Tensor,
        batch: Batch,
        frames: slice = slice(-1),
        coming: Sequence[Tensor] = (),
    ) -> list[Tensor]:
        """Each critic's Q [B, T, K] of `actions`, at `frames` of the row."""
        rest: list[Any] = [batch.alive[:, frames]]
        if self.attends:
            pairs = zip(batch.others, self.opponents, strict=True)
            theirs = coming or [opponent.taken(other) for other, opponent in pairs]
            teams = zip(batch.others, self.other_normalizers, theirs, strict=True)
            rest.append(
                [(scale(it.obs[:, frames]), a, it.alive[:, frames]) for it, scale, a in teams]
            )
        return [it(it.recall(seen, batch)[:, frames], actions, *rest)[..., 0] for it in critics]

    def critic_loss(self, batch: Batch) -> Loss:
        """The one-step TD error (Lowe et al., 2017, eq. 6)."""
        fixed = batch.prepared
        first, *twins = self._judge(self.critics, fixed["seen"], fixed["taken"], batch)
        loss = self.value_loss(first, fixed["target"], fixed["counted"])
        for twin in twins:
            loss.entries = loss.entries + self.value_error(twin, fixed["target"])
        return loss

    def actor_loss(self, batch: Batch) -> Loss:
        """Each agent's Q with its own action redrawn, and the others' as they were (eq. 5)."""
        fixed, legal = batch.prepared, batch.legal[:, :-1]
        output = self.policy.unroll(batch, fixed["inputs"], frames=slice(-1), dead=False)
        actions = self._differentiable(output, legal)  # [B, T, N, A]
        if self.attends:
            actions = torch.cat([fixed["taken"].chunk(2, -1)[0], actions], -1)
        elif self.central:
            agents, width = self.spec.size, fixed["taken"].shape[-1]
            slots = torch.arange(width, device=legal.device) // self.spec.action_size
            own = slots == torch.arange(agents, device=legal.device).unsqueeze(1)  # [N, width]
            redrawn = torch.nn.functional.pad(_joined(actions), (0, width - actions[0, 0].numel()))
            actions = torch.where(own, redrawn, fixed["taken"])
        (q,) = self._judge([self.critics[0]], fixed["seen"], actions, batch)
        penalty = (output.square() * legal).sum(-1) / legal.sum(-1).clamp(min=1)
        entries = self.settings.logit_penalty * penalty - q
        return Loss(entries=entries, mask=batch.acting[:, :-1] & fixed["counted"])

    def _differentiable(self, output: Tensor, legal: Tensor) -> Tensor:
        """A continuous action, or a one-hot one with a softmax's gradient (straight-through)."""
        if self.spec.continuous:
            return self.policy.head.best(output, legal)
        scores = output + gumbel_like(output, self.generator)
        return straight_through(scores, legal, self.settings.gumbel_temperature)


def _joined(*teams: Tensor) -> Tensor:
    """Each team's [B, T, N, F] side by side, as [B, T, 1, all]."""
    return torch.cat([team.flatten(2) for team in teams], -1).unsqueeze(2)
