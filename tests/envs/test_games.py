import pytest
import torch

from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.errors import InputError


def test_two_step_pays_as_published():
    env = make_env(EnvSettings(id="batched/two_step"), copies=5)
    env.reset()
    first = env.step(torch.tensor([[0, 1], [1, 0], [1, 0], [1, 1], [1, 1]]))
    second = env.step(torch.tensor([[1, 0], [0, 0], [0, 1], [1, 0], [1, 1]]))
    assert not first.reward.any()
    assert not first.terminated.any()
    assert first.observation.state.argmax(1).tolist() == [1, 2, 2, 2, 2]
    assert second.reward.T.tolist() == [[7, 0, 1, 1, 8]] * 2
    assert second.terminated.all()
    assert not second.observation.alive.any()


def test_a_matrix_game_has_an_agent_per_axis():
    payoff = torch.arange(24).view(2, 3, 4).tolist()
    env = make_env(EnvSettings(id="batched/matrix", kwargs={"payoff": payoff}), copies=1)
    assert env.reset().legal[0].sum(1).tolist() == [2, 3, 4]
    assert env.step(torch.tensor([[1, 2, 0]])).reward.tolist() == [[20, 20, 20]]


@pytest.mark.parametrize("payoff", [[[1, 2], [3]], "high", [], 3, [[float("nan")]]])
def test_a_bad_payoff_is_refused(payoff):
    with pytest.raises(InputError, match="one axis per agent"):
        make_env(EnvSettings(id="batched/matrix", kwargs={"payoff": payoff}), copies=1)
