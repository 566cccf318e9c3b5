"""The settings of all algorithms, of those on fresh data and on replay, and two flat groups.

A family adds to FreshSettings or ReplaySettings, and an algorithm to its family's.
"""

import math
from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

from pydantic import Field

from marl_rllib.algorithms.buffer_needs import BufferNeeds
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.networks.layers import MemoryKind
from marl_rllib.policy.settings import PolicySettings
from marl_rllib.settings import Count, Fraction, LearningRate, Natural, Positive, Rate, Settings

DEFAULT_REPLAY_STEPS = 200_000
MOST_UPDATES = 10**7  # between two collections, since nothing is logged or saved meanwhile
Epochs = Annotated[Count, Field(le=MOST_UPDATES)]
UpdateInterval = Annotated[Positive, Field(ge=1 / MOST_UPDATES)]
Reward = Literal["auto", "own", "team_mean", "team_sum"]
TeamReward = Literal["team_mean", "team_sum"]
_ONLY_WITH = {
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
    gamma: Fraction | None = None
    """Discount per step. By default, it is 0.99. If episodes meet a short time limit L, it is 1 -
    2.5 / L, and at least 0.9."""
    reward: Reward = "auto"
    """What each agent maximises: its own reward, or the mean or sum over its team. auto is the
    mean, unless the agents prove to be rivals."""
    reward_scale: Positive = 1.0
    """Multiplies rewards for learning. Reported returns are never scaled."""
    normalize_rewards: bool = True
    """Divide rewards by their running root mean square, without centring them."""
    time_limit: Literal["bootstrap", "end"] = "bootstrap"
    """Whether a truncated episode's return goes on with the last value, or ends."""
    value_loss: Literal["mse", "huber"] = "mse"
    """How value errors are penalised."""
    optimizer: Literal["adam", "rmsprop"] = "adam"
    """The optimiser."""
    optimizer_eps: Positive = 1e-5
    """The ε in the optimiser's denominator."""
    lr: LearningRate = 2e-3
    """Learning rate at the start, or a list of [step, rate] points."""
    lr_final_fraction: Fraction = 0.1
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
        """Of settings that `for_run` has filled in."""
        raise NotImplementedError

    def _most_agents(self) -> int | None:
        return None

    def agents_per_row(self, spec: EnvSpec) -> int:
        """In a minibatch."""
        sampled = self._most_agents()
        return min(sampled, spec.size) if sampled and self.communication == "none" else spec.size

    def _steps_within(self, values: int, spec: EnvSpec) -> int:
        """The steps of a minibatch whose observations have about so many values."""
        return max(values // (self.agents_per_row(spec) * max(spec.obs_size, 1)), 32)

    def for_run(self, steps: int, time_limit: int | None, spec: EnvSpec) -> Self:
        """These settings, with the ones that depend on the run and the team filled in."""
        if self.gamma is not None:
            return self
        gamma = min(max(1 - 2.5 / time_limit, 0.9), 0.99) if time_limit else 0.99
        return self.model_copy(update={"gamma": round(gamma, 3)})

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

    # The default batch_steps is at most the first, and leaves the run at least the second.
    largest_batch: ClassVar[int] = 3_200
    fewest_batches: ClassVar[int] = 30

    batch_steps: Count | None = None
    """Fresh environment steps to gather, in whole collections, before learning from them. By
    default, it is 3,200, or a thirtieth of a short run, or fewer if observations are large."""
    epochs: Epochs = 2
    """Passes over each fresh batch."""
    minibatches: Count = 8
    """Gradient steps in each pass, and at most one for each row."""

    def for_run(self, steps: int, time_limit: int | None, spec: EnvSpec) -> Self:
        largest = min(self.largest_batch, self._steps_within(2**25, spec))
        size = self.batch_steps or min(max(steps // self.fewest_batches, 1), largest)
        return super().for_run(steps, time_limit, spec).model_copy(update={"batch_steps": size})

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

    longest_interval: ClassVar[float] = 200.0  # the largest default steps_per_update
    largest_batch: ClassVar[int] = 800  # the largest default batch_steps

    warmup_steps: Natural | None = None
    """Environment steps before the first update. By default, it is 2% of the run, at most
    10,000."""
    steps_per_update: UpdateInterval | None = None
    """Environment steps per gradient step. By default, it is a thousandth of the run, within 16 to
    200."""
    batch_steps: Count | None = None
    """Environment steps in a minibatch, drawn as whole rows where the method needs sequences. By
    default, it is 800 (256 in an actor-critic), or fewer if observations are large."""
    replay_steps: Count | None = None
    """Environment steps that replay holds, counting each episode's final observation as one. By
    default, it is 200,000, or what fits in `replay_gib`."""
    replay_gib: Positive = 1.5
    """Memory that replay may take, when `replay_steps` is null."""
    replay_half_images: bool = True
    """Store images of bounded floats in 16 bits, which keeps three digits."""

    @property
    def needs_sequences(self) -> bool:
        """Whether a minibatch must hold whole rows, rather than single steps."""
        return bool(self.memories)

    def for_run(self, steps: int, time_limit: int | None, spec: EnvSpec) -> Self:
        warmup = min(steps // 50, 10_000) if self.warmup_steps is None else self.warmup_steps
        interval = self.steps_per_update or min(max(steps / 1_000, 16.0), self.longest_interval)
        size = self.batch_steps or min(self.largest_batch, self._steps_within(2**20, spec))
        chosen = {"warmup_steps": warmup, "steps_per_update": interval, "batch_steps": size}
        return super().for_run(steps, time_limit, spec).model_copy(update=chosen)

    def buffer_needs(self) -> BufferNeeds:
        assert self.batch_steps and self.steps_per_update
        return BufferNeeds(
            batch_steps=self.batch_steps,
            interval=self.steps_per_update,
            replay_steps=self.replay_steps or DEFAULT_REPLAY_STEPS,
            replay_bytes=math.inf if self.replay_steps else self.replay_gib * 2**30,
            half_images=self.replay_half_images,
        )

    def warnings_for(self, steps: int) -> Iterator[str]:
        yield from super().warnings_for(steps)
        if (self.warmup_steps or 0) + (self.steps_per_update or 0) > steps:
            yield "the run ends before its first update. Lower warmup_steps or steps_per_update."
        if (updates := 1 / (self.steps_per_update or 1)) > 100:
            yield f"each step brings {updates:,.0f} updates. Is `steps_per_update` meant so?"
