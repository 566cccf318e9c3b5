"""Defaults for where copies run: in how many processes, and whether they wait for the learner."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

import cloudpickle
import psutil

from marl_rllib.algorithms.registry import ALL_ALGORITHMS
from marl_rllib.envs.loading.pinned import Pinned
from marl_rllib.errors import InputError
from marl_rllib.planning.findings import Findings
from marl_rllib.planning.settings import TrialSettings
from marl_rllib.planning.team_settings import TeamSettings
from marl_rllib.planning.teams import Team

SLOW_STEP = 150e-6  # seconds; passing a faster step to another process gains too little
DEAR_STEP = 2e-3  # and from here on, a process for each copy costs next to nothing
SECONDS_WORTH_PROCESSES = 10  # of all a run's steps, since processes take some to start
PROCESSES_THAT_WAIT = 16  # for a simulator that leaves the CPU idle, and at most four times as many
FEWEST_COPIES = 4  # fewer would give a batch too little variety


@dataclass(frozen=True)
class ProcessLayout:
    processes: int = 0  # that may hold the training copies; with 0, the runners themselves do
    one_copy_each: bool = False
    overlap: bool = False  # copies go on while the learner learns

    @property
    def paced(self) -> bool:
        """Whether each process goes at its own pace, and evaluation runs beside training."""
        return self.overlap and self.processes > 0


def usable_cores() -> int:
    """Those that this process may run on."""
    return len(os.sched_getaffinity(0)) if psutil.LINUX else os.cpu_count() or 1


def choose_workers(
    trial: TrialSettings, findings: Findings, teams: Mapping[str, Team], cores: int, own_code: bool
) -> ProcessLayout:
    asked = trial.resources
    if asked.processes and not findings.in_python:
        raise InputError(f"resources.processes: {trial.env.name} is batched, and takes none")
    may_overlap = _may_overlap(findings, teams) if asked.overlap is None else asked.overlap
    may_overlap &= trial.steps > 0
    if findings.env.processes:
        workers = ProcessLayout(asked.envs or _for_a_slow_step(findings, cores).processes, True)
        workers = ProcessLayout(max(workers.processes, 1 if asked.envs else FEWEST_COPIES), True)
    elif asked.processes is not None:
        workers = ProcessLayout(asked.processes)
    elif may_overlap and not own_code and _repays_processes(trial, findings):
        workers = _for_a_slow_step(findings, 1 if asked.env_runners else cores, asked.envs)
    else:
        workers = ProcessLayout()
    elsewhere = bool(workers.processes or asked.env_runners)
    if asked.overlap:
        require_room_to_overlap(elsewhere, trial.teams)
    return ProcessLayout(workers.processes, workers.one_copy_each, may_overlap and elsewhere)


def _may_overlap(findings: Findings, teams: Mapping[str, Team]) -> bool:
    """Unasked, it costs no exact resume, and no method that would take old rows for fresh ones."""
    learning = [team for team in teams.values() if team.learns]
    allows_lag = (
        it.algorithm in ALL_ALGORITHMS or not it.buffer_needs.on_policy for it in learning
    )
    plays_the_past = any(team.given.snapshots.probability for team in teams.values())
    return all(allows_lag) and not (findings.resumes_exactly or plays_the_past)


def require_room_to_overlap(elsewhere: bool, teams: Mapping[str, TeamSettings]) -> None:
    if not elsewhere:
        raise InputError("resources.overlap: it needs env_runners or processes")
    if any(team.snapshots.weighting != "uniform" for team in teams.values()):
        raise InputError(
            "resources.overlap: snapshots.weighting could not tell who played an episode"
        )


def _repays_processes(trial: TrialSettings, findings: Findings) -> bool:
    seconds = findings.inspection.step_seconds
    slow = seconds >= SLOW_STEP and seconds * trial.steps >= SECONDS_WORTH_PROCESSES
    return slow and findings.env.processes is None and _can_travel(findings)


def _can_travel(findings: Findings) -> bool:
    env = findings.env
    try:
        cloudpickle.dumps(env)
    except Exception:
        return False
    named = (next(iter(it)) if isinstance(it, dict) else it for it in env.wrappers)
    return not any(isinstance(each, Pinned) for each in (env.id, *named))


def _for_a_slow_step(findings: Findings, cores: int, copies: int | None = None) -> ProcessLayout:
    seconds, cpu_seconds = findings.inspection.step_seconds, findings.inspection.step_cpu_seconds
    if seconds >= DEAR_STEP / 2 and cpu_seconds < seconds / 2:
        return ProcessLayout(
            min(copies or max(PROCESSES_THAT_WAIT, cores), 4 * PROCESSES_THAT_WAIT), True
        )
    if cores == 1:
        return ProcessLayout()
    if seconds >= DEAR_STEP and not copies:
        return ProcessLayout(max(cores, FEWEST_COPIES), True)
    return ProcessLayout(cores)
