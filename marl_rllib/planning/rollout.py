"""Defaults for the shape of a collection: how many copies, and how long their rows are."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.errors import InputError
from marl_rllib.planning.findings import Findings
from marl_rllib.planning.settings import TrialSettings
from marl_rllib.planning.teams import Team
from marl_rllib.planning.workers import ProcessLayout

BATCHED_COPIES, ON_POLICY_COPIES, REPLAY_COPIES = 128, 32, 16
AGENTS_AT_ONCE, VALUES_AT_ONCE = 4_096, 2**20  # over all copies, unless the user asks for more
LONGEST_WHOLE_EPISODE, CUT_ROW_STEPS = 64, 32
# Where the first full row ends a collection, every row loses as many steps as the one with the most
# ends. In multiples of this, that is at most one step in 20 for episodes of 20 steps or more.
UNFILLED_ROW_STEPS = 20
LARGEST_UNFILLED_COLLECTION = 3_200
TRACE_ROW_STEPS, VARIED_ROWS = 10, 32
BURN_IN = 8
USUAL_WAIT = 8  # a longer one is carried by OpenDecisions, and needs no room in the prefix
PACED_STEPS = 256  # of a copy in one collection; over so many, slow and fast steps even out
FEWEST_COLLECTIONS = 30  # so that weights which are one collection old are never very old
COPIES_FOR_EACH_EVALUATING = {True: 16, False: 8}  # by whether each has a process


@dataclass(frozen=True)
class Rollout:
    copies: int  # that train
    evaluating_copies: int  # beside those, if evaluation goes on during training
    row_steps: int
    burn_in: int
    episodes_per_row: int  # if in random play they all had one length, which divides row_steps
    rows_per_collection: int  # of each copy


def most_copies(spec: EnvSpec, with_state: bool = False) -> int:
    values = spec.size * spec.obs_size + spec.state_size * with_state
    return max(min(AGENTS_AT_ONCE // spec.size, VALUES_AT_ONCE // max(values, 1)), 1)


def choose_rollout(
    trial: TrialSettings, findings: Findings, teams: Mapping[str, Team], workers: ProcessLayout
) -> Rollout:
    batch = _smallest_fresh_batch(teams)
    stated = trial.resources.envs or _copies(trial, findings, teams, workers, batch)
    evaluating = _evaluating_copies(trial, workers, stated)
    copies = max(stated - evaluating, _fewest_copies(trial))
    prefix = _prefix_for_turns(findings)
    usual = min(_row_steps(findings, batch, copies), _longest_replayed_row(trial, findings, teams))
    if batch and prefix and findings.fills_rows and not trial.defaults_of:  # each row repeats that
        usual = max(usual, min(CUT_ROW_STEPS, math.ceil(batch / copies)))
    row_steps = trial.rollout.steps or max(usual, prefix)
    if not findings.in_python and row_steps < findings.played.longest_wait:
        raise InputError(
            f"rollout.steps: should be at least {findings.played.longest_wait}, the steps that an "
            f"agent waits for its turn (got {row_steps})"
        )
    if any(team.settings and team.settings.memories for team in teams.values()):
        prefix = max(prefix, burn_in(trial.rollout.burn_in, teams))
    length = findings.played.only_length
    return Rollout(
        copies=copies,
        evaluating_copies=evaluating,
        row_steps=row_steps,
        burn_in=min(prefix, row_steps),
        episodes_per_row=row_steps // length if length and row_steps % length == 0 else 0,
        rows_per_collection=_paced_rows(trial, batch, copies, row_steps) if workers.paced else 1,
    )


def _smallest_fresh_batch(teams: Mapping[str, Team]) -> int | None:
    """A collection is no larger, so that each on-policy team keeps its own pace."""
    buffers = (team.buffer_needs for team in teams.values() if team.settings)
    return min((each.batch_steps for each in buffers if each.on_policy), default=None)


def _fewest_copies(trial: TrialSettings) -> int:
    return max(trial.resources.env_runners, trial.resources.learners, 1)


def _copies(
    trial: TrialSettings,
    findings: Findings,
    teams: Mapping[str, Team],
    workers: ProcessLayout,
    batch: int | None,
) -> int:
    """With those for evaluation, if it runs beside training."""
    limits = [
        workers.processes if workers.one_copy_each else _usual_copies(findings, workers, batch),
        most_copies(findings.spec, any(team.uses_state for team in teams.values())),
    ]
    if batch and any(getattr(team.settings, "preset", None) for team in teams.values()):
        limits.append(
            math.ceil(batch / _longest_row(findings, batch))
        )  # as the papers' returns span
    for_scenarios = (
        len(trial.env.scenarios) * (not findings.in_python) * max(trial.resources.env_runners, 1)
    )
    copies = max(min(limits), _fewest_copies(trial), for_scenarios)
    return copies + _evaluating_copies(trial, workers, copies)


def _usual_copies(findings: Findings, workers: ProcessLayout, batch: int | None) -> int:
    if findings.in_python:
        return max(ON_POLICY_COPIES if batch else REPLAY_COPIES, workers.processes)
    if batch and _leaves_rows_unfilled(findings, batch):
        collections = math.ceil(batch / LARGEST_UNFILLED_COLLECTION)
        return math.ceil(batch / UNFILLED_ROW_STEPS / collections)
    return BATCHED_COPIES


def _evaluating_copies(trial: TrialSettings, workers: ProcessLayout, stated: int) -> int:
    if not workers.paced or trial.evaluation.episodes == 0:
        return 0
    one_each = COPIES_FOR_EACH_EVALUATING[True]
    if workers.processes >= stated - max(stated // one_each, 1):
        return max(stated // one_each, 1)
    return max(stated // COPIES_FOR_EACH_EVALUATING[False], 1)


def _leaves_rows_unfilled(findings: Findings, batch: int | None) -> bool:
    """Whether copies cannot pause, and their episodes do not each make exactly one row."""
    length = findings.played.only_length or math.inf
    room = math.ceil(batch / BATCHED_COPIES) if batch else math.inf
    return not (findings.fills_rows or length <= min(LONGEST_WHOLE_EPISODE, room))


def _longest_row(findings: Findings, batch: int | None) -> int:
    if _leaves_rows_unfilled(findings, batch):
        return UNFILLED_ROW_STEPS if batch else 2 * UNFILLED_ROW_STEPS
    episode = findings.played.episode_steps
    return episode if episode and episode <= LONGEST_WHOLE_EPISODE else CUT_ROW_STEPS


def _row_steps(findings: Findings, batch: int | None, copies: int) -> int:
    longest = _longest_row(findings, batch)
    return min(longest, math.ceil(batch / copies)) if batch else longest


def _longest_replayed_row(
    trial: TrialSettings, findings: Findings, teams: Mapping[str, Team]
) -> int:
    """Where rows are drawn whole only for their λ-returns, short ones make a varied minibatch."""
    settings = [team.settings for team in teams.values() if team.settings]
    only_for_traces = all(
        getattr(each, "needs_sequences", False) and not each.memories for each in settings
    )
    as_stated = trial.defaults_of or any(getattr(each, "preset", None) for each in settings)
    if not only_for_traces or as_stated or findings.spec.turn_based or not findings.fills_rows:
        return LONGEST_WHOLE_EPISODE
    fewest = min(each.buffer_needs().batch_steps for each in settings)
    return TRACE_ROW_STEPS if fewest >= TRACE_ROW_STEPS * VARIED_ROWS else TRACE_ROW_STEPS // 2


def _prefix_for_turns(findings: Findings) -> int:
    """A decision that is open at a cut is learnt from in the next row, which repeats its step."""
    wait = findings.played.longest_wait
    return 2 * (min(wait, USUAL_WAIT) if findings.in_python else wait)


def burn_in(asked: int | None, teams: Mapping[str, Team]) -> int:
    """What `rollout.burn_in` comes to. An on-policy actor's stored memory is not stale."""
    if asked is not None:
        return asked
    fresh = [
        each.buffer_needs().on_policy and getattr(each, "critic_memory", "none") == "none"
        for each in (team.settings for team in teams.values())
        if each and each.memories
    ]
    return 0 if fresh and all(fresh) else BURN_IN


def _paced_rows(trial: TrialSettings, batch: int | None, copies: int, row_steps: int) -> int:
    """A copy waits for the slowest only once it is a collection ahead, so collections are long."""
    if batch:
        return math.ceil(batch / (copies * row_steps))
    steps = min(PACED_STEPS, trial.steps / FEWEST_COLLECTIONS / copies)
    return max(int(steps / row_steps), 1)
