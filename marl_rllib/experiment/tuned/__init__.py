"""The settings that we tuned on the benchmarks, in one file for each suite and algorithm."""

import re
from pathlib import Path

from marl_rllib.experiment.schema import Experiment

FILES = {file.stem: file for file in sorted(Path(__file__).parent.glob("*.yaml"))}
ORIGIN = "From the suite's tuned settings, which `tuned: false` leaves out"
# A key that the user gives, and the tuned one that would contradict it or take its place.
RIVALS = {
    "evaluation.steps": ("evaluation", "episodes"),
    "algorithm.replay_gib": ("algorithm", "replay_steps"),
}
_SUITE = re.compile(r"(smax|vmas|mamujoco)/|batched/(lbf|rware)-", re.IGNORECASE)


def file_for(experiment: Experiment) -> Path | None:
    """None also for a sweep whose trials would need different files."""

    def values(section: str, key: str, given: str) -> list[str]:
        names = experiment.tune.space.keys() & {section, f"{section}.{key}"}
        swept = [it for name in names for it in experiment.tune.space[name].values]
        return [str(it.get(key, given) if isinstance(it, dict) else it) for it in swept] or [given]

    sweeps_presets = any(key.endswith("algorithm.preset") for key in experiment.tune.space)
    if experiment.has_preset or sweeps_presets or not experiment.tuned or experiment.fallbacks:
        return None
    suites = [_SUITE.match(each) for each in values("env", "id", experiment.env.id)]
    files = {
        suite and FILES.get(f"{suite[1] or suite[2]}_{name}".lower())
        for suite in suites
        for name in values("algorithm", "name", experiment.algorithm_name)
    }
    return files.pop() if len(files) == 1 else None
