"""Writing a trial's metrics and policies."""

import math
import time
from collections.abc import Sequence
from numbers import Real
from typing import Any

from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, LEARNER_RESULTS
from ray.tune.utils import flatten_dict

from marl_rllib.experiment.stage_settings import SCORED_AT
from marl_rllib.policy import store
from marl_rllib.policy.weight_files import header_of, saved_steps, weights_file
from marl_rllib.rllib.algorithm import MARLAlgorithm
from marl_rllib.rllib.learner import JointLearner
from marl_rllib.runs import repair
from marl_rllib.runs.cut_scores import SCORE, Score
from marl_rllib.runs.trial import DATA_UPDATES, Trial, progress
from marl_rllib.storage import Place, RemotePath
from marl_rllib.tracking.events import EventFile

SECONDS_BETWEEN_UPLOADS = 15
_COUNTERS = ("env_steps", DATA_UPDATES, "episodes", "episode_steps", "stage")
_RLLIB_OWN = ("episode_return_mean", "episode_len_mean", "num_env_steps_sampled_lifetime")
_RLLIB_SECTIONS = ("config", "timers", "fault_tolerance", "env_runner_group", "evaluation", "perf")


def metrics_row(result: dict[str, Any]) -> dict[str, float]:
    """A result's flat metrics, then what callbacks logged, under `custom/`."""
    row = {name: result[name] for name in _COUNTERS if name in result}
    row["seconds"] = result["time_total_s"]
    row |= {name: value for name, value in result.items() if "/" in name}
    sections = {name: value for name, value in result.items() if isinstance(value, dict)}
    for name, value in flatten_dict(sections).items():
        section, _, rest = name.partition("/")
        if section not in _RLLIB_SECTIONS and not rest.startswith(_RLLIB_OWN):
            logged_as = rest if section in (LEARNER_RESULTS, ENV_RUNNER_RESULTS) else name
            row[f"custom/{logged_as}"] = value
    finite = {k: v for k, v in row.items() if isinstance(v, Real) and math.isfinite(v)}
    return {name: v if isinstance(v, int) else float(v) for name, v in finite.items()}


def _step_of(file: Place) -> int:
    return int(header_of(file.read_bytes())["env_steps"])


class Recorder:
    """Goes on from the algorithm's step. What a lost stretch after it wrote is removed.

    At step 0, all that was written before is set aside. `notices` say what was done.
    """

    def __init__(self, trial: Trial, algorithm: MARLAlgorithm, keep: int, since: int = 0) -> None:
        """Only the policies after step `since`, when the stage began, compete to be best."""
        self._trial, self._algorithm, self._keep = trial, algorithm, keep
        folder, plan = trial.policy_folder, algorithm.plan
        self.notices = (repair.repair_metrics if algorithm.progress else repair.start_afresh)(trial)
        store.write_description(folder, plan.spec, plan.describe_teams(), plan.env.wrappers)
        self.rows = [row for row in trial.metrics() if progress(row) <= algorithm.progress]
        self._written, self._flushed = 0, -math.inf
        self._events = EventFile(trial.path, algorithm.progress)
        self.notices += repair.repair_best(trial, plan.has_fixed_opponents)
        self.best = self._score_of(weights_file(folder, "best"), since)
        for step in saved_steps(folder):
            if step > algorithm.position:
                weights_file(folder, f"step-{step}").unlink()
        for partial in folder.glob(".*.partial"):
            partial.unlink()
        if algorithm.progress:  # it may have no more to train, and `last` may be damaged
            self.write_last()

    def _score_of(self, policy: Place, since: int) -> Score | None:
        if (score := repair.score_of(policy)) == -math.inf or (step := _step_of(policy)) <= (
            since or -1
        ):
            return None
        # It may be from the lost stretch, whose rows are still in the file.
        rows = (
            row for row in self._trial.metrics() if row.get(SCORED_AT, row["env_steps"]) == step
        )
        scores = [Score.of(row, SCORE) for row in rows if SCORE in row]
        return scores[-1]._replace(value=score) if scores else Score(score, cut=False)

    def add(self, result: dict[str, Any]) -> None:
        self.rows.append(metrics_row(result))
        self._events.add(self.rows[-1])
        names, score = ["last"], result.get(SCORE)
        if score is not None:
            names.append(f"step-{self._algorithm.position}")
            new = Score.of(self.rows[-1] | {SCORE: score}, SCORE)
            is_best = self.best is None or new.beats(self.best)
            # Against an opponent that learns, the highest return may only mark its weakest moment.
            if is_best or not (self._algorithm.plan.has_fixed_opponents or new.over):
                self.best = new
                names.append("best")
        wait = SECONDS_BETWEEN_UPLOADS if isinstance(self._trial.path, RemotePath) else 0
        if score is not None or time.monotonic() - self._flushed >= wait:
            self.flush(names, score)

    def flush(self, names: Sequence[str] = ("last",), score: float | None = None) -> None:
        if self._written == len(self.rows):
            return
        self._write(names, score)
        self._flushed = time.monotonic()

    def write_last(self) -> None:
        """Also amid an iteration, when there is no new row."""
        self._write(["last"], None)

    def _write(self, names: Sequence[str], score: float | None) -> None:
        folder, algorithm = self._trial.policy_folder, self._algorithm
        if score is not None and (scored := algorithm.evaluating.scored):
            # They are named for the row that has their score, and trained up to an earlier one.
            store.write_weights(folder, list(names[1:]), scored.weights, scored.env_steps, score)
            names, own_score = ["last"], None
        else:
            own_score = score
        weights = algorithm.on_learner(JointLearner.weights)
        store.write_weights(folder, list(names), weights, algorithm.env_steps, own_score)
        if score is not None:
            for old in saved_steps(folder)[::-1][self._keep :]:
                weights_file(folder, f"step-{old}").unlink()
        self._trial.write_metrics(self.rows, self._written)
        self._events.flush()
        self._written = len(self.rows)
