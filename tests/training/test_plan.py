import random

import pytest

from tests.support.envs import Skirmish
from tests.support.making import rig


@pytest.mark.parametrize(
    ("env", "kwargs", "gamma", "row_steps"),
    [
        ("batched/simple_spread", {}, 0.9, 25),
        ("batched/simple_spread", {"max_cycles": 100}, 0.975, 32),
        ("batched/simple_spread", {"max_cycles": 10**6}, 0.98, 32),
        ("batched/two_step", {}, 0.9, 2),
    ],
)
def test_defaults_follow_the_episodes(env, kwargs, gamma, row_steps):
    made = rig("iql", env, kwargs)
    assert rig("vdn", env, kwargs).plan.row_steps == min(row_steps, 10)  # it draws whole rows
    assert (made.method.settings.gamma, made.plan.row_steps) == (gamma, row_steps)


def test_a_collection_is_no_larger_than_a_fresh_batch():
    assert rig("ia2c", "batched/simple_spread", batch_steps=20).plan.row_steps == 4  # 5 copies


def test_evaluating_endless_episodes_takes_fewer_steps_than_training():
    plan = rig("vdn", "batched/simple_spread", {"max_cycles": 10**6}, {"steps": "100k"}).plan
    assert plan.evaluation_episodes * plan.max_episode_steps <= plan.evaluate_every / 4


def test_the_plan_repeats_for_an_environment_that_uses_the_global_generator():
    class Careless(Skirmish):
        def reset(self, seed=None, options=None):
            return super().reset(seed=random.randrange(10**6))

    plans = [rig("vdn", Careless, {"limit": 60}).plan for _ in range(4)]
    assert len({(plan.row_steps, plan.findings.played.time_limit) for plan in plans}) == 1
