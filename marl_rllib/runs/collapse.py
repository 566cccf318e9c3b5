"""Telling a score that has fallen far below its best from one that only wavers."""

import math
from collections.abc import Sequence

from marl_rllib.runs.cut_scores import CUT_FRACTION, OVER_LIMIT, SCORE
from marl_rllib.runs.trial import Row

DEVIATION = "evaluation/return/std"
SHARE_LOST = 0.5  # of all that the run had gained
STANDARD_ERRORS = 4


def fall_from_best(rows: Sequence[Row], episodes: int) -> str:
    """A sentence if the last evaluation, of so many `episodes`, is far below the stage's best.

    What was gained is counted from the lowest return before the best, in training too.
    """
    rows = [row for row in rows if row.get("stage") == rows[-1].get("stage")]
    scored = [row for row in rows if SCORE in row and not row.keys() & {CUT_FRACTION, OVER_LIMIT}]
    if len(scored) < 2 or episodes < 2:
        return ""
    best, last = max(scored, key=lambda row: row[SCORE]), scored[-1]
    before = (row for row in rows if row["env_steps"] <= best["env_steps"])
    lowest = min(row[key] for row in before for key in (SCORE, "return/mean") if key in row)
    fall = best[SCORE] - last[SCORE]
    error = math.hypot(best.get(DEVIATION, 0), last.get(DEVIATION, 0)) / math.sqrt(episodes)
    if fall <= max(SHARE_LOST * (best[SCORE] - lowest), STANDARD_ERRORS * error):
        return ""
    return (
        f"The score has fallen to {last[SCORE]:.4g}, from {best[SCORE]:.4g} at step "
        f"{int(best['env_steps']):,}. The policy `best` is that one. A lower lr may prevent this."
    )
