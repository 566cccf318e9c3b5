"""Settling a trial's plan, and checking that it can run."""

import math
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import torch

from marl_rllib.algorithms.settings import FreshSettings
from marl_rllib.envs.batched.base import FixedLengthEnv
from marl_rllib.envs.faults import gathered_doubts
from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.protocol import BatchedEnv
from marl_rllib.envs.python.copies import Copies
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError, nearest
from marl_rllib.games.game import Game
from marl_rllib.planning.common_reward import checked
from marl_rllib.planning.footprint import require_memory
from marl_rllib.planning.limits import require_feasible
from marl_rllib.planning.plan import Plan
from marl_rllib.planning.probe import PROBE_STEPS, Probe, probe, same_by_turns
from marl_rllib.planning.seating import with_enough_seats
from marl_rllib.planning.settings import TrialSettings
from marl_rllib.planning.sharing import with_processes_settled
from marl_rllib.planning.speedups import speedups
from marl_rllib.planning.survey import doubt_late_pay, earns_alone, pay_for_teams, survey
from marl_rllib.planning.teams import Team, has_winner, make_teams
from marl_rllib.policy.fitting import regrouped
from marl_rllib.policy.joint import JointPolicy, columns
from marl_rllib.seeds import seeded_globals
from marl_rllib.torch_defaults import as_we_need_them

LONGEST_WHOLE_EPISODE = 64
CUT_ROW_STEPS = 32
BURN_IN = 8
USUAL_WAIT = 8
FEWEST_EPISODES = 8
SHORTEST_RUN_BY_TURNS = 100 * PROBE_STEPS  # to repay a second probe
TRAINING_EVALUATION_STEPS = 1_000
# Over all copies, unless the user asks for more:
AGENTS_AT_ONCE = 4_096
VALUES_AT_ONCE = 2**20


