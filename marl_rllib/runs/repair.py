"""Clearing a trial's folder for training to go on. Nothing of worth is deleted."""

import math
from contextlib import suppress
from itertools import count

from marl_rllib.files import DamagedFile, write_atomically
from marl_rllib.policy.weight_files import (
    fault_of,
    header_of,
    read_whole,
    saved_steps,
    weights_file,
)
from marl_rllib.runs.cut_scores import SCORE, Score
from marl_rllib.runs.layout import METRICS
from marl_rllib.runs.trial import Trial
from marl_rllib.storage import Place, RemotePath


def set_aside(trial: Trial, *paths: Place) -> Place:
    """Moves a trial's files and folders into a new folder of the run's, which it returns."""
    names = (trial.path.parent.parent / "set-aside" / f"{trial.name}-{n}" for n in count(1))
    folder = next(each for each in names if not each.exists())
    folder.mkdir(parents=True)
    for path in paths:
        _move(path, folder / path.name)
    return folder


def _move(source: Place, target: Place) -> None:
    if not isinstance(source, RemotePath):
        source.rename(str(target))
    elif source.is_dir():
        for each in source.iterdir():
            _move(each, target / each.name)
    else:
        target.write_bytes(source.read_bytes())
        source.unlink()


def start_afresh(trial: Trial) -> list[str]:
    """Sets aside what an earlier start recorded, and says so."""
    policies = [trial.policy_folder] if any(trial.policy_folder.glob("*.safetensors")) else []
    if not (paths := [*policies, *trial.path.glob(METRICS)]):
        return []
    folder = set_aside(trial, *paths, *trial.path.glob("events.out.*"))
    return [
        "It has no checkpoint, and so starts again from step 0. "
        f"Its earlier policies and metrics are now in {folder}"
    ]


def repair_metrics(trial: Trial) -> list[str]:
    """Keeps the rows that can be read."""
    if not trial.bad_lines():
        return []
    rows, folder = list(trial.metrics()), set_aside(trial, trial.path / METRICS)
    trial.write_metrics(rows)
    return [f"The {METRICS} with the damaged lines is now in {folder}."]


def repair_best(trial: Trial, by_score: bool) -> list[str]:
    """Replaces a damaged `best` with the best, or else the latest, of the evaluations' policies."""
    folder = trial.policy_folder
    if not (fault := fault_of(best := weights_file(folder, "best"))):
        return []
    rows = {row["env_steps"]: row for row in trial.metrics() if SCORE in row}
    step, top = None, None
    for each in saved_steps(folder):
        value = score_of(weights_file(folder, f"step-{each}"))
        score = Score.of(rows.get(each, {}) | {SCORE: value}, SCORE)
        is_latest = not (by_score or score.over)
        if value > -math.inf and (top is None or is_latest or score.beats(top)):
            step, top = each, score
    notices = [f"{fault} It is now in {set_aside(trial, best)}."]
    if step is not None:
        write_atomically(best, weights_file(folder, f"step-{step}").read_bytes())
        notices.append(f"The policy of step {step:,} takes its place.")
    return notices


def score_of(file: Place) -> float:
    """Its evaluation's, if it is whole and has one."""
    with suppress(DamagedFile, KeyError):
        return float(header_of(read_whole(file))["score"])
    return -math.inf
