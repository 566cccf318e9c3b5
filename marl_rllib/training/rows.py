"""A stretch of play, packed into one row for each copy."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from marl_rllib.data.batch import TeamObservation
from marl_rllib.games.game import Move
from marl_rllib.trees import Tree, map_tensors


class Rows:
    """E rows of `prefix` steps from the `old` moves, and then `steps` steps from the `new` ones.

    The step after an episode's end is left blank, and so are those that the moves do not fill.
    """

    def __init__(self, old: list[Move], new: list[Move], prefix: int, steps: int) -> None:
        self.moves = moves = old + new
        blank, length = len(moves), prefix + steps
        everyone = torch.ones_like(moves[0].terminated)
        took = torch.stack([everyone if move.only is None else move.only for move in moves], 1)
        ends = torch.stack([move.terminated for move in moves], 1)  # [E, moves]
        ends |= torch.stack([move.truncated for move in moves], 1)
        size = took.long() + ends
        time = size.cumsum(1) - size
        time = time - time[:, len(old), None] + prefix
        time = torch.where(took & (time >= 0), time, length)  # the others go to a spare column
        order = torch.arange(blank, device=time.device).expand_as(time)
        self._move = time.new_full((len(time), length + 1), blank).scatter_(1, time, order)[:, :-1]
        self.played = self._move < blank
        self.valid = self.played & (self._move >= len(old))
        if any(move.lost is not None for move in moves):
            self.valid &= ~self.steps([~everyone if it.lost is None else it.lost for it in moves])
        self.reward = self.steps([move.reward for move in moves])
        self.terminated = self.steps([move.terminated for move in moves])
        self.truncated = self.steps([move.truncated for move in moves])

        # A move's `after` is the next one's `before` unless a copy was reset, so stack each once.
        frames = {id(each): each for move in moves for each in (move.before, move.after)}
        position = {key: index for index, key in enumerate(frames)}
        if len(frames) == 2 * blank:  # as on a GPU, where copying a list to it would be a wait
            pairs = torch.arange(2 * blank + 2, device=time.device).clamp(max=2 * blank)
        else:
            found = [position[id(each)] for move in moves for each in (move.before, move.after)]
            pairs = torch.tensor([*found, len(frames), len(frames)], device=time.device)
        before, after = pairs.view(-1, 2).unbind(1)
        leaving, arriving = (pad(self._move, side, value=blank) for side in ((0, 1), (1, 0)))
        self._frames = list(frames.values())
        self._frame = torch.where(leaving < blank, before[leaving], after[arriving])

    def steps(self, tensors: Sequence[Tensor]) -> Tensor:
        """[E, T, ...] from a tensor [E, ...] for each move."""
        return _gathered(tensors, self._move)

    def observations(self, team: str, with_state: bool) -> TeamObservation:
        """[E, T+1, ...]"""
        frames = [frame[team] for frame in self._frames]
        if not with_state:
            frames = [replace(frame, state=frame.state[:, :0]) for frame in frames]
        return map_tensors(lambda *tensors: _gathered(tensors, self._frame), *frames)

    def at_start(self, trees: Sequence[Tree]) -> Tree:
        """What held before each row's first step, from what did before each of the first moves."""
        move = self._move[:, :1].clamp(max=len(trees))
        return map_tensors(lambda *tensors: _gathered(tensors, move)[:, 0], *trees)


def _gathered(tensors: Sequence[Tensor], index: Tensor) -> Tensor:
    """From tensors [E, ...] to [E, T, ...]. `index` [E, T] says which; past the last are zeros."""
    copies = len(index)
    flat = index * copies + torch.arange(copies, device=index.device).unsqueeze(1)
    joined = torch.cat([*tensors, torch.zeros_like(tensors[0])])
    return torch.unflatten(joined.index_select(0, flat.flatten()), 0, index.shape)
