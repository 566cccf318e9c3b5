"""What a team's buffer asks of a run. The plan reads this, whichever kind of buffer it is."""

import math
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class BufferNeeds:
    """Every `interval` environment steps, it gives a batch of `batch_steps` to learn from."""

    batch_steps: int
    interval: float
    epochs: int = 1  # passes over each batch
    minibatches: int = 1  # gradient steps in each pass
    replay_steps: int = 0  # the old steps that it keeps, or as many as fit in `replay_bytes`
    replay_bytes: float = math.inf
    half_images: bool = False  # whether it keeps images in 16 bits
    prioritized: bool = False

    @property
    def on_policy(self) -> bool:
        """Whether each batch must be fresh from the current policy."""
        return not self.replay_steps

    @property
    def updates_per_batch(self) -> int:
        return self.epochs * self.minibatches

    def replay_rows(self, row_steps: int, row_bytes: float) -> int:
        return int(min(math.ceil(self.replay_steps / row_steps), self.replay_bytes / row_bytes))
