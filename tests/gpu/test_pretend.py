"""The pretend device refuses what a real one refuses, so that tests on it can fail."""

import pytest
import torch

from marl_rllib.compiling.captured import WARM_UPS, Captured
from marl_rllib.seeds import generator


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(2),
        lambda x: torch.ones(2).add_(x),
        lambda x: torch.cat([x, torch.ones(2)]),
        lambda x: torch.ones(2)[x.long()],
        lambda x: x.numpy(),
        lambda x: torch.rand(2, device=x.device, generator=generator("cpu", 0)),
        lambda x: torch.rand(2, generator=generator("cuda", 0)),
    ],
)
def test_mixing_devices_raises(gpu, mistake):
    x = torch.ones(2, device="cuda")
    assert (x * torch.tensor(2.0)).is_cuda and not x.cpu().is_cuda
    with pytest.raises((RuntimeError, TypeError)):
        mistake(x)


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x * float(x.sum()),
        lambda x: x[x > 0],
        lambda x: x[[1, 0]],
        lambda x: x + torch.tensor([1.0, 1.0], device="cuda"),
    ],
)
def test_a_function_that_waits_is_not_captured_and_still_runs(gpu, wait):
    captured, x = Captured("It", wait, []), torch.ones(2, device="cuda")
    with pytest.warns(UserWarning, match="It is no single CUDA graph: it waits"):
        results = [captured(x) for _ in range(WARM_UPS + 2)]
    assert not captured.graphs and all(each.equal(wait(x)) for each in results)


def test_a_graph_follows_tensors_and_draws_and_freezes_pythons_values(gpu):
    total, drawing, factor = torch.zeros(2, device="cuda"), generator("cuda", 0), [1]

    def function(x):
        total.add_(x * factor[0])
        return {"total": total * 1, "drawn": torch.rand(2, generator=drawing, device="cuda")}

    captured, results = Captured("It", function, [drawing]), []
    for number in range(1, 7):
        results.append(captured(torch.full((2,), float(number), device="cuda")))
        factor[0] = 100 if captured.graphs else 1
    assert [each["total"][0].item() for each in results] == [1, 3, 6, 10, 15, 21]
    assert len({each["drawn"][0].item() for each in results}) == 6
