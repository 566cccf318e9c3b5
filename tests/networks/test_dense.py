"""Dense layers as one operation, against torch's own layer by layer."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from marl_rllib.compiling import products
from marl_rllib.networks import cells, dense
from marl_rllib.networks.agent import AgentNetwork


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("memory", ["none", "gru"])
@pytest.mark.parametrize("agent_id", [False, True])
@pytest.mark.parametrize("living", [0, 0.5, 0.97])
def test_a_network_gives_the_same_outputs_and_gradients(
    monkeypatch, activation, memory, agent_id, living
):
    torch.manual_seed(0)
    options = {"nonlinearity": activation, "memory": memory, "agent_id": agent_id}
    network = AgentNetwork(6, 4, agents=3, hidden=[8, 7], shared=True, **options)
    x, alive = torch.randn(5, 9, 3, 6, requires_grad=True), torch.rand(5, 9, 3) < living
    weight, calls, stack = torch.randn(5, 9, 3, 4) * alive.unsqueeze(-1), [], dense.dense
    monkeypatch.setattr(dense, "dense", lambda *given: calls.append(1) or stack(*given))

    def outcome():
        counted = network(x, torch.zeros(5, 3, network.memory_size), alive, wanted=alive) * weight
        return counted, torch.autograd.grad(counted.sum(), [x, *network.parameters()])

    expected = outcome()
    assert not calls
    monkeypatch.setattr(dense, "LEAST_PRODUCTS", 0)
    torch.testing.assert_close(outcome(), expected)
    assert calls


@given(st.integers(1, 900), st.integers(1, 70), st.integers(1, 70), st.booleans(), st.booleans())
def test_openblas_products_are_torchs(long, first, second, as_for_weights, strided):
    generator = torch.Generator().manual_seed(0)
    tall = torch.randn(long, first + strided, generator=generator)[:, :first]
    left, rows = (tall.t(), long) if as_for_weights else (tall, first)
    right = torch.randn(rows, second, generator=generator)
    out = torch.full((len(left), second + strided), torch.nan)[:, :second]
    products._by_openblas(left, right, out)
    torch.testing.assert_close(out, left @ right, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("vectors", ["AVX2", "AVX512"])
def test_each_processors_tanh_is_torchs(monkeypatch, vectors):
    monkeypatch.setattr(cells, "_VECTORS", vectors)
    x = torch.cat([torch.linspace(-20, 20, 4_001), torch.tensor([-torch.inf, 0, 3e38, torch.nan])])
    expected = x.double().tanh().float()
    cells.tanh_(x)
    torch.testing.assert_close(x, expected, rtol=0, atol=3e-7, equal_nan=True)
