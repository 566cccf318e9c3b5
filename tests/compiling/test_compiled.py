"""A function run as a graph, against the function itself."""

import pytest
import torch

from marl_rllib.compiling.compiled import MOST_SHAPES, Compiled

pytestmark = pytest.mark.usefixtures("traced_only")


def noisy_total():
    """It draws, writes to a buffer, reads a weight, and is given one tensor twice at first."""
    generator, total, weight = torch.Generator().manual_seed(0), torch.zeros(()), torch.ones(3)

    def function(first, rest):
        total.add_(first.sum())
        return {
            "y": first * weight + 2 * rest["x"] + torch.rand(3, generator=generator),
            "no": None,
        }

    return function, generator, total, weight


def test_draws_buffers_and_weights_behave_as_in_the_function():
    plain, _, plain_total, plain_weight = noisy_total()
    function, generator, total, weight = noisy_total()
    compiled = Compiled("It", function, [generator], [total])
    x = torch.tensor([1.0, 2.0, 3.0])
    for other in (x, -x, torch.arange(6.0)[::2]):
        found, expected = (each(x, {"x": other, "no": None}) for each in (compiled, plain))
        assert found["y"].equal(expected["y"]) and found["no"] is None
        weight += 1
        plain_weight += 1
    assert total == plain_total == 18 and len(compiled.graphs) == 1


def test_shapes_past_the_limit_run_as_written():
    compiled = Compiled("It", lambda x: x.cumsum(0), [])
    for size in range(1, MOST_SHAPES + 3):
        assert compiled(torch.ones(size)).tolist() == list(range(1, size + 1))
    assert len(compiled.graphs) == MOST_SHAPES


@pytest.mark.parametrize("read", [torch.sum, lambda x: x.numpy()[0], lambda x: x.tolist()[0]])
def test_code_that_reads_a_value_runs_as_written_after_one_warning(read):
    total = torch.zeros(())

    def function(x):
        total.add_(1)
        return x * 2 if read(x) > 0 else x

    compiled = Compiled("The loss", function, [], [total])
    with pytest.warns(UserWarning, match="The loss runs uncompiled") as caught:
        assert [compiled(torch.tensor([x])).item() for x in (1.0, -1.0)] == [2, -1]
    assert len(caught) == 1 and total == 2
