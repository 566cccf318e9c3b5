"""The settings of all algorithms, of those on fresh data and on replay, and two flat groups.

A family adds to FreshSettings or ReplaySettings, and an algorithm to its family's.
"""

import inspect
import math
from collections.abc import Iterator, Mapping
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

from pydantic import Field

from marl_rllib.algorithms import defaults, guided_defaults
from marl_rllib.algorithms.buffer_needs import BufferNeeds
from marl_rllib.algorithms.situation import Rule, Situation
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.networks.layers import MemoryKind
from marl_rllib.policy.settings import PolicySettings
from marl_rllib.settings import (
    Count,
    Fraction,
    LearningRate,
    Natural,
    Positive,
    Probability,
    Rate,
    Settings,
    Weight,
    Widths,
)

DEFAULT_REPLAY_STEPS = 200_000
MOST_UPDATES = 10**7  # between two collections, since nothing is logged or saved meanwhile
Epochs = Annotated[Count, Field(le=MOST_UPDATES)]
UpdateInterval = Annotated[Positive, Field(ge=1 / MOST_UPDATES)]
Reward = Literal["auto", "own", "team_mean", "team_sum"]
TeamReward = Literal["team_mean", "team_sum"]
_ONLY_WITH = {
    "advantage_floor": ("normalize_advantages", True),
    "target_period": ("target_update", "hard"),
    "nearest": ("neighborhood", "nearest"),
    "radius": ("neighborhood", "radius"),
    "attention_width": ("encoder", "attention"),
    "attention_layers": ("encoder", "attention"),
    "max_neighbors": ("communication", "graph"),
    "batch_agents": ("communication", "none"),
}


class SampledAgents(Settings):
    """For a method in which no agent's loss reads another's data."""

    batch_agents: Count | None = 16
    """Agents that each row of a minibatch samples from a larger team. With null, all of them are
    used."""

    def _most_agents(self) -> int | None:
        return self.batch_agents


class OwnRewardShare(Settings):
    """For a method of a team's reward that can also learn from each agent's."""

    rules: ClassVar[Mapping[str, Rule]] = {"own_reward_share": defaults.own_reward_share}

    own_reward_share: Probability = Probability(start=0, end=0)
    """How much each agent learns from its own reward in place of the team's, which shows it what it
    has earned. If this falls to 0, the agents end by maximising the team's."""

    def _own_share(self) -> Probability | None:
        share = self.own_reward_share
        return share if share.start or share.end else None


class TargetSteps(NamedTuple):
    """Target networks move `rate` of the way after each update, or each period-th."""

    rate: float
    period: int | None = None


class TargetSettings(Settings):
    target_update: Literal["soft", "hard"] = "soft"
    """Target networks follow by `tau` after each update, or are copied every `target_period`."""
    tau: Rate = 0.1
    """Share of the way that a soft update moves the targets."""
    target_period: Count = 200
    """Updates between hard copies."""

    def target_steps(self) -> TargetSteps:
        if self.target_update == "soft":
            return TargetSteps(self.tau)
        return TargetSteps(1.0, self.target_period)


