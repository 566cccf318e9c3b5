"""Whether compiling repays its start-up. It is reckoned and never timed, so that a run repeats."""

from collections.abc import Mapping

from marl_rllib.algorithms.registry import ALGORITHMS
from marl_rllib.algorithms.settings import FreshSettings, ReplaySettings
from marl_rllib.compiling.compiled import Speedups
from marl_rllib.networks.attention import MOST_FUSED
from marl_rllib.planning.settings import TrialSettings
from marl_rllib.planning.teams import Team

# Seconds on one core: to compile with an empty cache, and what is then saved by each...
START_UP = 30
GRADIENT_STEP = 1e-3
OBSERVED_VALUE, ACTION = 2e-9, 4e-8  # of an agent's step in a minibatch
ATTENDED = 6e-7  # and of each entity or team-mate that it attends to there
POLICY_STEP = 2e-4  # of all copies
ENVIRONMENT_STEP = 8e-4  # of all copies, if it is traced with the policy


def speedups(
    trial: TrialSettings, traceable: bool, teams: Mapping[str, Team], copies: int
) -> Speedups:
    asked = trial.resources
    # A user's code may hold Python values that change, which a graph would freeze.
    built_in = all(
        team.algorithm in (None, *ALGORITHMS)
        and ":" not in getattr(team.settings, "mixer", "")
        and not (team.blueprint and team.blueprint.has_own_code)
        for team in teams.values()
    )
    learning = [team for team in teams.values() if team.learns]
    per_step = (POLICY_STEP * len(teams) + ENVIRONMENT_STEP * traceable) / copies
    per_step += sum(map(_saved_in_learning, learning))
    # Without `steps`, a caller in Python may stop at any time.
    saved = per_step * trial.steps * ("steps" in trial.model_fields_set)
    repays = built_in and not asked.gpus and saved >= START_UP * len(learning)
    compiles = repays if asked.compile is None else asked.compile
    graphs = built_in if asked.cuda_graphs is None else asked.cuda_graphs
    return Speedups(compiles, graphs and asked.learners <= 1, asked.bf16, built_in)


def _saved_in_learning(team: Team) -> float:
    """Per environment step."""
    settings, spec = team.settings, team.spec
    assert isinstance(settings, FreshSettings | ReplaySettings) and settings.batch_steps
    if isinstance(settings, FreshSettings):
        size = settings.batch_steps / settings.minibatches
        interval = size / settings.epochs
    else:
        size, interval = settings.batch_steps, settings.steps_per_update or 1
    each = OBSERVED_VALUE * spec.obs_size + ACTION * spec.action_size
    if settings.encoder == "attention" and (entities := spec.entities):
        each += ATTENDED * sum(map(entities.count, entities.kinds))
    if team.blueprint and team.blueprint.transformer_blocks:
        each += 3 * ATTENDED * team.blueprint.transformer_blocks * min(spec.size, MOST_FUSED)
    if settings.communication != "none" or settings.attends_for_state:
        each += ATTENDED * min(spec.size, MOST_FUSED)
    phases = 2 if hasattr(settings, "critic_lr") else 1
    return phases * (GRADIENT_STEP + size * settings.agents_per_row(spec) * each) / interval
