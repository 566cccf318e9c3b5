"""Processes, copies and evaluations, where the user states none."""

import math
from dataclasses import replace

import pytest
from gymnasium import spaces

from marl_rllib import InputError
from marl_rllib.planning.planner import make_plan
from marl_rllib.planning.settings import TrialSettings
from tests.support.cues import Cues, cues
from tests.support.envs import Cue


def plan_for(seconds, cpu_seconds, cores, env=Cues, algorithm="mappo", **settings):
    """As if a step had been timed so."""
    trial = TrialSettings.parse({"env": {"id": env}, "steps": "1M", **settings})
    found = make_plan(trial, {"name": algorithm}, 0).findings
    timed = replace(found.inspection, step_seconds=seconds, step_cpu_seconds=cpu_seconds)
    known = [replace(found, inspection=timed)]
    return make_plan(trial, {"name": algorithm}, 0, known=known, cores=cores)


@pytest.mark.parametrize(
    ("seconds", "cpu_seconds", "cores", "processes", "copies"),
    [
        (2e-5, 2e-5, 8, 0, 32),  # too fast to gain
        (5e-4, 5e-4, 1, 0, 32),  # no core is free
        (5e-4, 5e-4, 8, 8, 32),
        (1e-2, 1e-2, 8, 8, 8),
        (1e-2, 1e-2, 2, 4, 4),
        (1e-2, 1e-4, 1, 16, 16),  # it waits for another program
    ],
)
def test_a_slow_environment_gets_processes(seconds, cpu_seconds, cores, processes, copies):
    plan = plan_for(seconds, cpu_seconds, cores)
    assert (plan.processes, plan.copies, plan.overlap) == (processes, copies, processes > 0)


def test_runners_use_their_own_cores_unless_the_simulator_waits():
    runners = {"env_runners": 2}
    assert plan_for(1e-2, 1e-2, 8, resources=runners).processes == 0
    plan = plan_for(1e-2, 1e-4, 8, resources=runners)
    assert (plan.processes, plan.copies, plan.paced) == (16, 16, True)


def test_what_the_user_states_is_kept():
    assert plan_for(1e-2, 1e-2, 8, resources={"processes": 0}).processes == 0
    plan = plan_for(1e-5, 1e-5, 8, resources={"processes": 3, "overlap": False})
    assert (plan.processes, plan.overlap) == (3, False)
    with pytest.raises(InputError, match="is batched, and takes none"):
        plan_for(0, 0, 8, env=Cue, resources={"processes": 2})


def test_evaluations_copies_are_part_of_the_stated_number():
    plan = plan_for(1e-2, 1e-4, 2, resources={"envs": 16})
    assert (plan.copies, plan.evaluation_copies) == (15, 1)


@pytest.mark.parametrize("steps", [10_000, 100_000])
@pytest.mark.parametrize("rounds", [4, 60, 200])
def test_probes_and_evaluations_are_planned_within_a_tenth(steps, rounds):
    plan = plan_for(1e-2, 1e-2, 2, env=cues(rounds=rounds), steps=steps)
    evaluating = math.ceil(steps / plan.evaluate_every) * plan.evaluation_episodes * rounds
    assert plan.evaluation_episodes and plan.findings.steps_taken + evaluating <= steps / 10


@pytest.mark.parametrize(
    "mistake",
    [
        {"algorithm": {"name": "mappo", "lrr": 1}},
        {"teams": {"team": {"algorithm": "nope"}}},
        {"teams": {"other": {"agents": ["bot_1"], "frozen": "runs/nope"}}},
        {"evaluation": {"env": {"wrappers": ["nope:Wrapper"]}}},
        {"resources": {"processes": 0, "overlap": True}},
        {"teams": {"other": {"agents": ["nope"]}}},
        {"algorithm": {"name": "mappo", "encoder": "attention"}},
    ],
)
def test_a_mistake_in_the_settings_is_refused_before_the_first_step(mistake):
    env = cues(step=lambda *_: pytest.fail("it took a step"))
    settings = {"env": {"id": env}, "algorithm": {"name": "mappo"}, **mistake}
    algorithm = settings.pop("algorithm")
    with pytest.raises(InputError, match=r"lrr|nope|overlap|entities"):
        make_plan(TrialSettings.parse(settings), algorithm, 0)


def test_an_algorithm_that_does_not_fit_is_refused_before_the_first_step():
    env = cues(
        step=lambda *_: pytest.fail("it took a step"), action_space=lambda *_: spaces.Box(-1, 1)
    )
    with pytest.raises(InputError, match="qmix cannot train"):
        make_plan(TrialSettings.parse({"env": {"id": env}}), {"name": "qmix"}, 0)
