"""A decision is learnt from once, with its whole return, however long its wait."""

import itertools

import pytest
import torch

from tests.support.cues import Shifts
from tests.support.making import rig

PERIODS = {"clerk": 1, "chief": 23, "deputy": 7}


def slowed(algorithm, periods=PERIODS, trial=None, **settings):
    """Random play sees no wait at all."""
    env = type("Slowed", (Shifts,), {})
    trial = {"resources": {"envs": 2}, "rollout": {"steps": 5}, **(trial or {})}
    made = rig(algorithm, env, trial=trial, normalize_rewards=False, **settings)
    env.period = periods
    return made


def expected_decisions(period, length=60):
    """By the time of each: what is paid until the next, or until the end."""
    return {t: sum(range(t + 1, min(t + period, length) + 1)) for t in range(0, length, period)}


def one_episode(made):
    while True:
        yield (batch := made.batch())
        if batch.terminated[batch.valid].any():
            return


@pytest.mark.parametrize("settings", [{}, {"memory": "gru"}, {"window": 3}], ids=str)
@pytest.mark.parametrize("steps", [1, 5, 12])
def test_every_decision_counts_once_with_all_that_was_paid_meanwhile(settings, steps):
    made = slowed("iql", trial={"rollout": {"steps": steps}}, **settings)
    found = {agent: [] for agent in PERIODS}
    for batch in one_episode(made):
        turns = made.method.agent_transitions(batch)
        for time, column in turns.mask[1].nonzero().tolist():
            decided_at = int(batch.obs[1, time, column])
            found[made.plan.spec.agents[column]] += [(decided_at, turns.reward[1, time, column])]
    for agent, period in PERIODS.items():
        assert found[agent] == list(expected_decisions(period).items())


def test_a_team_that_waits_as_one_keeps_its_decisions():
    teams = {"managers": {"agents": ["chief", "deputy"]}}
    periods = {"clerk": 1, "chief": 30, "deputy": 20}
    made = slowed("vdn", periods, {"teams": teams})
    found = []
    for batch in one_episode(made):
        turns = made.method.team_transitions(batch)
        for time, _ in turns.mask[0].nonzero().tolist():
            found.append((int(batch.obs[0, time].max()), float(turns.reward[0, time])))
    times = [0, 20, 30, 40, 60]
    assert found == [(a, sum(range(a + 1, b + 1))) for a, b in itertools.pairwise(times)]


@torch.no_grad()
@pytest.mark.parametrize("algorithm", ["iql", "ippo"])
@pytest.mark.parametrize("settings", [{"memory": "gru"}, {"window": 3}], ids=str)
def test_unrolling_a_row_gives_the_outputs_that_were_acted_on(algorithm, settings):
    made = slowed(algorithm, normalize_observations=False, **settings)
    policy, acted, outputs = made.method.policy, {}, made.method.policy.outputs

    def recorded(observation, memory):
        output, hidden = outputs(observation, memory)
        for column in observation.acting[0].nonzero().flatten().tolist():
            acted.setdefault((column, int(observation.obs[0, column])), output[0, column])
        return output, hidden

    policy.outputs = recorded
    for batch in one_episode(made):
        unrolled = policy.unroll(batch)
        for time, column in made.method.agent_transitions(batch).mask[0].nonzero().tolist():
            expected = acted[column, int(batch.obs[0, time, column])]
            torch.testing.assert_close(unrolled[0, time, column], expected, atol=1e-4, rtol=1e-4)


def test_replay_keeps_rows_that_have_grown_whole():
    made = slowed("iql", trial={"steps": 120})
    made.train()
    rows = made.updater().buffer.replay.sample_rows(2_000)
    chief = made.method.agent_transitions(rows)
    assert set(chief.reward[..., 1][chief.mask[..., 1]].tolist()) == {
        *expected_decisions(23).values()
    }
    assert rows.valid.sum(1).min() >= 4
