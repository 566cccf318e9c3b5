"""One collection as the copies played it, and the same again as if they had played in step."""

from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from marl_rllib.compiling.numpy_forms import Array
from marl_rllib.envs.protocol import BatchedEnv, Observation, Step
from marl_rllib.envs.python.env import as_observation, as_step
from marl_rllib.envs.python.frames import Frames
from marl_rllib.policy.team import Act, Memory
from marl_rllib.training.paced.deciding import Decider
from marl_rllib.trees import map_tensors


class _Sequences:
    """Notes which rows of a growing table belong to each copy, in order."""

    def __init__(self, copies: int) -> None:
        self._rows: list[list[int]] = [[] for _ in range(copies)]
        self._size = 0

    def add(self, group: range, steps: list[list[int]]) -> None:
        """A row for each of the `group`'s copies at each step. Only those listed have news."""
        for copies in steps:
            for copy in copies:
                self._rows[group.start + copy].append(self._size + copy)
            self._size += len(group)

    def as_array(self) -> NDArray[np.int64]:
        """[E, longest + 1], in which each copy's last row is repeated."""
        longest = max(map(len, self._rows))
        return np.array([own + own[-1:] * (longest + 1 - len(own)) for own in self._rows])


class Recording:
    def __init__(self, copies: int) -> None:
        self.frames: list[Frames] = []  # the results of resets and steps
        self.decisions: list[list[Array]] = []
        self.frame_rows, self.choice_rows = _Sequences(copies), _Sequences(copies)
        self.seconds: list[float] = []  # that each group took, once it has played its part

    def add_reset(self, group: range, copies: list[int], frames: Frames) -> None:
        self.frames.append(frames)
        self.frame_rows.add(group, [copies])

    def add_steps(
        self, group: range, copies: list[list[int]], decisions: list[Array], frames: Frames
    ) -> None:
        """`copies` took each step. The steps' decisions lie end to end, as do their frames."""
        self.frames.append(frames)
        self.frame_rows.add(group, copies)
        self.decisions.append(decisions)
        self.choice_rows.add(group, copies)


class Playback(BatchedEnv):
    """Gives each copy's recorded frames in turn, and its `acts` give the recorded choices."""

    can_pause = runs_controllers = True  # their advice is in the frames

    def __init__(self, like: BatchedEnv, teams: list[str]) -> None:
        self.spec, self.copies, self.device = like.spec, like.copies, like.device
        self.reductions, self.won_by_survival = like.reductions, like.won_by_survival
        self.summed_infos = like.summed_infos
        self.acts: dict[str, Act] = {team: partial(self._recorded_act, team) for team in teams}
        self._everyone = np.arange(self.copies)
        self._latest: Frames | None = None

    def load(self, recording: Recording, decider: Decider) -> None:
        """Its first rows hold the frames that the last recording ended on."""
        earlier = [] if self._latest is None else [self._latest]
        self._frames = Frames.join([*earlier, *recording.frames])
        self._frame_rows = recording.frame_rows.as_array() + self.copies * len(earlier)
        self._shown = self._everyone.copy()
        joined = map(np.concatenate, zip(*recording.decisions, strict=True))
        self._choices = decider.by_team(list(map(torch.from_numpy, joined)))
        self._choice_rows = recording.choice_rows.as_array()
        self._frames_given, self._choices_given = np.zeros((2, self.copies), np.int64)

    def _recorded_act(
        self, team: str, seen: object, memory: Memory, *_: object
    ) -> tuple[Tensor, Memory]:
        rows = torch.from_numpy(self._choice_rows[self._everyone, self._choices_given])
        return map_tensors(lambda each: each.index_select(0, rows), self._choices[team])

    def _advance(self, mask: Tensor | None) -> tuple[Frames, NDArray[np.bool_]]:
        moved = np.ones(self.copies, bool) if mask is None else mask.numpy()
        self._shown[moved] = self._frame_rows[self._everyone, self._frames_given][moved]
        self._frames_given += moved
        self._latest = self._frames.take(self._shown)
        self._latest.forget_outcomes(~moved)
        return self._latest, moved

    def seed(self, seed: int) -> None:
        """The copies that played had their own."""

    def reset(self, mask: Tensor | None = None) -> Observation:
        return as_observation(self._advance(mask)[0], self)

    def step(self, action: Tensor) -> Step:
        return self.step_only(action, None)

    def step_only(self, action: Tensor, mask: Tensor | None) -> Step:
        frames, moved = self._advance(mask)
        self._choices_given += moved
        return as_step(frames, self)
