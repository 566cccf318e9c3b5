"""Learning curves over seeds, from the metrics files."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from marl_rllib.experiment.stage_settings import SCORED_AT
from marl_rllib.report import stats
from marl_rllib.report.records import Record
from marl_rllib.report.stats import Array, Band
from marl_rllib.report.tasks import Variant

MOST_POINTS = 200


@dataclass(frozen=True)
class Curve:
    steps: Array  # [points]
    seconds: Array  # [points] the mean time that seeds took to get there
    seeds: Array  # [seeds, points] NaN where a seed has no value
    band: Band  # its interval is NaN where a seed is missing
    stage_starts: tuple[float, ...] = ()  # steps, as the mean over the seeds that got there

    @property
    def whole(self) -> Array:
        """The mean where every seed has a value, and NaN elsewhere."""
        return np.where(np.isnan(self.seeds).any(0), np.nan, self.band.value)


def spaced(values: Array, most: int) -> Array:
    """So many rows, evenly chosen, with the first and the last."""
    chosen = np.linspace(0, len(values) - 1, min(len(values), most)).round().astype(int)
    return np.take(values, chosen, axis=0)


def points(record: Record, metric: str) -> Array:
    """[3, points] steps, seconds and values."""
    step = SCORED_AT if metric.startswith("evaluation/") else "env_steps"
    by_step = {  # learning from data takes no steps, so its last row stands for it
        row.get(step, row["env_steps"]): (row["seconds"], row[metric])
        for row in record.rows
        if row.keys() >= {"env_steps", "seconds", metric}
    }
    return np.array([[at, *rest] for at, rest in by_step.items()], dtype=float).reshape(-1, 3).T


def curve_of(method: Variant, metric: str) -> Curve | None:
    """Seeds are interpolated onto the same steps, and never carried beyond their own last."""
    logged = [each for record in method.records if (each := points(record, metric)).size]
    if not logged:
        return None
    steps = spaced(np.unique(np.concatenate([each[0] for each in logged])), MOST_POINTS)
    seconds, seeds = (
        np.array([np.interp(steps, each[0], each[row], np.nan, np.nan) for each in logged])
        for row in (1, 2)
    )
    band = stats.mean_curve(seeds)._replace(value=np.nanmean(seeds, axis=0))
    # Time would run backwards where a slow seed ends.
    times = np.maximum.accumulate(np.nanmean(seconds, axis=0))
    return Curve(steps, times, seeds, band, _stage_starts(method))


def _stage_starts(method: Variant) -> tuple[float, ...]:
    starts: dict[float, list[float]] = {}
    for record in method.records:
        for before, row in pairwise(row for row in record.rows if "stage" in row):
            if row["stage"] != before["stage"]:
                starts.setdefault(row["stage"], []).append(before["env_steps"])
    return tuple(float(np.mean(each)) for each in starts.values())
