"""Why a plan has each of the values that an experiment left to be chosen."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from marl_rllib.experiment.catalog import flow
from marl_rllib.experiment.schema import Experiment
from marl_rllib.planning.evaluations import why_sampled
from marl_rllib.planning.plan import Plan
from marl_rllib.settings import Schedule

Reason = tuple[str, Any, str]  # a key, its value, and what completes "because"


def reasons(given: Experiment, plan: Plan) -> dict[str, str]:
    """By `key: value`."""
    stated = given.model_dump(include={"resources", "rollout", "evaluation", "data"})
    general = (it for it in chain(_general(plan), _of_data(plan)) if _at(stated, it[0]) is None)
    return {f"{key}: {_shown(it)}": why for key, it, why in (*_of_teams(plan), *general)}


def _of_data(plan: Plan) -> Iterator[Reason]:
    if data := plan.data:
        yield "data.updates", data.updates, "that suits the data's size"
        why = "the better episodes show more of what to do" if data.focus else "bc reads no reward"
        yield "data.focus", data.focus, why


def _at(sections: dict[str, Any], key: str) -> Any:
    section, name = key.split(".")
    return sections[section][name]


def _shown(value: Any) -> str:
    if isinstance(value, Schedule):
        return f"from {value.start:g} to {value.end:g}"
    return " ".join(flow(value).split())


def _of_teams(plan: Plan) -> Iterator[Reason]:
    for name in plan.learning:
        team = plan.teams[name]
        section = "algorithm" if len(plan.teams) == 1 else f"teams.{name}.algorithm"
        for key, reason in team.reasons.items():
            yield f"{section}.{key}", getattr(team.settings, key), reason


def _general(plan: Plan) -> Iterator[Reason]:
    if plan.batched:
        copies = "a batched environment steps many copies for little more than one"
    elif plan.processes >= plan.copies:
        copies = "each copy has a process"
    else:
        copies = "the policy acts for many copies at little more cost than for one"
    yield "resources.envs", plan.stated_copies, copies
    if plan.processes:
        slow = "the copies cannot share one" if plan.env.processes else "a step is slow"
        yield "resources.processes", plan.processes, slow
    if plan.overlap:
        yield "resources.overlap", True, "the simulator need not wait for the learner"
    rows = "a row then holds whole episodes" if plan.episodes_per_row else "a batch needs many rows"
    yield "rollout.steps", plan.row_steps, rows
    if any(team.settings and team.settings.memories for team in plan.teams.values()):
        stale = "a stored memory is stale" if plan.burn_in else "the stored memory is fresh"
        yield "rollout.burn_in", plan.burn_in, stale
    cheap = "evaluations should take a small share of the steps"
    yield "evaluation.every", plan.evaluate_every, cheap
    if not plan.evaluation_steps:
        yield "evaluation.episodes", plan.evaluation_episodes, cheap
    if plan.evaluation_samples:
        yield "evaluation.sample", True, why_sampled(plan.constraints, plan.teams)
    if plan.speedups.compile:
        yield "resources.compile", True, "the run is long enough to repay it"
