"""A piece's episodes end to end, as the frames that an environment would have given."""

from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from marl_rllib.envs.spaces.numbers import Array


@dataclass(frozen=True, kw_only=True)
class Tape:
    """An episode has a frame for each step, and a final one from which no step is taken."""

    lengths: Array  # [episodes] in steps
    obs: Array  # [F, N, O]
    state: Array  # [F, S]; S is 0 if it is not read
    legal: Array  # [F, N, A]
    alive: Array  # [F, N]
    acting: Array  # [F, N]
    waiting: Array  # [F, N]
    # Of the step from each frame:
    action: Array  # [F, N] or [F, N, A], as the environment takes it
    reward: Array  # [F, N]
    terminated: Array  # [F] also where it was cut, if no final observation follows
    truncated: Array  # [F]
    ends_blindly: Array  # [episodes] it was cut, and no final observation follows

    def packed(self) -> bytes:
        return safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in vars(self).items()})

    @classmethod
    def unpacked(cls, content: bytes) -> "Tape":
        return cls(**safetensors.numpy.load(content))

    @property
    def starts(self) -> Array:
        """[episodes] the first frame of each."""
        starts: Array = np.cumsum(self.lengths + 1) - self.lengths - 1
        return starts

    @property
    def returns(self) -> Array:
        """[episodes, N]"""
        returns: Array = np.add.reduceat(self.reward.astype(np.float64), self.starts)
        return returns

    @property
    def longest_wait(self) -> int:
        """The most steps between one agent's turns."""
        frames = np.arange(len(self.waiting))[:, None]
        return int((frames - np.maximum.accumulate(frames * ~self.waiting)).max())
