"""One team's experience, joint and dense."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from operator import itemgetter
from typing import Any, Self

import torch
from torch import Tensor

from marl_rllib.trees import map_tensors, tensor_tree


@tensor_tree
@dataclass(kw_only=True)
class TeamObservation:
    """What a team knows at a moment. Shapes start with [E] when acting, [B, T+1] in a Batch."""

    obs: Tensor  # [..., N, O] flattened, and zero-padded for unlike agents
    state: Tensor  # [..., S]; S is 0 for a method that uses no state
    legal: Tensor  # [..., N, A] legal actions; for continuous ones, the dimensions that exist
    alive: Tensor  # [..., N] has a future to bootstrap from
    acting: Tensor  # [..., N] must choose; an agent that left by a time limit is only alive
    last_action: Tensor  # [..., N, A] one-hot or continuous; A is 0 when it is not an input
    waiting: Tensor | None = None  # [..., N] its turn is yet to come; only in turn-based play
    mean_action: Tensor | None = None  # [..., N, A] of its neighbours; only for mean-field methods
    neighbors: Tensor | None = None  # [..., N, K] indices or -1; only with graph communication
    advice: Tensor | None = None  # shaped like an action: a controller's, or the one to imitate

    @property
    def in_play(self) -> Tensor:
        """[..., N] acts now or will later."""
        return self.acting if self.waiting is None else self.acting | self.waiting


FRAME_FIELDS = tuple(each.name for each in fields(TeamObservation))
STEP_FIELDS = ("action", "reward", "terminated", "truncated", "valid", "played", "team_reward")
LOG_PROB = "log_prob"  # of each action, under weights that the learner has moved on from
WEIGHT = "weight"  # of each step in every loss; the same for all of a step's agents
IMITATION = "imitation"  # the weight of imitating each decision's `advice`
INFO = "info/"  # before the name of a number in the environment's infos
_WHOLE_TEAM = ("state", *STEP_FIELDS[2:])  # these have no N


@tensor_tree
@dataclass(kw_only=True)
class Batch(TeamObservation):
    """B rows, each of T+1 consecutive frames of one copy, which run on through episodes' ends.

    An episode's final observation has a frame of its own, so `obs[:, 1:]` is each played step's
    true next observation. The step from there to the next episode is not played, and resets
    memory and history. Nor is padding, which holds finite values of no meaning.
    """

    action: Tensor  # [B, T, N] indices, or [B, T, N, A] in the policy's units
    reward: Tensor  # [B, T, N] as the environment paid it
    terminated: Tensor  # [B, T] the episode ended, and nothing follows
    truncated: Tensor  # [B, T] the episode met its time limit
    valid: Tensor  # [B, T] the steps that count
    played: Tensor  # [B, T] those, and a burn-in prefix that only warms memories up
    history: Tensor  # [B, K, N, O] the K observations before the row
    memory: Tensor  # [B, N, H] the policy's memory before the row
    # Rows may hold a sample of a large team. These two keep what that would lose.
    agents: Tensor | None = None  # [B, N] each column's index in the team
    team_reward: Tensor | None = None  # [B, T] the sum over the whole team
    # The same rows as each other team saw them, for methods whose critics watch opponents.
    others: tuple["Batch", ...] = ()
    # What else came with the rows, by name, such as LOG_PROB; each is [B, T, N].
    extras: dict[str, Tensor] = field(default_factory=dict)
    # What Method.prepare worked out, by name; each is [B, T, ...].
    prepared: dict[str, Tensor] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return self.valid.shape[0]

    @property
    def steps(self) -> int:
        return self.valid.shape[1]

    @property
    def acted(self) -> Tensor:
        """[B, T, N] the decisions made in valid steps."""
        return self.acting[:, :-1] & self.valid.unsqueeze(-1)

    @property
    def episode(self) -> Tensor:
        """[B, T+1] frames of one episode have the same number; the row's first has 0."""
        return torch.nn.functional.pad(~self.played, (1, 0)).cumsum(1)

    def info(self, name: str) -> Tensor:
        """[B, T, N] a number in the infos that followed each step, or 0 where there was none."""
        return self.extras[INFO + name]

    def paying(self, reward: Tensor, agents: int) -> Self:
        """With `reward` [B, T, N] for its own, which may be a sample of the team's `agents`."""
        total = None if self.team_reward is None else agents * reward.mean(-1)
        return replace(self, reward=reward, team_reward=total)

    def choosing(self, jointly: bool) -> Tensor:
        """[B, T+1, N] whose actions a frame's value is made of.

        At a time limit, a waiting agent has to bootstrap as if its turn had come. A team that is
        valued `jointly` needs that only if none of its agents acts.
        """
        if self.waiting is None:
            return self.acting
        cut_short = torch.nn.functional.pad(self.truncated, (1, 0)).unsqueeze(-1)
        if jointly:
            cut_short = cut_short & ~self.acting.any(-1, keepdim=True)
        return self.acting | (self.waiting & cut_short)

    def take(self, rows: Tensor) -> Self:
        return map_tensors(lambda tensor: tensor.index_select(0, rows), self)

    def split(self, parts: int) -> Iterator[Self]:
        """Views of so many equal parts."""
        size = self.rows // parts
        for start in range(0, self.rows, size):
            yield map_tensors(itemgetter(slice(start, start + size)), self)

    def to(self, device: torch.device) -> Self:
        """From the host to a GPU, rows go through pinned memory, and nothing waits for them."""
        if self.valid.device == device:
            return self
        if self.valid.is_cpu and torch.device(device).type == "cuda":
            return map_tensors(lambda each: each.pin_memory().to(device, non_blocking=True), self)
        return map_tensors(lambda tensor: tensor.to(device), self)

    def with_prepared(self, **prepared: Tensor) -> Self:
        return replace(self, prepared={**self.prepared, **prepared})

    def weighted(self, weight: Tensor) -> Self:
        """Every loss counts each step `weight` [B, T] times as much as it would have."""
        weight = weight.unsqueeze(-1).expand_as(self.reward) * self.extras.get(WEIGHT, 1)
        return replace(self, extras={**self.extras, WEIGHT: weight})

    def resized(self, steps: int) -> Self:
        """The same rows with T = `steps`: a view without the last steps, or a padded copy."""
        if steps == self.steps:
            return self
        extra = steps - self.steps

        def resize(tensor: Tensor) -> Tensor:
            if extra < 0:
                return tensor[:, :extra]
            return torch.cat([tensor, tensor.new_zeros(self.rows, extra, *tensor.shape[2:])], 1)

        return replace(
            self,
            **map_tensors(resize, self._fields(FRAME_FIELDS + STEP_FIELDS)),
            others=tuple(other.resized(steps) for other in self.others),
            extras=map_tensors(resize, self.extras),
            prepared=map_tensors(resize, self.prepared),
        )

    def _fields(self, names: Sequence[str]) -> dict[str, Any]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def with_team_reward(self) -> Self:
        """Ready for agents to be sampled from."""
        return replace(self, team_reward=self.reward.sum(-1))

    def take_agents(self, row: Tensor, agents: Tensor) -> "Batch":
        """The rows `row` [B] with only their `agents` [B, N]. No other agent's data is read."""
        frames = torch.arange(self.steps + 1, device=row.device).unsqueeze(0)
        past = torch.arange(self.history.shape[1], device=row.device).unsqueeze(0)
        return self._gathered(row, frames, agents, _Picker(row, past)(self.history, agents))

    def single_steps(self, row: Tensor, time: Tensor, agents: Tensor | None = None) -> "Batch":
        """One row of T = 1 for each (row, time) pair. Only for networks without memory."""
        now = time.unsqueeze(1)
        history = self.history.new_empty(len(row), 0, *self.history.shape[2:])
        if length := self.history.shape[1]:
            past = now + torch.arange(-length, 0, device=now.device)  # [B, K]
            before = _Picker(row, length + past.clamp(max=-1))(self.history, agents)
            within = _Picker(row, past.clamp(min=0))(self.obs, agents)
            history = torch.where((past < 0)[..., None, None], before, within)
            episode = torch.nn.functional.pad(~self.played[row], (1, 0)).cumsum(1)
            earlier = episode.gather(1, past.clamp(min=0)) < episode.gather(1, now)
            history = history.masked_fill(earlier[..., None, None], 0)
        elif agents is not None:
            history = history[:, :, : agents.shape[1]]
        batch = self._gathered(row, torch.cat([now, now + 1], 1), agents, history)
        batch.others = tuple(other.single_steps(row, time) for other in self.others)
        return batch

    def _gathered(
        self, row: Tensor, frames: Tensor, agents: Tensor | None, history: Tensor
    ) -> "Batch":
        pickers = {FRAME_FIELDS: _Picker(row, frames), STEP_FIELDS: _Picker(row, frames[:, :-1])}
        picked: dict[str, Any] = {
            name: pick(tensor, None if name in _WHOLE_TEAM else agents)
            for names, pick in pickers.items()
            for name, tensor in self._fields(names).items()
        }
        memory = self.memory[row] if agents is None else self.memory[row.unsqueeze(1), agents]
        extras = {name: pickers[STEP_FIELDS](each, agents) for name, each in self.extras.items()}
        return Batch(**picked, extras=extras, history=history, memory=memory, agents=agents)


class _Picker:
    """tensor[row, time, agents], for row [B] and time [B or 1, T], in tensors of one length."""

    def __init__(self, row: Tensor, time: Tensor) -> None:
        self._row, self._time, self._shape = row.unsqueeze(1), time, (len(row), time.shape[1])
        self._flat: Tensor | None = None

    def __call__(self, tensor: Tensor, agents: Tensor | None) -> Tensor:
        """`agents` is [B, N], or None for all."""
        if agents is not None:
            return tensor[self._row.unsqueeze(2), self._time.unsqueeze(2), agents.unsqueeze(1)]
        shape = self._shape + tensor.shape[2:]
        if not tensor.numel():
            return tensor.new_empty(shape)
        if self._flat is None:  # this copies whole frames, where indexing goes entry by entry
            self._flat = (self._row * tensor.shape[1] + self._time).flatten()
        return tensor.flatten(0, 1).index_select(0, self._flat).view(shape)


def join(batches: Sequence[Batch]) -> Batch:
    """The rows of all `batches`, padded to the longest."""
    if len(batches) == 1:
        return batches[0]
    steps = max(batch.steps for batch in batches)
    return map_tensors(lambda *parts: torch.cat(parts), *(each.resized(steps) for each in batches))
