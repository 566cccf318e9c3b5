"""What has a form of its own on a GPU, against the CPU's."""

import pytest
import torch

from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.networks.layers import Recurrent
from marl_rllib.trees import flatten


@pytest.mark.parametrize("kind", ["gru", "lstm"])
@pytest.mark.parametrize("stack", [None, 3])
def test_a_recurrent_layer_and_its_gradients(gpu, kind, stack):
    torch.manual_seed(0)
    layer = Recurrent(kind, 5, stack)
    given = torch.randn(4, 7, 3, 5), torch.randn(4, 3, layer.memory_size)
    given += torch.rand(4, 7, 3) < 0.7, torch.rand(4, 6) < 0.75

    def outcome(device):
        x, *rest = (each.to(device, copy=True) for each in given)
        output = layer.to(device)(x.requires_grad_(), *rest)
        found = torch.autograd.grad(output.square().sum(), [x, *layer.parameters()])
        return [each.cpu() for each in (output, *found)]

    torch.testing.assert_close(outcome("cpu"), outcome("cuda"), rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_smax_steps_alike_and_restarts_only_where_it_is_asked(gpu):
    pytest.importorskip("jaxmarl")
    envs = [make_env(EnvSettings(id="smax/3m"), 3, device) for device in ("cpu", "cuda")]
    starts = [env.reset().state.cpu() for env in envs]
    for _ in range(3):
        steps = [env.step(torch.ones(3, 3, dtype=torch.long, device=env.device)) for env in envs]
        here, there = ([each.cpu() for each in flatten(step)[0]] for step in steps)
        torch.testing.assert_close(here, there, rtol=1e-4, atol=1e-4)
    before = steps[1].observation.state.cpu()
    after = envs[1].reset(torch.tensor([True, False, True], device="cuda")).state.cpu()
    assert after[1].equal(before[1])
    assert [int(envs[1].unpacked(copy)[1].state.step) for copy in range(3)] == [0, 3, 0]
    assert len(torch.cat([starts[1], after]).unique(dim=0)) == 6


@pytest.mark.cuda
def test_bf16_leaves_a_grus_memory_in_32_bits():
    layer, x = Recurrent("gru", 8).cuda(), torch.randn(2, 3, 2, 8, device="cuda")
    with torch.autocast("cuda", torch.bfloat16):
        output = layer(x, x[:, 0], torch.ones_like(x[..., 0], dtype=torch.bool))
    assert not output.equal(output.bfloat16().float())
