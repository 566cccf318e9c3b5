"""How far a W&B run has got in a trial's metrics.

W&B's `_step` counts the rows, because its API reads a history in pages of 1,000 such steps.
Version 0.2 put the environment steps there, and a run that it began counts on from its last.
"""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple


class Position(NamedTuple):
    """The last row that was sent."""

    step: int = -1
    env_steps: int = 0  # and any updates on a dataset


def on_server(last_step: int, summary: Position, env_steps: Sequence[int]) -> Position:
    """The server tells the `_step` of its last row, and the values of the row in its summary.

    After a broken upload that is an earlier row. `env_steps` are those of the trial's rows.
    """
    if summary.step >= last_step:
        return summary
    beyond_the_rows = summary == Position() and last_step >= len(env_steps)
    if summary.step == summary.env_steps or beyond_the_rows:  # as version 0.2 numbered them
        return Position(last_step, last_step)
    rows_sent = bisect_right(env_steps, summary.env_steps) + last_step - summary.step
    return Position(last_step, max(env_steps[:rows_sent], default=0))
