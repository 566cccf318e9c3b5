"""A batched environment or a VMAS scenario uses torch as it likes."""

import pytest
import torch

from marl_rllib import torch_defaults
from tests.envs.test_guard import Counter
from tests.support.suites import made

ACTION = torch.zeros(1, 2, dtype=torch.long)


@pytest.fixture(autouse=True)
def fresh_defaults(monkeypatch):
    monkeypatch.setattr(torch_defaults, "_users", torch_defaults._OURS)


def rewards(env, steps, action=ACTION):
    with torch.no_grad():
        env.reset()
        return torch.cat([env.step(action).reward[:, 0] for _ in range(steps)])


class Fits(Counter):
    """It keeps its loss and pays it, with the graph attached."""

    def step(self, action):
        step, weight = super().step(action), torch.tensor([3.0], requires_grad=True)
        self.loss = weight.square()
        self.loss.backward()
        step.reward = self.loss + weight.grad
        return step


class Dreams(Counter):
    """Its hidden state comes from a model, and is never detached."""

    weight, hidden = torch.ones(1, requires_grad=True), (torch.ones(1),)

    def step(self, action):
        self.hidden = (self.hidden[0] * self.weight,)
        return super().step(action)


class Doubles(Counter):
    def __init__(self, copies, device):
        super().__init__(copies, device)
        torch.set_default_dtype(torch.float64)

    def step(self, action):
        step = super().step(action)
        step.observation.obs = torch.full((1, 2, 2), 1.7e9) + 1
        return step


def test_it_may_call_backward():
    paid = rewards(made(Fits, 1), 40)
    assert paid.tolist() == [15] * 40 and not paid.requires_grad


def test_a_graph_in_its_state_stops_growing():
    env = made(Dreams, 1)
    rewards(env, 20)
    assert env.env.hidden[0].grad_fn is None


def test_its_default_type_stays_its_own_and_64_bits_come_on_request():
    env = made(Doubles, 1)
    assert torch.get_default_dtype() == env.step(ACTION).observation.obs.dtype == torch.float32
    env.observe_precisely(True)
    seen = env.step(ACTION).observation
    assert seen.obs.unique().tolist() == seen.state.unique().tolist() == [1_700_000_001]
    assert made("batched/simple_spread", 1).reset().obs.dtype == torch.float32


def test_a_vmas_scenario_may_call_backward():
    from tests.support.own_vmas import Climb

    class Fitting(Climb):
        def reward(self, agent):
            weight = torch.tensor([3.0], requires_grad=True)
            weight.square().backward()
            return weight + weight.grad

    paid = rewards(made(Fitting, 1), 2, torch.zeros(1, 2, 2))
    assert paid.tolist() == [9, 9] and not paid.requires_grad
