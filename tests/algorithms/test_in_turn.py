"""HAPPO, whose agents learn in turn, and MAT, whose agents choose in turn."""

import math
from copy import deepcopy

import pytest
import torch

from marl_rllib import InputError
from marl_rllib.deploy.deployed import Policy
from tests.algorithms.test_policy_gradient import (
    PLAIN,
    ask,
    distribution,
    expected_returns,
    prepared,
    restored,
)
from tests.support.envs import Skirmish
from tests.support.making import rig, shake


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("more", [{}, {"memory": "gru"}, {"optimizer": "rmsprop"}], ids=str)
def test_each_happo_agent_learns_alone_from_what_those_before_it_became(continuous, more):
    settings = {"epochs": 2, "minibatches": 1, "batch_steps": 1, "lr": 0.02, "entropy_bonus": 0.1}
    settings |= {"normalize_values": False, "normalize_advantages": False, **PLAIN, **more}
    kwargs, trial = {"continuous": continuous}, {"rollout": {"steps": 9}}
    made = rig("happo", kwargs=kwargs, trial=trial, critic_hidden=[8], **settings)
    method, updater, batch, seen = made.method, made.updater(), made.batch(), []
    method.policy.head.exploration.zero_()
    with torch.no_grad():
        old, critic = method.assess(batch)[0], deepcopy(method)
        returns = expected_returns(
            method, batch, lambda b, t, n: float(ask(critic, n, batch.state[b, t]))
        )

    def note(update):
        if update.phase == "actor":
            seen.append((int(update.batch.agents[0]), update.loss, deepcopy(method.policy)))

    updater.before_update.append(note)
    updater.learn(batch, range(45))
    order = [agent for agent, *_ in seen[::2]]
    assert sorted(order) == [0, 1, 2] and [agent for agent, *_ in seen[1::2]] == order
    policies = [policy for *_, policy in seen] + [method.policy]
    for index, (n, loss, policy) in enumerate(seen):
        with torch.no_grad():
            output = policy.unroll(batch)[:, :-1]
            log_prob, entropy = policy.head.assess(output, batch.legal[:, :-1], batch.action)
        ratios, gains = (log_prob - old).exp(), []
        for b, t in batch.acted[..., n].nonzero().tolist():
            before = [ratios[b, t, m] for m in order[: index // 2] if batch.acting[b, t, m]]
            advantage = returns[b, t, n] - ask(critic, n, batch.state[b, t]).item()
            advantage, ratio = advantage * math.prod(before), ratios[b, t, n]
            gain = min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
            gains.append(gain + 0.1 * entropy[b, t, n])
        assert loss == pytest.approx(-float(sum(gains)) / len(gains), abs=1e-4)
        for now, then in zip(policy.parameters(), policies[index + 1].parameters(), strict=True):
            assert (now != then).flatten(1).any(1).tolist() == [m == n for m in range(3)]


def test_happos_order_is_drawn_anew():
    made, firsts = rig("happo", epochs=1, minibatches=1, batch_steps=1), []
    made.updater().before_update.append(lambda it: firsts.append(it.batch.agents))
    for start in range(0, 400, 40):
        made.updater().learn(made.batch(), range(start, start + 40))
    assert {int(agents[0]) for agents in firsts[::4]} == {0, 1, 2}


@pytest.mark.parametrize(("algorithm", "expected"), [("happo", [0, 1]), ("mappo", [1, 1])])
def test_happos_second_agent_gives_way_where_mappos_both_move(algorithm, expected):
    """Each prefers action 1 while the other mostly plays 0, and together they then earn -1."""
    settings = {"epochs": 60, "minibatches": 1, "batch_steps": 2_000, "clip": 100, "lr": 0.05}
    settings |= {"share_weights": False, "entropy_bonus": 0, "hidden": [1], "critic_hidden": [1]}
    kwargs, trial = {"payoff": [[0, 2], [2, -1]]}, {"resources": {"envs": 2_000}}
    made = rig(algorithm, "batched/matrix", kwargs, trial, **settings)
    policy = made.method.policy
    with torch.no_grad():
        policy.head.exploration.zero_()
        policy.network.head.weight.zero_()
        policy.network.head.bias.copy_(torch.tensor([0.7, 0.3]).log())
    made.updater().learn(batch := made.batch(), range(2_000))
    chances = policy.head.probabilities(policy.unroll(batch), batch.legal)[0, 0, :, 1]
    assert sorted(chances.tolist()) == pytest.approx(expected, abs=0.1)


def mat(continuous, blocks=2):
    return prepared("mat", continuous, blocks=blocks, attention_heads=2)


def attended(layer, asking, told):
    """One agent's features after attention to `told` [K, W], with two heads of four."""
    maps, mixed = layer.attention, torch.zeros(8)
    for head in (slice(4), slice(4, 8)) if len(told) else ():
        weights = (maps.key(told)[:, head] @ maps.query(asking)[head] / 2).softmax(0)
        mixed[head] = weights @ maps.value(told)[:, head]
    x = layer.norms[0](asking + layer.out(mixed))
    return x if layer.dense is None else layer.norms[1](x + layer.dense(x))


def encoded(policy, batch, b, t):
    x = policy.network.encode(batch.obs[b, t][None, None], head=True)[0, 0]
    x = policy.norm(x * batch.alive[b, t, :, None])
    for block in policy.blocks:
        x = torch.stack([attended(block, each, x[batch.acting[b, t]]) for each in x])
    return x


def decoded(policy, batch, b, t, n):
    """Agent n's outputs, with one block, from the actions of those before it that act."""
    head, actions = policy.head, policy.taken(batch)[b, t]
    tokens = [torch.eye(1 + actions.shape[1])[0]]
    tokens += [torch.cat([torch.zeros(1), actions[m]]) for m in range(n) if batch.acting[b, t, m]]
    x = head.embedding(torch.stack(tokens))
    x = torch.stack([attended(head.among_actions[0], x[m], x[: m + 1]) for m in range(len(x))])
    return head.last(attended(head.from_agents[0], encoded(policy, batch, b, t)[n], x))


@pytest.mark.parametrize("continuous", [False, True])
@torch.no_grad()
def test_mat_losses(continuous):
    method, batch = mat(continuous, blocks=1)
    settings, policy = method.settings, method.policy
    policy.head.log_std = getattr(policy.head.choice, "log_std", None)  # where the helper looks

    def value(b, t, n):
        features = torch.cat([encoded(policy, batch, b, t)[n], batch.acting[b, t, n, None]])
        return float(ask(method, n, features))

    def assessed(b, t, n):
        legal, action = batch.legal[b, t, n], batch.action[b, t, n]
        choice = distribution(method, decoded(policy, batch, b, t, n), legal)
        return choice.log_prob(
            action[legal] if continuous else action
        ).sum(), choice.entropy().sum()

    returns = expected_returns(method, batch, lambda *key: restored(method, value(*key)))
    acted = [tuple(index) for index in batch.acted.nonzero().tolist()]
    advantages = torch.tensor([returns[key] - restored(method, value(*key)) for key in acted])
    advantages = (advantages - advantages.mean()) / advantages.std(correction=0)
    old, fixed = torch.tensor([assessed(*key)[0] for key in acted]), method.prepare(batch)
    shake(method, 0.05)
    log_prob, entropy = torch.tensor([assessed(*key) for key in acted]).T
    ratio, bonus = (log_prob - old).exp(), settings.entropy_bonus
    held = ratio.clamp(1 - settings.clip, 1 + settings.clip)
    gain = torch.minimum(ratio * advantages, held * advantages) + bonus * entropy
    errors = [(value(*key) - method.value_scaler(g)) ** 2 for key, g in returns.items()]
    found = method.losses(fixed, ["critic", "actor"])
    assert found["actor"].mean() == pytest.approx(-gain.mean().item(), abs=2e-4)
    assert found["critic"].mean() == pytest.approx(torch.cat(errors).mean().item(), rel=1e-3)


@pytest.mark.parametrize("continuous", [False, True])
@torch.no_grad()
def test_mats_one_pass_gives_the_outputs_of_its_many_and_never_looks_ahead(continuous):
    method, batch = mat(continuous)
    head, picked_from = method.policy.head, []
    features, sample = method.policy.unroll(batch), head.choice.sample
    head.choice.sample = lambda output, *a, **k: (
        picked_from.append(output) or sample(output, *a, **k)
    )
    action = head.sample(features, batch.legal, torch.Generator())
    together = head.decode(features, action[:, :, :2])
    torch.testing.assert_close(together, torch.cat(picked_from, 2), atol=1e-5, rtol=1e-4)
    for agent in (0, 1):
        other = action[:, :, :2].clone()
        other[:, :, agent] = (other[:, :, agent] + 1) % 4
        moved = (head.decode(features, other) != together).any(-1)
        assert not moved[..., : agent + 1].any()
        assert moved[..., agent + 1].equal(batch.acting[..., agent])


def test_mat_has_no_probabilities_for_one_agent_alone():
    made = rig("mat")
    policy = Policy(made.plan.spec, {made.team: made.method.policy})
    with pytest.raises(InputError, match="depend on what those before it draw"):
        policy.probabilities(*Skirmish().reset())