def most_copies(spec: EnvSpec, with_state: bool = False) -> int:
    values = spec.size * spec.obs_size + spec.state_size * with_state
    return max(min(AGENTS_AT_ONCE // spec.size, VALUES_AT_ONCE // max(values, 1)), 1)


@as_we_need_them()
def make_plan(
    trial: TrialSettings, algorithm: Mapping[str, Any], seed: int, own_code: bool = False
) -> Plan:
    """Builds the environment, plays it at random, and settles what was left to choose.

    `algorithm` is the section, with its `name`, for teams that have none of their own.
    `own_code` says that a user's callbacks, Learner or RLModule take part.
    """
    if own_code:  # a graph would not see what they change
        asked = {key: bool(getattr(trial.resources, key)) for key in ("compile", "cuda_graphs")}
        resources = trial.resources.model_copy(update=asked)
        trial = trial.model_copy(update={"resources": resources})

    def planned(env: EnvSettings) -> Plan:
        with gathered_doubts() as doubts:
            settled = trial.model_copy(update={"env": with_processes_settled(env)})
            plan = _probed(settled, algorithm, seed)
        return replace(plan, warnings=(*doubts, *plan.warnings))

    return with_enough_seats(trial.env, planned)


def _probed(trial: TrialSettings, algorithm: Mapping[str, Any], seed: int) -> Plan:
    with seeded_globals(0, "probe"), closing(make_env(trial.env, copies=1)) as env:
        env.with_state = False
        played = survey(env, trial.env)
        if isinstance(env, Copies) and env.reseeds:
            trial = _with_env(trial, reseed=True)
        pay = pay_for_teams(env, played, trial.steps)
        teams = make_teams(env.spec, trial.teams, algorithm, played, pay, trial.steps)
        teams = {
            name: checked(it, pay.of(columns(env.spec, it.spec))) for name, it in teams.items()
        }
        members = [list(team.spec.agents) for team in teams.values()]
        if not has_winner(env, trial.env, trial.teams, members, pay):
            trial = _with_env(trial, win_by="nobody")
        for team in filter(earns_alone, teams.values()):
            if played.paid_late[columns(env.spec, team.spec)].any():
                doubt_late_pay()
        plan = _settled(trial, env, played, teams, seed)
        if trial.steps >= SHORTEST_RUN_BY_TURNS and same_by_turns(env, played):
            plan = replace(plan, by_turns=True)
        require_feasible(plan, trial.resources)
        require_memory(plan, trial.resources.memory_gib)
        _rehearse(plan, env, min(played.episode_steps or 2, PROBE_STEPS))
    if isinstance(env, Copies) and (fault := env.states.fault):
        if trial.env.state == "env":
            raise InputError(f"env.state: {fault}")
        plan = _probed(_with_env(trial, state="observations"), algorithm, seed)
        return replace(plan, no_state=fault)
    if plan.evaluation_env:
        with seeded_globals(0, "probe"), closing(make_env(plan.evaluation_env, 1)) as other:
            trained = {name: team.build_policy() for name, team in plan.teams.items()}
            policies = regrouped(trained, other.spec, "evaluation.env")
            if policies != trained or other.spec.agents != plan.spec.agents:
                specs = {name: each.spec for name, each in policies.items()}
                plan = replace(plan, evaluation_spec=other.spec, evaluation_teams=specs)
    repeats = isinstance(env, Copies) and plan.reads_state and env.states.repeats
    return replace(plan, state_repeats=repeats)


def _with_env(trial: TrialSettings, **changes: Any) -> TrialSettings:
    return trial.model_copy(update={"env": trial.env.model_copy(update=changes)})


def _rehearse(plan: Plan, env: BatchedEnv, steps: int) -> None:
    """Shows a fault in the state, or a lack of positions or neighbours, before training does."""
    env.with_state = plan.reads_state
    if env.with_state:
        probe(env, steps)
        if isinstance(env, Copies) and env.states.repeats:  # look for longer before relying on it
            probe(env)
    blueprints = (team.blueprint for team in plan.teams.values() if team.blueprint)
    if any(each.neighborhood or each.settings.communication == "graph" for each in blueprints):
        policies = {name: team.build_policy() for name, team in plan.teams.items()}
        game = Game(env, JointPolicy(plan.spec, policies, 1, torch.Generator()), seed=0)
        for _ in range(min(steps, 4)):
            game.step(explore=True)


def _settled(
    trial: TrialSettings, env: BatchedEnv, played: Probe, teams: Mapping[str, Team], seed: int
) -> Plan:
    spec, steps, rollout, evaluation = env.spec, trial.steps, trial.rollout, trial.evaluation
    batched = not isinstance(env, Copies)
    with_state = any(team.uses_state for team in teams.values())
    max_episode_steps = evaluation.max_episode_steps or TRAINING_EVALUATION_STEPS
    episode_steps = played.episode_steps or max(max_episode_steps, PROBE_STEPS)
    lengths = played.episodes.lengths.unique().tolist()
    # A collection is no larger than the smallest fresh batch, so that each team keeps its own pace.
    fresh = (team.settings for team in teams.values() if isinstance(team.settings, FreshSettings))
    batch = min((each.batch_steps for each in fresh if each.batch_steps), default=None)
    if batch and trial.resources.overlap:
        raise InputError("resources.overlap: every team that learns must do so from replay")
    if trial.resources.overlap and any(
        t.given.snapshots.weighting != "uniform" for t in teams.values()
    ):
        raise InputError(
            "resources.overlap: snapshots.weighting could not tell who played an episode"
        )
    copies = 128 if batched else 4 if trial.env.processes else 32 if batch else 16
    row_steps = episode_steps if episode_steps <= LONGEST_WHOLE_EPISODE else CUT_ROW_STEPS
    whole = lengths == [row_steps] and (not batch or row_steps <= math.ceil(batch / copies))
    if not (whole or env.can_pause or isinstance(env, FixedLengthEnv)):
        # Every row then loses as many steps as the one with the most ends. In multiples of 20,
        # that is at most one in 20 for episodes of 20 steps or more.
        row_steps = 20 if batch else 40
        copies = math.ceil(batch / 20 / math.ceil(batch / 3_200)) if batch else copies
    if batch and any(getattr(team.settings, "preset", None) for team in teams.values()):
        copies = min(copies, math.ceil(batch / row_steps))  # the papers' returns span whole rows
    copies = trial.resources.envs or max(
        min(copies, most_copies(spec, with_state)),
        trial.resources.env_runners,
        trial.resources.learners,
    )
    row_steps = min(row_steps, math.ceil(batch / copies)) if batch else row_steps
    # A decision that is open at a cut is learnt from in the next row. The prefix that it repeats
    # covers the usual waits, and OpenDecisions carries the longer ones.
    overlap = 2 * (played.longest_wait if batched else min(played.longest_wait, USUAL_WAIT))
    row_steps = rollout.steps or max(row_steps, overlap)
    if batched and row_steps < played.longest_wait:
        raise InputError(
            f"rollout.steps: should be at least {played.longest_wait}, the steps that an agent "
            f"waits for its turn (got {row_steps})"
        )
    recurrent = any(team.settings and team.settings.memories for team in teams.values())
    fits = len(lengths) == 1 and row_steps % lengths[0] == 0
    every = evaluation.every or max(steps // 20, 4 * FEWEST_EPISODES * episode_steps)
    episodes = evaluation.episodes
    if episodes is None:
        share = 20 if batched else 40  # a Python environment's steps are most of a run's time
        episodes = min(max(every // (share * episode_steps), FEWEST_EPISODES), 512)
    evaluation_copies = min(episodes or 10, copies)
    if evaluation.steps:  # few enough to finish episodes, and that all take equally many steps
        most = min(max(evaluation.steps // (2 * episode_steps), 1), copies)
        evaluation_copies = max(n for n in range(1, most + 1) if evaluation.steps % n == 0)
    return Plan(
        env=trial.env,
        spec=replace(spec, masked=played.masked),
        batched=batched,
        teams=teams,
        steps=steps,
        seed=seed,
        copies=copies,
        time_limit=played.time_limit,
        row_steps=row_steps,
        burn_in=min(max(burn_in(rollout.burn_in, teams) * recurrent, overlap), row_steps),
        episodes_per_row=row_steps // lengths[0] if fits else 0,
        evaluate_every=every,
        evaluation_episodes=episodes,
        evaluation_env=with_processes_settled(trial.evaluation_env) if evaluation.env else None,
        evaluation_steps=evaluation.steps or 0,
        evaluation_copies=evaluation_copies,
        evaluation_samples=evaluation.sample,
        max_episode_steps=max_episode_steps,
        finds_episode_steps=evaluation.max_episode_steps is None,
        no_state=env.no_state,
        won_by_survival=env.won_by_survival,
        warnings=(
            *_warnings(spec, teams, steps),
            *_unseen(trial.env, played),
            *_unread(trial.env, teams),
        ),
        speedups=speedups(trial, env, teams, copies),
    )


def burn_in(asked: int | None, teams: Mapping[str, Team]) -> int:
    """What `rollout.burn_in` comes to. An on-policy actor's stored memory is not stale."""
    if asked is not None:
        return asked
    fresh = [
        isinstance(each, FreshSettings) and getattr(each, "critic_memory", "none") == "none"
        for each in (team.settings for team in teams.values())
        if each and each.memories
    ]
    return 0 if fresh and all(fresh) else BURN_IN


def _warnings(spec: EnvSpec, teams: Mapping[str, Team], steps: int) -> Iterator[str]:
    for name, team in teams.items():
        if not (team.learns and team.settings):
            continue
        yield from (f"In team {name!r}, {doubt}" for doubt in team.settings.doubts(steps))
        if spec.turn_based and team.settings.communication != "none":
            yield f"In team {name!r}, only the agents that act in the same step hear each other."
        own = team.blueprint and team.blueprint.algorithm
        if own and team.settings.agents_per_row(team.spec) < team.spec.size:
            yield (
                f"In team {name!r}, minibatches hold only some of the agents. If your policy "
                "looks across them, set algorithm.batch_agents to null."
            )


def _unread(env: EnvSettings, teams: Mapping[str, Team]) -> Iterator[str]:
    encoders = {team.blueprint.settings.encoder for team in teams.values() if team.blueprint}
    for key in ("entities", "targets"):
        if getattr(env, key) and "attention" not in encoders:
            yield f"env.{key} has no effect unless algorithm.encoder is attention."


def _unseen(env: EnvSettings, played: Probe) -> Iterator[str]:
    for name in env.metrics.keys() - played.numbers:
        close = nearest(name, played.numbers)
        hint = f" Did you mean {close!r}?" if close else ""
        yield f"In env.metrics, random play never met {name!r} in the infos.{hint}"
