"""Which parts of an observation are grids or pictures, and the convolutions that read them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from gymnasium import spaces
from torch import Tensor, nn

from marl_rllib.envs.spaces.gymnasium_spaces import Space, leaves
from marl_rllib.networks.layers import Activation, activation
from marl_rllib.networks.per_agent import PerAgent

SMALLEST_GRID = 5
SMALLEST_PICTURE = 40  # from this side on, a first layer takes long strides
LARGEST_MAP = 256  # cells that the last layer may leave


class Image(NamedTuple):
    start: int  # in the flattened observation
    height: int
    width: int
    channels: int
    channels_first: bool

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.height * self.width * self.channels)

    def unflatten(self, flat: Tensor) -> Tensor:
        """[..., observation] to [..., C, H, W]"""
        flat = flat[..., self.span]
        if self.channels_first:
            return torch.unflatten(flat, -1, (self.channels, self.height, self.width))
        return torch.unflatten(flat, -1, (self.height, self.width, self.channels)).movedim(-1, -3)


def find_images(space: Space | None, every: bool = False) -> list[Image]:
    """The Boxes in `space` that look like images or, with `every`, all that have 2 or 3 axes."""
    images, start = [], 0
    for leaf in () if space is None else leaves(space):
        if isinstance(leaf, spaces.Box) and len(leaf.shape) in (2, 3):
            a, b, c = (*leaf.shape, 1)[:3]
            first = a < min(b, c) and (a <= 4 or b == c)
            image = Image(start, b, c, a, True) if first else Image(start, a, b, c, False)
            table = len(leaf.shape) == 2 and leaf.dtype != "uint8"  # such as a list of entities
            if every or (min(image.height, image.width) >= SMALLEST_GRID and not table):
                images.append(image)
        start += spaces.flatdim(leaf)
    return images


class Convolution(PerAgent):
    """Over [M, C, H, W]; or over [M, N * C, H, W], with weights for each of `stack` agents."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int, stack: int | None
    ) -> None:
        super().__init__()
        lead = () if stack is None else (stack,)
        bound = 1 / math.sqrt(inputs * kernel**2)
        weight = torch.empty(*lead, outputs, inputs, kernel, kernel)
        self.weight = nn.Parameter(weight.uniform_(-2 * bound, 2 * bound))
        self.bias = nn.Parameter(torch.empty(*lead, outputs).uniform_(-bound, bound))
        self.stride = stride

    def forward(self, x: Tensor) -> Tensor:
        if self.bias.ndim == 1:
            return torch.conv2d(x, self.weight, self.bias, self.stride)
        weight, bias = self.stacked(self.weight), self.stacked(self.bias)
        return torch.conv2d(x, weight.flatten(0, 1), bias.flatten(), self.stride, groups=len(bias))


class ImageEncoder(nn.Module):
    """[M, N, observation] to [M, N, size]: the features of one image in it."""

    def __init__(
        self, image: Image, channels: Sequence[int], nonlinearity: Activation, stack: int | None
    ) -> None:
        super().__init__()
        self.image, self.layers, self._shared = image, nn.Sequential(), stack is None
        height, width, depth = image.height, image.width, image.channels
        self.activations = layer = 0  # values that one image leaves in the layers
        while layer < len(channels) or height * width > LARGEST_MAP:
            side = min(height, width)
            kernel, stride = min(side, 3), 2 if layer and max(height, width) > 8 else 1
            if not layer and side >= SMALLEST_PICTURE:
                kernel, stride = 8, 4
            outputs = channels[min(layer, len(channels) - 1)]
            self.layers.append(Convolution(depth, outputs, kernel, stride, stack))
            self.layers.append(activation(nonlinearity))
            height, width = ((each - kernel) // stride + 1 for each in (height, width))
            depth, layer = outputs, layer + 1
            self.activations += height * width * depth
        self.size = height * width * depth

    def forward(self, flat: Tensor) -> Tensor:
        pixels = self.image.unflatten(flat)
        maps: Tensor = self.layers(pixels.flatten(0, 1) if self._shared else pixels.flatten(1, 2))
        if not self._shared:
            maps = torch.unflatten(maps, 1, (flat.shape[1], -1))
        return maps.movedim(-3, -1).reshape(*flat.shape[:2], -1)
