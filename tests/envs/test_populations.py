import math

import pytest
import torch

from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.settings import EnvSettings
from tests.support.making import rig


def make(name, copies=2, **kwargs):
    return make_env(EnvSettings(id=f"batched/{name}", kwargs=kwargs), copies)


@pytest.mark.parametrize(("width", "height"), [(4, 4), (3, 3), (5, 4), (6, 7)])
def test_ising_pays_those_whose_turn_it_is_for_agreeing_with_four_neighbours(width, height):
    env = make("ising", size=width, height=height, max_cycles=7)
    seen, turns = env.reset(), torch.zeros(width * height)
    for _ in range(6):
        before, acting, action = env.spin, seen.acting, torch.randint(2, env.spin.shape)
        step = env.step(action)
        assert env.spin.equal(torch.where(acting, action * 2.0 - 1, before))
        for index in range(width * height):
            y, x = divmod(index, width)
            cells = [(y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)]
            around = [row % height * width + column % width for row, column in cells]
            assert sorted(seen.neighbors[1, index].tolist()) == sorted(around)
            assert not (acting[1, index] and acting[1, around].any())
            earned = env.spin[1, index] * env.spin[1, around].sum() / 2
            assert step.reward[1, index] == (earned if acting[1, index] else 0)
        up = int((env.spin[1] > 0).sum())
        assert step.info["order"][1] == pytest.approx(abs(2 * up / (width * height) - 1))
        turns, seen = turns + acting[1], step.observation
    assert turns.unique().tolist() == [2 if width % 2 or height % 2 else 3]


def test_mfq_learns_the_ising_models_energies():
    settings = {
        "gamma": 0,
        "normalize_rewards": False,
        "temperature": 2,
        "lr": 1e-2,
        "hidden": [32],
    }
    trial = {"steps": "5k", "resources": {"envs": 8}}
    made = rig(
        "mfq", "batched/ising", {"size": 6}, trial, neighborhood="graph", batch_steps=64, **settings
    )
    made.train()
    up = torch.tensor([0, 0.25, 0.5, 0.75, 1])
    x = torch.stack([0 * up, 1 - up, up], 1).view(1, 1, 5, 3)
    expected = torch.tensor([[2.0, -2], [1, -1], [0, 0], [-1, 1], [-2, 2]])
    torch.testing.assert_close(
        made.method.policy.network(x, None, None)[0, 0], expected, atol=0.1, rtol=0
    )


@pytest.mark.parametrize("log_reward", [False, True])
def test_gaussian_squeeze_pays_everyone_for_the_sum_and_reports_the_true_reward(log_reward):
    env = make("gaussian_squeeze", copies=3, N=1_000, log_reward=log_reward)
    env.reset()
    action = torch.zeros(3, 1_000, dtype=torch.long)
    action[0, :89], action[1] = 5, 9
    step, best = env.step(action), 445 * math.exp(-((45 / 200) ** 2))
    expected = [math.log(best), math.log(9_000) - 43**2, -4] if log_reward else [best, 0, 0]
    torch.testing.assert_close(step.reward, torch.tensor(expected)[:, None].expand(3, 1_000))
    assert env.step(0 * action).info["payoff"].tolist() == pytest.approx([best / 2, 0, 0])
