"""The callback, inside each trial, that writes its metrics and policies."""

import math
from numbers import Real
from pathlib import Path
from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.utils.metrics import ENV_RUNNER_RESULTS, LEARNER_RESULTS
from ray.tune.utils import flatten_dict

from marl_rllib.policy import store
from marl_rllib.rllib.learner import JointLearner
from marl_rllib.runs.folder import Trial, trial_name

SCORE = "evaluation/return/mean"
_COUNTERS = ("env_steps", "episodes", "episode_steps")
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
            row[f"custom/{rest if section in (LEARNER_RESULTS, ENV_RUNNER_RESULTS) else name}"] = (
                value
            )
    finite = {k: v for k, v in row.items() if isinstance(v, Real) and math.isfinite(v)}
    return {name: v if isinstance(v, int) else float(v) for name, v in finite.items()}


class Recorder(RLlibCallback):
    def __init__(self, run: Path, keep: int) -> None:
        self._run, self._keep = run, keep
        self._best = -math.inf

    def on_algorithm_init(self, *, algorithm: Any, **kwargs: Any) -> None:
        plan = algorithm.plan
        self._trial = Trial.of(self._run, trial_name(plan.seed))
        store.write_description(self._trial.policy_folder, plan.spec, plan.describe_teams())

    def on_train_result(self, *, algorithm: Any, result: dict[str, Any], **kwargs: Any) -> None:
        folder, steps, names = self._trial.policy_folder, result["env_steps"], ["last"]
        if SCORE in result:
            names.append(f"step-{steps}")
            # Against an opponent that learns, the highest return may only mark its weakest moment.
            if result[SCORE] >= self._best or not algorithm.plan.has_fixed_opponents:
                self._best = result[SCORE]
                names.append("best")
        store.write_weights(folder, names, algorithm.on_learner(JointLearner.weights), steps)
        for old in store.saved_steps(folder)[::-1][self._keep :]:
            store.weights_file(folder, f"step-{old}").unlink()
        self._trial.append_metrics(metrics_row(result))
