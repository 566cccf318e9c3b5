"""Carrying decisions from row to row until the turn comes back, however long that takes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from marl_rllib.data.batch import FRAME_FIELDS, STEP_FIELDS, Batch
from marl_rllib.games.game import Move
from marl_rllib.policy.team import Memory
from marl_rllib.trees import map_tensors

Batches = dict[str, Batch]  # by team; row i is the same stretch of play in each


class OpenDecisions:
    """Puts the steps whose decisions are still open in front of each copy's next row.

    The steps between them are left out, and their rewards are added to the step before. That
    leaves a decision's return as it was: it sums all until the next turn, and is discounted once.
    """

    def __init__(self, prefix: int) -> None:
        """Each row already repeats the last `prefix` steps of the one before."""
        self._prefix = prefix
        self._carried: Batches = {}  # rows of those steps alone
        self._before_turn: dict[str, Memory] = {}  # each agent's, before its latest decision
        self._most = 0  # rows only ever grow, so that few shapes are compiled

    def get_state(self) -> dict[str, Any]:
        return {"carried": self._carried, "before_turn": self._before_turn, "most": self._most}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._carried, self._before_turn = state["carried"], state["before_turn"]
        self._most = state["most"]

    def extend(
        self, batches: Batches, moves: Sequence[Move], memories: Sequence[Mapping[str, Memory]]
    ) -> Batches:
        """One collection's rows with the carried steps. `memories` are from before each move."""
        if self._carried:
            batches = {team: _joined(self._carried[team], it) for team, it in batches.items()}
        for move, by_team in zip(moves, memories, strict=True):
            self._remember(move, by_team)
        any_team = next(iter(batches.values()))
        end = _last(any_team.played) + 1  # [E] the frame that the next collection goes on from
        cut = end - self._prefix  # and the step that its rows begin with
        keep = torch.stack([_open_steps(batch, end) for batch in batches.values()]).any(0)
        keep &= _times(keep) < cut.unsqueeze(1)
        self._most = max(self._most, int(keep.sum(1).max()))
        self._carried = {
            team: _only(batch, keep, self._most, cut, self._before_turn[team])
            for team, batch in batches.items()
            if self._most
        }
        return batches

    def _remember(self, move: Move, memories: Mapping[str, Memory]) -> None:
        for team, memory in memories.items():
            held = self._before_turn.setdefault(team, memory)
            if _has_content(memory):
                acting = move.before[team].acting
                acting = acting if move.only is None else acting & move.only.unsqueeze(1)
                self._before_turn[team] = replace(memory, **_of_agents(acting, memory, held))


def _times(steps: Tensor) -> Tensor:
    """The times of `steps` [E, T, ...], in a shape that broadcasts with it."""
    return torch.arange(steps.shape[1], device=steps.device).view(1, -1, *[1] * (steps.ndim - 2))


def _last(holds: Tensor) -> Tensor:
    """The last time at which `holds` [E, T, ...] does, or -1."""
    return torch.where(holds, _times(holds), -1).amax(1)


def _has_content(memory: Memory | Batch) -> bool:
    return bool(memory.memory.numel() or memory.history.numel())


def _of_agents(agents: Tensor, theirs: Memory | Batch, others: Memory | Batch) -> dict[str, Any]:
    """What rows begin with: `theirs` for the `agents` [E, N], and else `others`."""
    return {
        "memory": torch.where(agents[:, :, None], theirs.memory, others.memory),
        "history": torch.where(agents[:, None, :, None], theirs.history, others.history),
    }


def _open_steps(batch: Batch, end: Tensor) -> Tensor:
    """[E, T] the steps at which an agent, or the team as one, made a decision that is open."""
    assert batch.waiting is not None
    team_acts = batch.acting.any(-1, keepdim=True)
    acting = torch.cat([batch.acting, team_acts], -1)
    waiting = torch.cat([batch.waiting, batch.waiting.any(-1, keepdim=True) & ~team_acts], -1)
    rows, episode = torch.arange(batch.rows, device=end.device), batch.episode
    so_far = (_times(episode) <= end.unsqueeze(1)) & (episode == episode[rows, end].unsqueeze(1))
    began = _last(~waiting & so_far.unsqueeze(-1))  # [E, N + 1] the frame before each wait
    goes_on = ~(batch.terminated | batch.truncated)[rows, end - 1]
    is_open = waiting[rows, end] & goes_on.unsqueeze(1)
    decided = acting & (_times(acting) == began.unsqueeze(1)) & is_open.unsqueeze(1)
    return decided.any(-1)[:, :-1]


def _picked(tensor: Tensor, times: Tensor) -> Tensor:
    """From [E, T, ...] to [E, S, ...], at `times` [E, S]."""
    return tensor[torch.arange(len(times), device=times.device).unsqueeze(1), times]


def _timed_fields(batch: Batch) -> dict[str, Tensor]:
    values = {name: getattr(batch, name) for name in FRAME_FIELDS + STEP_FIELDS}
    return {name: value for name, value in values.items() if value is not None}


def _only(batch: Batch, keep: Tensor, slots: int, cut: Tensor, before_turn: Memory) -> Batch:
    """Rows of the steps in `keep` [E, T], padded to `slots` steps and as many frames."""
    times = (~keep).argsort(dim=1, stable=True)[:, :slots]
    kept = keep.gather(1, times)
    fields: dict[str, Any] = {n: _picked(it, times) for n, it in _timed_fields(batch).items()}
    only = replace(batch, **fields)
    only.played, only.valid = kept, torch.zeros_like(kept)
    only.terminated = only.truncated = only.valid

    ends = torch.where(pad(kept[:, 1:], (0, 1)), times.roll(-1, 1), cut.clamp(min=0).unsqueeze(1))

    def added_up(paid: Tensor) -> Tensor:
        before = pad(paid.double().cumsum(1), (0, 0, 1, 0))
        return (_picked(before, ends) - _picked(before, times)).float()

    only.reward, only.extras = map_tensors(added_up, (batch.reward, batch.extras))
    only.memory, only.history = before_turn.memory, before_turn.history

    only.acting = only.acting & kept.unsqueeze(-1)
    if _has_content(batch):  # those who have moved again since must not remember these steps twice
        assert only.waiting is not None
        latest = _last(batch.acting[:, :-1] & batch.played.unsqueeze(-1))
        moved_again = only.acting & (times.unsqueeze(-1) != latest.unsqueeze(1))
        only.acting, only.waiting = only.acting & ~moved_again, only.waiting | moved_again
    return only


def _joined(carried: Batch, batch: Batch) -> Batch:
    """Each row of `batch` straight after its carried steps, with the padding at the end."""
    slots, count = carried.steps, carried.played.sum(1, keepdim=True)

    def joined(first: Tensor, own: Tensor) -> Tensor:
        both = torch.cat([first, own, torch.zeros_like(own[:, :1])], 1)
        time = torch.arange(slots + own.shape[1], device=count.device)
        source = torch.where(time < count, time, time - count + slots)
        return _picked(both, source.clamp(max=both.shape[1] - 1))

    timed = [_timed_fields(each) | {"extras": each.extras} for each in (carried, batch)]
    fields: dict[str, Any] = map_tensors(joined, *timed)
    return replace(batch, **fields, **_of_agents(carried.acting.any(1), carried, batch))
