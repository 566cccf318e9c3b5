"""What a trial learns from beside its own steps: a dataset, and a teacher."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from marl_rllib.algorithms.registry import OFFLINE
from marl_rllib.datasets.dataset import Dataset
from marl_rllib.errors import InputError
from marl_rllib.planning.findings import Findings
from marl_rllib.planning.settings import TrialSettings
from marl_rllib.planning.team_settings import FrozenSource, TeamSettings
from marl_rllib.planning.teams import Team, played_by

FEWEST_UPDATES, MOST_UPDATES = 2_000, 20_000
USUAL_FOCUS = 4.0
USUAL_GIB, SHARE_OF_THE_MEMORY = 1.5, 0.25


@dataclass(frozen=True, kw_only=True)
class DataPlan:
    dataset: Dataset
    updates: int  # before the first step
    focus: float
    room_bytes: float  # for its rows, in all learners together
    holds_out: bool  # some episodes, since no environment scores the policy


def require_guidance(trial: TrialSettings, algorithm: str) -> None:
    if algorithm in OFFLINE and not (trial.data or trial.teacher):
        raise InputError(f"{algorithm} learns from a dataset. Name one with --data.")
    if algorithm == "bc" and trial.steps and not trial.teacher:
        raise InputError(
            "steps: bc learns nothing from steps of its own, unless it has a teacher. Give --steps "
            "0, or another algorithm, which starts from the data too."
        )


def plan_data(trial: TrialSettings, found: Findings, teams: Mapping[str, Team]) -> DataPlan | None:
    if not (trial.data and (dataset := found.dataset)):
        return None
    for name, team in teams.items():
        if team.learns and dataset.actors.isdisjoint(team.spec.agents):
            raise InputError(
                f"data: it has no action of {team.spec.listed_agents()}, who are to learn. "
                f"Give them a player with teams.{name}.frozen."
            )
        if team.learns and team.build_policy().needs_places:
            raise InputError(f"data: team {name!r} needs positions or neighbours, which it lacks.")
    asked, allowed = trial.data, trial.resources.memory_gib
    by_size = round((20 if found.spec.has_box else 10) * dataset.steps**0.5, -2)
    usual = min(max(int(by_size), FEWEST_UPDATES), MOST_UPDATES)
    clones = all(team.algorithm == "bc" for team in teams.values() if team.learns)
    room = min(USUAL_GIB, allowed * SHARE_OF_THE_MEMORY) if allowed else USUAL_GIB
    return DataPlan(
        dataset=dataset,
        updates=usual if asked.updates is None else asked.updates,
        focus=USUAL_FOCUS * (not clones) if asked.focus is None else asked.focus,
        room_bytes=(asked.memory_gib or room) * 2**30,
        holds_out=not trial.steps and (not trial.has_env or trial.evaluation.episodes == 0),
    )


def data_warnings(data: DataPlan | None, steps: int, teams: Mapping[str, Team]) -> Iterator[str]:
    if data is None:
        return
    for name, team in teams.items():
        if team.learns and team.settings:
            needs = team.settings.buffer_needs()
            if needs.prioritized and not steps:
                yield f"In team {name!r}, priority has no effect, since data is drawn evenly."
            if needs.on_policy and not data.updates:
                yield f"With data.updates at 0, team {name!r} learns nothing from the data."


def plan_teacher(trial: TrialSettings, teams: Mapping[str, Team]) -> dict[str, Team]:
    """The teacher in the seats of each team that learns, or mirrors one."""
    if not (source := trial.teacher):
        return {}
    seats = {}
    for name, team in teams.items():
        if team.algorithm:
            seat = Team(name, team.spec, TeamSettings(frozen=FrozenSource(**dict(source))))
            is_mirror = team.given.same_as is not None
            seats[name] = played_by(seat, source, "teacher", f"/teacher {name * is_mirror}")
    return seats
