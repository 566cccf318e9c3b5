"""A user's own encoder, mixer, algorithms and callback, as the docs of 0.1.0 describe them.

Usage: python script.py FOLDER
"""

import json
import math
import sys
from pathlib import Path

import torch
from torch import nn

import marl_rllib
from marl_rllib import FreshSettings, Loss, MARLCallback, Method, Phase, method_class

HERE = Path(__file__).resolve()
QMIX = method_class("qmix")


class Squashed(nn.Module):
    def __init__(self, space, width=4):
        super().__init__()
        self.layer = nn.Linear(space.shape[0], width)

    def forward(self, observations):
        return self.layer(observations).tanh()


class Weighted(nn.Module):
    def __init__(self, agents, state_size, floor=0.0):
        super().__init__()
        self.weights, self.floor = nn.Linear(state_size, agents), floor

    def forward(self, utilities, state):
        return ((self.weights(state).abs() + self.floor) * utilities).sum(-1)


class Hopeful(QMIX):
    class Settings(QMIX.Settings):
        pessimism: float = 0.5
        """The weight of errors that would lower a value."""

    def value_error(self, values, targets):
        weight = torch.where(targets < values, self.settings.pessimism, 1.0)
        return weight * (values - targets).square()


class Greedy(Method):
    """The policy gradient of the next reward, less its mean over the batch."""

    class Settings(FreshSettings):
        entropy_bonus: float = 0.01

    def phases(self):
        return [Phase("actor", self.loss, list(self.policy.parameters()), self.settings.lr)]

    def prepare(self, batch):
        steps = self.agent_transitions(batch)
        return batch.with_prepared(advantage=steps.reward - steps.reward[steps.mask].mean())

    def loss(self, batch):
        output = self.policy.unroll(batch)[:, :-1]
        log_prob, entropy = self.policy.head.assess(output, batch.legal[:, :-1], batch.action)
        gain = log_prob * batch.prepared["advantage"] + self.settings.entropy_bonus * entropy
        return Loss(entries=-gain, mask=self.agent_transitions(batch).mask)


class Watch(MARLCallback):
    def on_episode_end(self, *, episode, **kwargs):
        assert 3 <= len(episode) <= 9
        assert episode.get_return() == sum(episode.agent_returns.values())

    def on_before_update(self, *, update, **kwargs):
        batch = update.batch
        assert update.phase in ("q", "actor") and math.isfinite(update.loss.item())
        assert batch.obs.shape[1] == batch.valid.shape[1] + 1
        assert not (update.mask & ~batch.valid[..., None]).any()
        if update.phase == "q":
            assert update.agent_values.shape == (*batch.valid.shape, 2)
            assert update.values.shape == update.targets.shape == (*batch.valid.shape, 1)

    def on_after_update(self, *, update, metrics_logger, **kwargs):
        metrics_logger.log_value("watched", 1, reduce="lifetime_sum")
        if update.td_errors is not None:
            worst = update.td_errors[update.mask].abs().max()
            metrics_logger.log_value("worst_td_error", float(worst), reduce="max")


def train(name, folder, **settings):
    """The last result's steps and updates seen, and what the saved policy does on either sign."""
    algo = (
        marl_rllib.config_class(f"{HERE}:{name}")()
        .environment(f"{HERE.with_name('errands.py')}:Errands")
        .training(steps=1_600, hidden=[8], memory="gru", lr=0.03, **settings)
        .training(encoder=f"{HERE}:Squashed", encoder_kwargs={"width": 6})
        .env_runners(envs=16, rollout_fragment_length=5, burn_in=2)
        .evaluation(episodes=0)
        .callbacks(Watch)
        .debugging(seed=0)
        .build_algo()
    )
    while not (result := algo.train())["done"]:
        pass
    algo.save_policy(folder / name)
    algo.stop()
    policy = marl_rllib.load_policy(folder / name)
    actions = policy.act({"agent_0": [-0.9, 8, 0, 50], "agent_1": [0.9, 8, 0, 50]})
    return {
        "env_steps": result["env_steps"],
        "watched": int(result["learners"]["watched"]),
        "actions": [int(action) for action in actions.values()],
    }


def main(folder):
    mixer = {"mixer": f"{HERE}:Weighted", "mixer_kwargs": {"floor": 0.5}}
    replay = {"steps_per_update": 40, "batch_steps": 100, "gamma": 0.3}
    return {
        "Hopeful": train("Hopeful", folder, pessimism=0.7, **mixer, **replay),
        "Greedy": train("Greedy", folder, batch_steps=80, epochs=1, minibatches=2),
    }


if __name__ == "__main__":
    print(json.dumps(main(Path(sys.argv[1]))))