class MethodSettings(PolicySettings):
    # For the defaults that depend on the situation. A subclass lists only those that it adds.
    rules: ClassVar[Mapping[str, Rule]] = {
        "encoder": defaults.encoder,
        "hidden": defaults.hidden,
        "agent_id": defaults.agent_id,
        "action_parts": defaults.action_parts,
        "gamma": defaults.gamma,
        "imitation": guided_defaults.imitation(1.0),
    }

    hidden: Widths = (128, 128)
    layer_norm: bool = True
    gamma: Fraction | None = None
    """Discount per step."""
    reward: Reward = "auto"
    """What each agent maximises: its own reward, or the mean or sum over its team. auto is the
    mean, unless the agents prove to be rivals."""
    reward_scale: Positive = 1.0
    """Multiplies rewards for learning. Reported returns are never scaled."""
    normalize_rewards: bool = True
    """Divide rewards by their running root mean square, without centring them."""
    time_limit: Literal["bootstrap", "end"] = "bootstrap"
    """Whether a truncated episode's return goes on with the last value, or ends."""
    imitation: Weight | None = None
    """With `data` or a `teacher`, the weight of imitating it, or a schedule for that. By default,
    it fades out over the run or, with replay, over its first fifth."""
    value_loss: Literal["mse", "huber"] = "mse"
    """How value errors are penalised."""
    optimizer: Literal["adam", "rmsprop"] = "adam"
    """The optimiser."""
    optimizer_eps: Positive = 1e-5
    """The ε in the optimiser's denominator."""
    lr: LearningRate = 2e-3
    """Learning rate at the start, or a list of [step, rate] points."""
    lr_final_fraction: Fraction = 0.02
    """Learning rates fall linearly to this share of their start by the end of the run, unless they
    have schedules of their own."""
    grad_clip: Positive | None = 10.0
    """Largest gradient norm. With null, gradients are not clipped."""

    @property
    def memories(self) -> set[MemoryKind]:
        """The kinds of memory in the method's networks."""
        return {self.memory} - {"none"}

    @property
    def shares_all_weights(self) -> bool:
        return self.share_weights

    @property
    def attends_for_state(self) -> bool:
        """Whether a critic or a mixer attends to the agents' observations, and reads no state."""
        return False

    def target_steps(self) -> TargetSteps:
        return TargetSteps(0.0)

    def buffer_needs(self) -> BufferNeeds:
        """Of settings that `chosen_for` has filled in."""
        raise NotImplementedError

    def _most_agents(self) -> int | None:
        return None

    def _own_share(self) -> Probability | None:
        return None

    @property
    def own_share(self) -> Probability | None:
        """`own_reward_share`, if the method has it and it makes a difference."""
        return None if self.reward == "own" else self._own_share()

    def agents_per_row(self, spec: EnvSpec) -> int:
        """In a minibatch."""
        sampled = self._most_agents()
        return min(sampled, spec.size) if sampled and self.communication == "none" else spec.size

    @classmethod
    def all_rules(cls) -> dict[str, Rule]:
        """In the order that they apply. A subclass that gives a plain default ends a rule."""
        rules: dict[str, Rule | None] = {}
        for base in reversed(cls.__mro__):
            rules |= dict.fromkeys(rules.keys() & inspect.get_annotations(base))
            rules |= vars(base).get("rules", {})
        return {name: rule for name, rule in rules.items() if rule}

    def is_open(self, name: str) -> bool:
        """Whether a rule may choose this setting."""
        return name not in self.model_fields_set or getattr(self, name) is None

    def chosen_for(self, situation: Situation) -> tuple[Self, dict[str, str]]:
        """These settings with the open ones filled in, and the reason for each."""
        settings, reasons = self, {}
        for name, rule in self.all_rules().items():
            if self.is_open(name) and (choice := rule(situation, settings)):
                settings = settings.model_copy(update={name: choice.value})
                reasons[name] = choice.reason
        return settings, reasons

    def warnings_for(self, steps: int) -> Iterator[str]:
        """What is allowed in a run of `steps`, but probably not meant."""
        given, fields = vars(self), type(self).model_fields
        for name, (switch, position) in _ONLY_WITH.items():
            changed = name in given and given[name] not in (None, fields[name].default)
            if changed and given.get(switch, position) != position:
                yield f"{name} has no effect unless {switch} is {position}."
        if self.communication_kwargs and ":" not in self.communication:
            yield "communication_kwargs has no effect unless communication is your own class."
        heads = fields["attention_heads"].default
        if self.attention_heads != heads and not self.attending_widths():
            yield "attention_heads has no effect, since nothing uses attention."
        rates = [given[name] for name in ("lr", "critic_lr") if name in given]
        decays = self.lr_final_fraction != fields["lr_final_fraction"].default
        if decays and not any(isinstance(each, float) for each in rates):
            yield "lr_final_fraction has no effect on a rate that has its own schedule."


