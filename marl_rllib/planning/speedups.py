"""Whether a run is long enough to compile. That is counted and never timed, so that it repeats."""

from collections.abc import Mapping

from marl_rllib.algorithms.registry import ALL_ALGORITHMS
from marl_rllib.compiling.compiled import Speedups
from marl_rllib.planning.settings import TrialSettings
from marl_rllib.planning.teams import Team

# Compiling takes about half a minute for each team that learns. It then saves a millisecond or two
# on each call of a graph: a gradient step, or a step of all copies of a built-in environment.
LEAST_CALLS = 20_000
LONG_RUN_STEPS = 2_000_000  # such a run can spare the time, and its few calls may be large


def speedups(
    trial: TrialSettings, traceable: bool, teams: Mapping[str, Team], copies: int, updates: int = 0
) -> Speedups:
    """`updates` are those of a run that takes no steps."""
    asked = trial.resources
    # A user's code may hold Python values that change, which a graph would freeze.
    built_in = all(
        team.algorithm in (None, *ALL_ALGORITHMS)
        and ":" not in getattr(team.settings, "mixer", "")
        and not any(it.blueprint and it.blueprint.has_own_code for it in (team, *team.members))
        for team in teams.values()
    )
    # Without `steps`, a caller in Python may stop at any time.
    steps = trial.steps if "steps" in trial.model_fields_set else 0
    learning = [team for team in teams.values() if team.learns]
    calls = sum(steps / _steps_per_update(team) + updates for team in learning)
    if traceable:
        calls += steps / copies
    is_long = calls >= LEAST_CALLS * len(learning) or steps >= LONG_RUN_STEPS
    repays = built_in and not asked.gpus and is_long
    compiles = repays if asked.compile is None else asked.compile
    graphs = built_in if asked.cuda_graphs is None else asked.cuda_graphs
    return Speedups(compiles, graphs and asked.learners <= 1, asked.bf16, built_in)


def _steps_per_update(team: Team) -> float:
    return team.buffer_needs.interval / team.buffer_needs.updates_per_batch
