"""The recurrent layer along packed rows, against its plain step in a loop."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from marl_rllib.compiling.tracer import trace
from marl_rllib.networks import recurrence
from marl_rllib.networks.layers import Recurrent
from marl_rllib.networks.timetable import schedule


def stepped(layer, x, memory, advance, played):
    outputs = []
    for t in range(x.shape[1]):
        if t:
            memory = memory * played[:, t - 1, None, None]
        output, memory = layer.step(x[:, t], memory, advance[:, t])
        outputs.append(output)
    return torch.stack(outputs, 1)


def example(kind, stacked, frames, seed, density=0.7):
    torch.manual_seed(seed)
    layer = Recurrent(kind, 5, 3 if stacked else None).double()
    x = torch.randn(4, frames, 3, 5, dtype=torch.double, requires_grad=True)
    memory = torch.randn(4, 3, layer.memory_size, dtype=torch.double)
    advance, wanted = torch.rand(2, 4, frames, 3) < density
    return layer, x, memory, advance, torch.rand(4, frames - 1) < 0.75, wanted


@pytest.mark.parametrize("kind", ["gru", "lstm"])
@pytest.mark.parametrize("stacked", [False, True])
@given(frames=st.integers(1, 9), seed=st.integers(0, 99), density=st.sampled_from([0, 0.4, 0.8, 1]))
def test_outputs_and_gradients_are_those_of_plain_steps(kind, stacked, frames, seed, density):
    layer, x, memory, advance, played, wanted = example(kind, stacked, frames, seed, density)
    weight = torch.randn_like(x) * (advance | wanted).unsqueeze(-1)

    def outcome(output):
        counted = output * weight
        return counted, torch.autograd.grad(counted.sum(), [x, *layer.parameters()])

    found = outcome(layer(x, memory, advance, played, wanted))
    torch.testing.assert_close(found, outcome(stepped(layer, x, memory, advance, played)))


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_a_gpus_schedule_gives_the_same(kind, monkeypatch):
    layer, x, memory, advance, played, _ = example(kind, False, 7, seed=0)

    def outcome():
        output = layer(x, memory, advance, played)
        return output, torch.autograd.grad(output.square().sum(), [x, *layer.parameters()])

    expected = outcome()
    monkeypatch.setattr(recurrence, "schedule", lambda *masks, packed: schedule(*masks, False))
    torch.testing.assert_close(outcome(), expected)


def test_the_dead_are_left_out_and_all_episodes_start_together():
    alive = torch.ones(1, 7, 2, dtype=torch.bool)
    alive[0, 1:4, 1] = False  # the second agent lives for one frame of the first episode's four
    played = torch.tensor([[True, True, True, False, True, True]])
    assert schedule(alive, played, alive, packed=True).sizes.tolist() == [4, 3, 3, 1, 0, 0, 0]


def test_a_traced_graph_does_not_grow_with_the_rows():
    def nodes(frames):
        layer, *inputs = example("gru", False, frames, seed=0)

        def gradients(*inputs):
            return torch.autograd.grad(layer(*inputs).sum(), list(layer.parameters()))

        return len(trace(gradients, tuple(each.detach() for each in inputs)).graph.graph.nodes)

    assert nodes(3) == nodes(40)
