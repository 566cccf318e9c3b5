"""Telling a score that has fallen far below its best from one that only wavers."""

import math
from collections.abc import Sequence

from marl_rllib.runs.cut_scores import CUT_FRACTION
from marl_rllib.runs.trial import Row

MEAN, DEVIATION = "evaluation/return/mean", "evaluation/return/std"
SHARE_LOST = 0.5  # of all that the run had gained
STANDARD_ERRORS = 4


def fall_from_best(rows: Sequence[Row], episodes: int) -> str:
    """A sentence if the last evaluation, of so many `episodes`, is far below the stage's best.

    What was gained is counted from the lowest return before the best, in training too.
    """
    rows = [row for row in rows if row.get("stage") == rows[-1].get("stage")]
    scored = [row for row in rows if MEAN in row and CUT_FRACTION not in row]
    if len(scored) < 2 or episodes < 2:
        return ""
    best, last = max(scored, key=lambda row: row[MEAN]), scored[-1]
    before = (row for row in rows if row["env_steps"] <= best["env_steps"])
    lowest = min(row[key] for row in before for key in (MEAN, "return/mean") if key in row)
    fall = best[MEAN] - last[MEAN]
    error = math.hypot(best.get(DEVIATION, 0), last.get(DEVIATION, 0)) / math.sqrt(episodes)
    if fall <= max(SHARE_LOST * (best[MEAN] - lowest), STANDARD_ERRORS * error):
        return ""
    return (
        f"The score has fallen to {last[MEAN]:.4g}, from {best[MEAN]:.4g} at step "
        f"{int(best['env_steps']):,}. The policy `best` is that one. A lower lr may prevent this."
    )
