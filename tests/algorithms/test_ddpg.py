"""The DDPG family's losses, against plain loops, with a second team to watch."""

import statistics

import pytest
import torch

from tests.support.making import fix_noise, losses, rig, shake

PLAIN = {"gamma": 0.9, "normalize_rewards": False, "normalize_observations": False}
PAPER = {"share_weights": False, "critic_share_weights": False, "reward": "own"}
NOISE = ((torch.arange(12) * 0.37 + 0.2) % 1).view(3, 4)  # what fix_noise draws for [N, A]


def two_teams(algorithm, continuous, opponent="iddpg", **settings):
    trial = {"teams": {"red": None, "blue": {"algorithm": opponent}}}
    kwargs = {"continuous": continuous, "teams": ["red", "blue"]}
    made = rig(algorithm, kwargs=kwargs, trial=trial, critic_hidden=[8], **PLAIN | settings)
    for method in made.methods.values():
        shake(method)
    batches = made.collector.collect().batches
    if made.method.watches_others:
        batches["red"].others = (batches["blue"],)
    return made.method, made.methods["blue"], batches["red"], batches["blue"]


def outputs(method, network, batch, b, t):
    return network(method.policy.inputs(batch)[b, t][None, None], None, None)[0, 0]


def noise_for(output):
    return NOISE.flatten()[: output.numel()].view(output.shape)


def action_of(method, output, legal, noise=0):
    """tanh, or the best legal action one-hot."""
    if method.spec.continuous:
        return (output.tanh() + noise).clamp(-1, 1) * legal
    return torch.eye(4)[(output + noise).masked_fill(~legal, -torch.inf).argmax(-1)]


def following(method, network, batch, b, t, smoothed=False):
    output, noise = outputs(method, network, batch, b, t), 0
    if smoothed and method.spec.continuous:
        noise = (method.settings.target_noise * noise_for(output)).clamp(-0.5, 0.5)
    elif not method.spec.continuous:
        drawn = getattr(method.settings, "sample_targets", False)
        scale = 1 if drawn else method.settings.target_noise if smoothed else 0
        noise = scale * -(-noise_for(output).log()).log()
    return action_of(method, output, batch.legal[b, t], noise) * batch.acting[b, t, :, None]


def taken(batch, b, t):
    action = batch.action[b, t]
    return (action if action.is_floating_point() else torch.eye(4)[action]) * batch.acting[
        b, t, :, None
    ]


def q(method, critic, n, red_obs, blue_obs, red_actions, blue_actions):
    parts = (
        (red_obs, blue_obs, red_actions, blue_actions)
        if method.central
        else (red_obs[n], red_actions[n])
    )
    x = torch.cat([part.flatten() for part in parts])
    return critic.network.encode(x.expand(1, 1, method.columns, -1), head=True)[
        0, 0, min(n, method.columns - 1), 0
    ]


