"""A user's algorithms, written from public names alone."""

import torch
from torch import nn

from marl_rllib import (
    Categorical,
    EpsilonGreedy,
    Loss,
    Method,
    NetworkPolicy,
    Phase,
    ReplaySettings,
    chosen,
    greedy,
    lambda_returns,
    method_class,
)


class Duplex(nn.Module):
    def __init__(self, spec):
        super().__init__()
        inputs = spec.state_size + spec.size * spec.action_size
        self.weights = nn.Sequential(nn.Linear(inputs, 32), nn.ReLU(), nn.Linear(32, spec.size))

    def forward(self, q, best, state, actions):
        weights = self.weights(torch.cat([state, actions.flatten(2)], -1)).abs()
        return (q + (weights - 1) * (q - best).detach()).sum(-1, keepdim=True)


class QPLEX(Method):
    Settings = ReplaySettings
    uses_state = True

    def __init__(self, settings, spec, others=()):
        super().__init__(settings, spec, others)
        self.mixer = Duplex(spec)
        self.add_target("agents", self.policy.network)

    def make_head(self):
        return EpsilonGreedy(self.spec)

    def exploration(self, env_steps, run_steps):
        return 1.0

    def phases(self):
        trained = [*self.policy.parameters(), *self.mixer.parameters()]
        return [Phase("q", self.loss, trained, self.settings.lr)]

    def loss(self, batch):
        q, state = self.policy.unroll(batch), self.state_normalizer(batch.state)
        best = greedy(q, batch.legal)
        taken, most = chosen(q[:, :-1], batch.action), chosen(q, best)[:, :-1]
        value = self.mixer(taken, most, state[:, :-1], self.policy.taken(batch))
        later = chosen(self.policy.unroll(batch, network=self.target["agents"]), best)
        steps = self.team_transitions(batch)
        targets = lambda_returns(steps, later[:, 1:].sum(-1, keepdim=True), 0)
        return self.value_loss(value, targets, steps.mask)


class Remembering(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.memory_size = 6
        self.cell, self.last = nn.Linear(inputs + 6, 6), nn.Linear(6, outputs)

    def forward(self, x, alive, memory):
        heard = (memory * alive.unsqueeze(-1)).mean(1, keepdim=True)
        memory = self.cell(torch.cat([x, memory + heard], -1)).tanh()
        return self.last(memory), memory


class Recurrent(method_class("qmix")):
    class Settings(method_class("qmix").Settings):
        memory: str = "gru"

    def make_network(self, inputs, outputs):
        return Remembering(inputs, outputs)


class Mixing(nn.Module):
    def forward(self, x):
        return x + x.mean(-2, keepdim=True)


class Patched(method_class("mappo")):
    """Changes the usual network after it is built, and adds no weight."""

    def __init__(self, *args):
        super().__init__(*args)
        self.policy.network.body.append(Mixing())


class Mirrored(NetworkPolicy):
    def outputs(self, observation, memory):
        output, memory = super().outputs(observation, memory)
        return -output, memory

    def unroll(self, *args, **kwargs):
        return -super().unroll(*args, **kwargs)


class Whole(method_class("mappo")):
    Policy = Mirrored


class Tempered(Categorical):
    def __init__(self, spec, heat):
        super().__init__(spec)
        self.heat, self.shift = heat, nn.Parameter(torch.zeros(spec.action_size))

    def best(self, output, legal):
        return super().best(output + self.heat * self.shift, legal)

    def sample(self, output, legal, generator):
        return super().sample(output + self.heat * self.shift, legal, generator)

    def probabilities(self, output, legal):
        return super().probabilities(output + self.heat * self.shift, legal)


class Headed(method_class("coma")):
    class Settings(method_class("coma").Settings):
        heat: float = 1.0

    def make_head(self):
        return Tempered(self.spec, self.settings.heat)


class Plain(nn.Linear):
    def forward(self, x, alive):
        return super().forward(x)


class Judged(method_class("maddpg")):
    def make_critic(self, inputs, outputs):
        return Plain(inputs, outputs)


class Watching(method_class("maddpg")):
    def __init__(self, settings, spec, others=()):
        super().__init__(settings, spec, others)
        self.model = nn.Linear(spec.obs_size, others[0].action_size)

    def make_network(self, inputs, outputs):
        return Plain(inputs, outputs)


class Misshapen(method_class("iql")):
    def make_network(self, inputs, outputs):
        return Plain(inputs, outputs + 1)


class Twice(Method):
    """Takes two steps of one phase on each draw, and never asks for minibatches."""

    Settings = ReplaySettings

    def phases(self):
        def loss(batch):
            return Loss(entries=self.policy.unroll(batch)[:, :-1, :, 0], mask=batch.acted)

        return [Phase("only", loss, list(self.policy.parameters()), 0.1)]

    def update(self, batch, steps):
        steps.step(batch, "only")
        steps.step(batch, "only")
