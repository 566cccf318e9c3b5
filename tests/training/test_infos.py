"""Numbers from the infos in a Batch, from every kind of environment, and shaping with them."""

import pytest
import torch
from pettingzoo.utils import parallel_to_aec

from marl_rllib import InputError
from marl_rllib.algorithms.iql import IQL
from tests.support.cues import Shifts
from tests.support.making import config, finish, rig
from tests.support.roads import Road, Tolls


class Curious(IQL):
    infos = ("toll", "weather")


def shaped(env, shaping, algorithm="iql", kwargs=None, trial=None, **settings):
    section = {"id": env, "kwargs": kwargs, "shaping": shaping}
    return rig(algorithm, trial={"env": section, **(trial or {})}, **settings)


def test_an_algorithm_gets_each_agents_own_number_and_those_for_all():
    batch = rig(f"{__name__}:Curious", Tolls, {"rate": 10}).batch()
    assert batch.info("toll")[batch.valid].equal(10.0 * batch.action[batch.valid])
    assert batch.info("weather")[0, :4].tolist() == [[1, 1], [2, 2], [3, 3], [4, 4]]


def test_a_batched_environment_gives_one_for_each_agent_or_for_each_copy():
    batch = shaped(Road, {"cost": 1, "fuel": 1}).batch()
    assert batch.info("cost").equal(batch.action.float())
    assert batch.info("fuel").equal(batch.action.sum(-1, keepdim=True).expand(-1, -1, 2).float())


def test_with_turns_an_info_counts_once_however_long_it_stays():
    made = shaped(lambda: parallel_to_aec(Tolls()), {"toll": 1}, trial={"rollout": {"steps": 8}})
    sample = made.collector.collect()
    batch = sample.batches["team"]
    taken = (batch.action * batch.acted).sum(1).float()
    assert taken.any() and sample.episodes.sums["toll"].equal(taken)
    assert (batch.info("toll") * batch.valid[..., None]).sum(1).equal(taken)


def test_a_long_wait_keeps_its_infos_as_it_keeps_its_rewards():
    class Told(Shifts):
        def step(self, actions):
            *rest, _ = super().step(actions)
            return *rest, {"__common__": {"time": self.time}}

    made = shaped(Told, {"time": 1}, trial={"resources": {"envs": 2}, "rollout": {"steps": 5}})
    Told.period = {"clerk": 1, "chief": 23, "deputy": 7}
    for batch in (made.batch() for _ in range(8)):
        assert batch.info("time")[batch.played].equal(batch.reward[batch.played])
    assert batch.steps > made.plan.row_length


def test_jaxmarl_gives_each_agent_its_own():
    from tests.support.own_jaxmarl import Signs

    class Told(Signs):
        def step_env(self, key, state, actions):
            *rest, _ = super().step_env(key, state, actions)
            return *rest, {"said": dict(actions), "time": state["time"]}

    batch = shaped(Told, {"said": 1, "time": 1}).batch()
    assert batch.info("said")[batch.valid].equal(batch.action[batch.valid].float())
    assert batch.info("time")[0, :3].tolist() == [[0, 0], [1, 1], [2, 2]]


def test_vmas_gives_each_agent_its_own():
    from tests.support.own_vmas import Climb

    class Told(Climb):
        def info(self, agent):
            return {"push": agent.action.u[:, 1]}

    batch = shaped(Told, {"push": 1}, "ippo", {"max_steps": 5}).batch()
    assert batch.reward.any() and batch.info("push").equal(batch.reward)


def test_replay_learns_from_todays_weight_and_keeps_the_true_reward():
    settings = {"warmup_steps": 0, "steps_per_update": 20}
    made = shaped(Tolls, {"toll": [[0, -2], [40, 0]]}, trial={"steps": 60}, **settings)
    seen = []
    made.updater().before_update.append(lambda update: seen.append(update.batch))
    made.train()
    for batch, weight in zip(seen, (-2, -1, 0), strict=True):
        right = batch.action == batch.obs[:, :-1].argmax(-1)
        assert batch.reward.equal(right + float(weight) * batch.action)


def test_a_sample_of_agents_stands_for_the_whole_teams_bonus():
    settings = {"batch_agents": 2, "reward": "team_sum", "warmup_steps": 0, "steps_per_update": 20}
    made, seen = shaped(Tolls, {"weather": 1}, "iql", {"bots": 4}, {"steps": 20}, **settings), []
    made.updater().before_update.append(lambda update: seen.append(update.batch))
    made.train()
    true = seen[0].team_reward - 4 * seen[0].info("weather")[..., 0]
    assert torch.isin(true, torch.arange(5.0)).all()


@pytest.mark.parametrize("processes", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_shaping_steers_the_policy_and_never_enters_a_return(build, processes):
    made = config("ippo", Tolls, steps=1500, hidden=[16], batch_steps=100).resources(
        processes=processes
    )
    result = finish(
        build(
            made.environment(shaping={"toll": 5}, metrics={"toll": "mean"}).evaluation(
                every=1500, episodes=20
            )
        )
    )
    assert result["evaluation/info/toll"] == 2 and result["evaluation/return/max"] <= 4
    assert result["return/max"] <= 4


def test_a_misspelt_name_is_refused():
    with pytest.raises(InputError, match=r"env.shaping: .* 'tol' .* Did you mean 'toll'"):
        shaped(Tolls, {"tol": 1})