CASES = [
    ("iddpg", {}),
    ("maddpg", {}),
    ("maddpg", PAPER),
    ("maddpg", {"sample_targets": False}),
    ("maddpg", {"critic_share_weights": False}),
    ("maddpg", {"teammates": "replayed"}),
    ("maddpg", {"teammates": "current"}),
    ("maddpg", {"teammates": "current", **PAPER}),
    ("matd3", {"target_noise": 0.8}),
]


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(("algorithm", "settings"), CASES, ids=str)
@torch.no_grad()
def test_critic_loss(algorithm, settings, continuous, monkeypatch):
    method, opponent, red, blue = two_teams(algorithm, continuous, **settings)
    fix_noise(monkeypatch)
    own, errors = method.settings.reward == "own", []
    for b, t, n in (
        (red.acted if own else red.valid[..., None].expand(-1, -1, 3)).nonzero().tolist()
    ):
        target = red.reward[b, t, n] if own else red.reward[b, t].mean()
        if not red.terminated[b, t] and (red.alive[b, t + 1, n] or not own):
            ours = following(method, method.target["actor"], red, b, t + 1, algorithm == "matd3")
            theirs = following(opponent, opponent.target["actor"], blue, b, t + 1)
            after = (n, red.obs[b, t + 1], blue.obs[b, t + 1], ours, theirs)
            target = target + 0.9 * min(
                q(method, each, *after) for each in method.target["critics"]
            )
        now = (n, red.obs[b, t], blue.obs[b, t], taken(red, b, t), taken(blue, b, t))
        errors.append(sum(float(q(method, each, *now) - target) ** 2 for each in method.critics))
    assert len(method.critics) == (2 if algorithm == "matd3" else 1)
    assert losses(method, red)["critic"].mean() == pytest.approx(statistics.mean(errors), rel=1e-4)


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(("algorithm", "settings"), CASES, ids=str)
def test_actor_loss_and_its_gradient(algorithm, settings, continuous, monkeypatch):
    """An agent's loss moves its own action, unless the team has one value, which moves all."""
    options = {"logit_penalty": 0.1, "gumbel_temperature": 2, **settings}
    method, _, red, blue = two_teams(algorithm, continuous, **options)
    fix_noise(monkeypatch)
    terms, current = [], getattr(method.settings, "teammates", "") == "current"
    for b, t, n in red.acted.nonzero().tolist():
        output, legal = outputs(method, method.policy.network, red, b, t), red.legal[b, t]
        if continuous:
            drawn = action_of(method, output, legal)
        else:
            scores = (output - (-NOISE.log()).log()).masked_fill(~legal, -1e30)
            soft = (scores / 2).softmax(1)
            drawn = torch.eye(4)[scores.argmax(1)] + soft - soft.detach()
        drawn = drawn * red.acting[b, t, :, None]
        mates = (drawn if method.columns == 1 else drawn.detach()) if current else taken(red, b, t)
        actions = torch.cat([mates[:n], drawn[n : n + 1], mates[n + 1 :]])
        value = q(
            method, method.critics[0], n, red.obs[b, t], blue.obs[b, t], actions, taken(blue, b, t)
        )
        terms.append(0.1 * output[n, legal[n]].square().mean() - value)
    parameters = list(method.policy.parameters())
    found, expected = (
        (loss, torch.autograd.grad(loss, parameters))
        for loss in (losses(method, red)["actor"].mean(), torch.stack(terms).mean())
    )
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)


@torch.no_grad()
def test_an_opponent_without_a_target_actor_is_asked_for_its_policys_action():
    method, opponent, red, blue = two_teams("maddpg", False, opponent="qmix")
    expected = following(opponent, opponent.policy.network, blue, 0, 1)
    assert method.opponents[0].next_actions(blue)[0, 0].equal(expected)
    assert method.prepare(red).prepared["seen"].shape[-1] == 2 * 3 * 4


@pytest.mark.parametrize(("algorithm", "actor_steps"), [("maddpg", 4), ("matd3", 2)])
def test_each_phase_moves_only_its_own_network(algorithm, actor_steps):
    made = rig(algorithm, warmup_steps=0, steps_per_update=10, batch_steps=20)
    method, updater, before, moved = made.method, made.updater(), [], []

    def snapshot():
        return [
            torch.nn.utils.parameters_to_vector(m.parameters())
            for m in (method.critics, method.policy)
        ]

    updater.before_update.append(lambda update: before.append(snapshot()))
    updater.after_update.append(
        lambda u: moved.append(
            (u.phase, *(not a.equal(b) for a, b in zip(before[-1], snapshot(), strict=True)))
        )
    )
    updater.learn(made.batch(), range(40))
    assert sorted(moved) == [("actor", False, True)] * actor_steps + [("critic", True, False)] * 4


@pytest.mark.parametrize(("memory", "steps"), [("none", 1), ("gru", 25)])
def test_both_teams_are_sampled_at_the_same_steps(memory, steps):
    """In tag, the predator's view of the prey must agree with the prey's own position."""
    trial = {
        "teams": {"adversary": None, "agent": {"algorithm": {"name": "iddpg", "memory": memory}}}
    }
    made = rig("maddpg", "batched/simple_tag", trial=trial, warmup_steps=0, steps_per_update=50)
    seen = []
    made.updater().before_update.append(lambda update: seen.append(update.batch))
    made.updater().learn(made.batch(), range(125))
    predator, prey = seen[0].obs[:, :, 0], seen[0].others[0].obs[:, :, 0]
    torch.testing.assert_close(predator[..., 2:4] + predator[..., 12:14], prey[..., 2:4])
    assert seen[0].steps == steps  # a recurrent opponent needs whole rows
