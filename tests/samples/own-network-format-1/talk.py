import torch
from torch import nn

from marl_rllib import method_class


class Pooled(nn.Module):
    """Each agent also hears the mean of the living agents' features."""

    def __init__(self, inputs, outputs, width=8):
        super().__init__()
        self.first, self.last = nn.Linear(inputs, width), nn.Linear(2 * width, outputs)

    def forward(self, x, alive):
        own, alive = self.first(x).relu(), alive.unsqueeze(-1).float()
        heard = (own * alive).sum(1, keepdim=True) / alive.sum(1, keepdim=True).clamp(min=1)
        return self.last(torch.cat([own, heard.expand_as(own)], -1))


class Talking(method_class("ippo")):
    def make_network(self, inputs, outputs):
        return Pooled(inputs, outputs)

    def make_critic(self, inputs, outputs):
        return Pooled(inputs, outputs)
