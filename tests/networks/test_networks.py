import pytest
import torch
from torch import nn

from marl_rllib.networks.agent import AgentNetwork
from marl_rllib.networks.layers import Linear, Recurrent
from marl_rllib.networks.normalizers import RewardScaler, Standardizer
from marl_rllib.networks.target import TargetNetworks


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_stacked_weights_act_as_one_layer_per_agent():
    layer, x = Linear(4, 2, stack=3), torch.randn(5, 6, 3, 4)
    for agent in range(3):
        expected = x[:, :, agent] @ layer.weight[agent].T + layer.bias[agent]
        torch.testing.assert_close(layer(x)[:, :, agent], expected)


@pytest.mark.parametrize(("kind", "theirs"), [("gru", nn.GRU), ("lstm", nn.LSTM)])
def test_memory_matches_torchs(kind, theirs):
    ours, theirs = Recurrent(kind, 4), theirs(4, 4, batch_first=True)
    theirs.weight_ih_l0, theirs.bias_ih_l0 = ours.from_input.weight, ours.from_input.bias
    theirs.weight_hh_l0, theirs.bias_hh_l0 = ours.from_memory.weight, ours.from_memory.bias
    x = torch.randn(2, 5, 1, 4)
    output = ours(x, torch.zeros(2, 1, ours.memory_size), torch.ones(2, 5, 1, dtype=torch.bool))
    torch.testing.assert_close(output[:, :, 0], theirs(x[:, :, 0])[0])


def test_memory_stands_still_while_an_agent_does_not_act():
    cell, x, memory = Recurrent("gru", 4), torch.randn(1, 3, 1, 4), torch.zeros(1, 1, 4)
    acts = torch.tensor([True, False, True]).view(1, 3, 1)
    torch.testing.assert_close(cell(x, memory, acts)[:, ::2], cell(x[:, ::2], memory, acts[:, ::2]))


def network(agents=3, **options):
    return AgentNetwork(
        4, 2, agents=agents, hidden=[8, 8], nonlinearity="tanh", memory="none", **options
    )


@pytest.mark.parametrize(
    ("shared", "agent_id", "alike"),
    [(True, False, True), (True, True, False), (False, False, False)],
)
def test_agents_differ_by_their_id_or_their_weights(shared, agent_id, alike):
    output = network(shared=shared, agent_id=agent_id)(torch.ones(1, 1, 3, 4), None, None)[0, 0]
    assert torch.allclose(output[0], output[1]) == alike


def test_ids_cost_parameters_linear_in_the_number_of_agents():
    def size(agent_id):
        return sum(p.numel() for p in network(1000, shared=True, agent_id=agent_id).parameters())

    assert size(True) - size(False) == 1000 * 8


def test_running_moments_equal_those_of_all_valid_values():
    values, mask = torch.randn(3, 40, 2) * 5 + 1000, torch.rand(3, 40) < 0.6
    mask[1] = False
    standardizer = Standardizer(2)
    for part, valid in zip(values, mask, strict=True):
        standardizer.update(part, valid)
    torch.testing.assert_close(standardizer.mean, values[mask].mean(0))
    expected = values[mask].var(0, correction=0)
    torch.testing.assert_close(standardizer.variance, expected, rtol=1e-3, atol=0)


def test_rewards_are_scaled_and_never_centred():
    scaler = RewardScaler(scale=2, normalize=True)
    scaler.update(torch.tensor([1.0, 7.0, 500.0]), torch.tensor([True, True, False]))
    assert scaler(torch.tensor([0.0, 1.0, 7.0])).tolist() == pytest.approx([0, 0.4, 2.8])  # RMS 5


def test_a_rare_reward_is_not_blown_up_and_no_reward_is_no_nan():
    scaler, reward = RewardScaler(scale=1, normalize=True), torch.zeros(100_000)
    scaler.update(reward, torch.tensor(True))
    assert scaler.factor == 1
    reward[0] = 3
    scaler.update(reward, torch.tensor(True))
    assert scaler(reward).max() == pytest.approx(10)


def test_a_target_follows_parameters_slowly_and_buffers_at_once():
    online = nn.BatchNorm1d(1)
    targets = TargetNetworks()
    targets.add("norm", online)
    target = targets["norm"]
    online.weight.data.fill_(3)
    online.running_mean.fill_(9)
    targets.follow(rate=0.25)
    assert (target.weight, target.running_mean) == (1.5, 9)