class FreshSettings(MethodSettings):
    """The settings of an on-policy algorithm, which learns from each batch and then drops it."""

    rules: ClassVar[Mapping[str, Rule]] = {
        "batch_steps": defaults.fresh_batch_steps,
        "epochs": defaults.epochs,
        "imitation": guided_defaults.imitation(
            1.0, within=1.0
        ),  # no replay keeps the teacher's play
    }

    batch_steps: Count | None = None
    """Fresh environment steps to gather, in whole collections, before learning from them."""
    epochs: Epochs = 2
    """Passes over each fresh batch."""
    minibatches: Count = 8
    """Gradient steps in each pass, and at most one for each row."""

    def buffer_needs(self) -> BufferNeeds:
        assert self.batch_steps
        return BufferNeeds(
            batch_steps=self.batch_steps,
            interval=self.batch_steps,
            epochs=self.epochs,
            minibatches=self.minibatches,
        )

    def warnings_for(self, steps: int) -> Iterator[str]:
        yield from super().warnings_for(steps)
        if (self.batch_steps or 0) > steps:
            yield f"the run is shorter than one batch of {self.batch_steps:,} steps."
        if self.epochs > 1_000:
            yield f"each batch is passed over {self.epochs:,} times. Is `epochs` meant so?"


class ReplaySettings(TargetSettings, MethodSettings):
    """The settings of an algorithm that learns from a replay buffer, with target networks."""

    rules: ClassVar[Mapping[str, Rule]] = {
        "warmup_steps": defaults.warmup_steps,
        "steps_per_update": defaults.steps_per_q_update,
        "batch_steps": defaults.q_batch_steps,
    }

    warmup_steps: Natural | None = None
    """Environment steps before the first update."""
    steps_per_update: UpdateInterval | None = None
    """Environment steps per gradient step."""
    batch_steps: Count | None = None
    """Environment steps in a minibatch, drawn as whole rows where the method needs sequences."""
    replay_steps: Count | None = None
    """Environment steps that replay holds, counting each episode's final observation as one. By
    default, it is 200,000, or what fits in `replay_gib`."""
    replay_gib: Positive = 1.5
    """Memory that replay may take, when `replay_steps` is null."""
    replay_half_images: bool = True
    """Store images of bounded floats in 16 bits, which keeps three digits."""
    priority: Fraction = 0
    """Replay draws a step in proportion to its TD error raised to this power. With 0, all steps are
    equally likely, and 0.6 is usual for prioritised replay."""
    priority_correction: Probability = Probability(start=0.4, end=1, anneal_fraction=1)
    """The power of the weights in the loss that make up for drawing some steps more often. At 1,
    they do so in full."""

    @property
    def needs_sequences(self) -> bool:
        """Whether a minibatch must hold whole rows, rather than single steps."""
        return bool(self.memories)

    def buffer_needs(self) -> BufferNeeds:
        assert self.batch_steps and self.steps_per_update
        return BufferNeeds(
            batch_steps=self.batch_steps,
            interval=self.steps_per_update,
            replay_steps=self.replay_steps or DEFAULT_REPLAY_STEPS,
            replay_bytes=math.inf if self.replay_steps else self.replay_gib * 2**30,
            half_images=self.replay_half_images,
            prioritized=self.priority > 0,
        )

    def warnings_for(self, steps: int) -> Iterator[str]:
        yield from super().warnings_for(steps)
        if (self.warmup_steps or 0) + (self.steps_per_update or 0) > steps:
            yield "the run ends before its first update. Lower warmup_steps or steps_per_update."
        usual = type(self).model_fields["priority_correction"].default
        if not self.priority and self.priority_correction != usual:
            yield "priority_correction has no effect while priority is 0."
        if (updates := 1 / (self.steps_per_update or 1)) > 100:
            yield f"each step brings {updates:,.0f} updates. Is `steps_per_update` meant so?"
