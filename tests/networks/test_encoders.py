import numpy as np
import pytest
import torch
from gymnasium import spaces

from marl_rllib import InputError, method_class
from marl_rllib.networks.encoders import Encoder, EncoderSettings, Part
from marl_rllib.networks.images import Convolution, find_images
from marl_rllib.networks.per_agent import only_agents
from tests.support.making import VARIANTS, losses, rig
from tests.support.populations import Spot


@pytest.mark.parametrize(
    ("shape", "dtype", "found"),
    [
        ((13, 13, 5), np.float32, (13, 13, 5, False)),
        ((3, 84, 60), np.uint8, (84, 60, 3, True)),
        ((12, 20, 20), np.float32, (20, 20, 12, True)),
        ((8, 8, 111), bool, (8, 8, 111, False)),
        ((64, 64), np.uint8, (64, 64, 1, False)),
        ((27, 5), np.float32, None),
        ((3, 3, 2), np.int8, None),
        ((100,), np.uint8, None),
    ],
)
def test_images_are_told_from_the_space(shape, dtype, found):
    assert [image[1:] for image in find_images(spaces.Box(0, 1, shape, dtype))] == [found] * bool(
        found
    )


@pytest.mark.parametrize("stack", [None, 3])
@pytest.mark.parametrize("shape", [(6, 7, 2), (2, 6, 7)])
@torch.no_grad()
def test_the_encoder_convolves_each_agents_images_and_passes_the_rest(shape, stack):
    space = spaces.Dict(a=spaces.Box(0, 1, (2,)), b=spaces.Box(0, 1, shape), c=spaces.Discrete(3))
    parts = [Part(spaces.flatdim(space), space, pieces=2), Part(4)]
    encoder = Encoder(parts, EncoderSettings(conv_channels=[4]), stack)
    (layer,) = (each for each in encoder.modules() if isinstance(each, Convolution))
    x = torch.rand(2, 5, 3, 2 * 89 + 4)
    found = encoder(x)
    for agent in range(3):
        weight, bias = (each[agent] if stack else each for each in (layer.weight, layer.bias))
        expected = []
        for piece in x[1, 4, agent, :-4].chunk(2):
            image = piece[2:86].view(shape)
            image = image.permute(2, 0, 1) if shape[0] == 6 else image
            maps = torch.conv2d(image, weight, bias).relu()
            expected += [maps.permute(1, 2, 0).flatten(), piece[:2], piece[86:]]
        torch.testing.assert_close(found[1, 4, agent], torch.cat([*expected, x[1, 4, agent, -4:]]))
    with only_agents(encoder, torch.tensor([[2, 0]] * 2)):
        torch.testing.assert_close(encoder(x[:, :, [2, 0]]), found[:, :, [2, 0]])


@pytest.mark.parametrize(
    "shape", [(5, 5, 1), (84, 84, 4), (457, 120, 3), (5, 900, 1), (560, 880, 3)]
)
def test_any_picture_ends_as_a_small_map(shape):
    part = Part(int(np.prod(shape)), spaces.Box(0, 255, shape, np.uint8))
    encoder = Encoder([part], EncoderSettings())
    assert encoder(torch.zeros(1, 1, part.size)).shape[-1] == encoder.size <= 256 * 16


def test_an_image_is_standardised_by_channel():
    standardizer = EncoderSettings().standardizer(Part(50, spaces.Box(0, 9, (5, 5, 2)), pieces=2))
    values = torch.rand(40, 2, 5, 5, 2) * torch.arange(5)[:, None] + torch.tensor([0, 5])
    for half in values.flatten(1).chunk(2):
        standardizer.update(half, torch.ones(20, dtype=torch.bool))
    expected = (values - values.mean((0, 1, 2, 3))) / values.std((0, 1, 2, 3), correction=0)
    torch.testing.assert_close(
        standardizer(values.flatten(1)), expected.flatten(1), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize(("algorithm", "continuous"), VARIANTS)
def test_every_network_of_every_algorithm_reads_pictures_with_convolutions(
    algorithm, continuous, shared
):
    settings = {"share_weights": shared, "window": 2, "memory": "gru", "conv_channels": [4]}
    if "critic_share_weights" in method_class(algorithm).Settings.model_fields:
        reward = "team_mean" if algorithm == "facmac" else "own"
        settings |= {"critic_share_weights": shared, "reward": reward}
    method = (made := rig(algorithm, Spot, {"continuous": continuous}, **settings)).method
    sum(loss.mean() for loss in losses(method, made.batch()).values()).backward()
    trained = {
        name.split(".")[0]
        for name, layer in method.named_modules()
        if isinstance(layer, Convolution)
        and layer.weight.grad is not None
        and layer.weight.grad.any()
    }
    networks = {
        name.split(".")[0] for name, each in method.named_parameters() if each.requires_grad
    }
    blind = {"temperature", *["critic"] * (algorithm == "mat")}  # which reads the policy's features
    assert trained == networks - blind


def test_convolutions_learn_what_a_picture_shows():
    trial = {"steps": "8k", "resources": {"envs": 16}}
    made = rig("iql", Spot, {"side": 8}, trial, gamma=0, batch_steps=40, epsilon={"end": 0})
    assert made.train().episodes.returns.mean() > 4.5  # of 5; random play earns 1.7


def test_conv_is_refused_without_a_grid():
    with pytest.raises(InputError, match="conv needs a Box of 2 or 3 axes"):
        rig("iql", encoder="conv")
