"""Saved policies made without Ray, and whole episodes played through two of them at once."""

import hashlib
import json

import numpy as np
import safetensors.torch
import torch
from gymnasium import spaces

from marl_rllib.policy import store
from marl_rllib.policy.network import NetworkPolicy
from tests.support.envs import Skirmish
from tests.support.making import rig, shake
from tests.support.paths import SAMPLES

BUNDLE = SAMPLES / "bundle-format-1"  # Skirmish: MF-Q's red against QMIX's blue
WEIGHTS = "weights.safetensors"
CROWDED_BATTLE = {"map_size": 20, "max_cycles": 8}  # 12 a side, many of them equally near


def save(folder, algorithm, env=Skirmish, kwargs=None, trial=None, **settings):
    """A policy folder, with fitted normalisers and weights that make for varied actions."""
    made = rig(algorithm, env, kwargs, trial, **{"hidden": [16], **settings})
    batches, weights = made.collector.collect().batches, {}
    for name, team in made.plan.teams.items():
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            policy = made.methods[name].policy if name in made.methods else team.build_policy()
        if isinstance(policy, NetworkPolicy):
            batch = batches.get(name, batches[made.team])
            policy.normalizer.update(batch.obs, batch.acting)
            shake(policy)
            with torch.no_grad():
                if actions := policy.input_parts[-1].total:  # so that a wrong mean action shows
                    policy.network.first.weight[..., -actions:] *= 10
                policy.network.head.bias.zero_()
                policy.network.head.weight -= policy.network.head.weight.mean(-1, keepdim=True)
        weights[name] = {f"policy.{key}": each for key, each in policy.state_dict().items()}
    wrappers = made.plan.env.wrappers
    store.write_description(folder, made.plan.spec, made.plan.describe_teams(), wrappers)
    store.write_weights(folder, ["last"], weights, env_steps=120)
    return folder


def described(bundle):
    return json.loads((bundle / "bundle.json").read_text())


def rewrite(bundle, content=None, tensors=None):
    """Changes a bundle, and gives it the checksums that the manual describes."""
    content = content or described(bundle)
    if tensors is not None:
        safetensors.torch.save_file(tensors, bundle / WEIGHTS)
        content["files"][WEIGHTS] = hashlib.sha256((bundle / WEIGHTS).read_bytes()).hexdigest()
    del content["sha256"]
    text = json.dumps(content, sort_keys=True, separators=(",", ":"))
    content["sha256"] = hashlib.sha256(text.encode()).hexdigest()
    (bundle / "bundle.json").write_text(json.dumps(content))


def moments(env, seed):
    """Yields the observations and infos of those who must act, and is sent their actions."""
    if hasattr(env, "agent_iter"):
        env.reset(seed=seed)
        for agent in env.agent_iter():
            seen, _, *over, info = env.last()
            env.step(None if any(over) else (yield {agent: seen}, {agent: info})[agent])
        return
    observations, infos = env.reset(seed=seed)
    while env.agents:
        actions = yield {agent: observations[agent] for agent in env.agents}, infos
        observations, *_, infos = env.step(actions)


def assert_same_play(env, policy, other, episodes=6):
    """`other` chooses as `policy` does at every step, and that is not always the same."""
    chosen = {}
    for seed in range(episodes):
        episode = moments(env, seed)
        moment = next(episode)
        policy.reset(env=env)
        other.reset(env=env)
        while moment:
            expected, found = policy.act(*moment), other.act(*moment)
            assert found.keys() == expected.keys()
            for agent, action in found.items():
                space = env.action_space(agent)
                assert space.contains(action)
                flat = spaces.flatten(space, expected[agent])
                np.testing.assert_allclose(spaces.flatten(space, action), flat, atol=1e-4)
                chosen.setdefault(agent, set()).add(tuple(flat.round(2)))
            try:
                moment = episode.send(expected)
            except StopIteration:
                moment = None
    varied = [len(actions) > 1 for actions in chosen.values()]
    assert sum(varied) >= 2 and len(set().union(*chosen.values())) > 2
