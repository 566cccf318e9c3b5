"""The on-policy losses, against plain loops and torch.distributions."""

import itertools
import statistics

import pytest
import torch
from torch.distributions import Categorical, Normal

from tests.support.making import fix_noise, losses, rig, shake, stretches

PLAIN = {"gamma": 0.9, "normalize_rewards": False, "normalize_observations": False}


def prepared(algorithm, continuous=False, **settings):
    trial, kwargs = {"resources": {"envs": 8}}, {"continuous": continuous}
    made = rig(algorithm, kwargs=kwargs, trial=trial, critic_hidden=[8], **PLAIN | settings)
    shake(made.method)
    if made.method.settings.normalize_values:
        made.method.value_scaler.update(torch.tensor([1.0, 5.0]), torch.tensor([True, True]))
    return made.method, made.batch()


def restored(method, value):
    """The scaler above has mean 3 and deviation 2."""
    return 3 + 2 * float(value) if method.settings.normalize_values else float(value)


def distribution(method, output, legal):
    if method.spec.continuous:
        return Normal(output[legal], method.policy.head.log_std[0, legal].exp())
    softmax = torch.zeros(len(legal))
    softmax[legal] = output[legal].softmax(0)
    return Categorical(0.7 * softmax + 0.3 * legal / legal.sum())  # the rig's ε is 0.3


def assessed(method, output, batch, b, t, n):
    legal, action = batch.legal[b, t, n], batch.action[b, t, n]
    policy = distribution(method, output[b, t, n], legal)
    log_prob = policy.log_prob(action[legal] if method.spec.continuous else action)
    return float(log_prob.sum()), float(policy.entropy().sum())


def expected_returns(method, batch, next_value):
    """By (row, time, agent), from the definitions: forwards, as sums of n-step returns."""
    settings, own, returns = method.settings, method.settings.reward == "own", {}
    for (b, stretch), n in itertools.product(stretches(batch), range(3)):
        times = [t for t in stretch if batch.acting[b, t, n] or not own]
        for t in times:
            n_step, total = [], 0.0
            for k, u in enumerate(range(t, times[-1] + 1)):
                total += 0.9**k * float(batch.reward[b, u, n] if own else batch.reward[b, u].mean())
                over = batch.terminated[b, u] or (own and not batch.alive[b, u + 1, n])
                n_step.append(total + (0 if over else 0.9 ** (k + 1) * next_value(b, u + 1, n)))
            lam, last = settings.td_lambda, len(n_step) - 1
            mixed = (
                sum((1 - lam) * lam**k * g for k, g in enumerate(n_step[:-1]))
                + lam**last * n_step[-1]
            )
            returns[b, t, n] = n_step[min(settings.n_step - 1, last)] if settings.n_step else mixed
    return returns


def check_losses(method, batch, returns, values, advantages):
    """Moves the weights after prepare(), as later epochs find them, and checks both losses."""
    settings, old_output = method.settings, method.policy.unroll(batch)
    acted = [tuple(index) for index in batch.acted.nonzero().tolist()]
    advantages = [advantages[key] for key in acted]
    if settings.normalize_advantages:
        floor = settings.advantage_floor * settings.reward_scale
        mean, deviation = statistics.mean(advantages), max(statistics.pstdev(advantages), floor)
        advantages = [(each - mean) / deviation for each in advantages]
    old = [assessed(method, old_output, batch, *key)[0] for key in acted]
    old_values = {key: values(*key) for key in returns}
    fixed = method.prepare(batch)
    shake(method, 0.1)

    output, gains, ratios, entropies = method.policy.unroll(batch), [], [], []
    for key, advantage, old_log_prob in zip(acted, advantages, old, strict=True):
        log_prob, entropy = assessed(method, output, batch, *key)
        ratio = float(torch.tensor(log_prob - old_log_prob).exp())
        gain = log_prob * advantage
        if settings.clip:
            held = min(max(ratio, 1 - settings.clip), 1 + settings.clip)
            gain = min(ratio * advantage, held * advantage)
        gains.append(gain + (settings.entropy_bonus or 0.05) * entropy)
        ratios.append(ratio)
        entropies.append(entropy)
    actor = method.actor_loss(fixed)
    assert actor.mean() == pytest.approx(-statistics.mean(gains), abs=2e-4)
    ratios = torch.tensor(ratios)
    clipped = (ratios - 1).abs() > (settings.clip or torch.inf)
    assert clipped.any() or not settings.clip
    expected = {
        "entropy": torch.tensor(entropies),
        "kl": ratios - 1 - ratios.log(),
        "clip_fraction": clipped,
    }
    for name, each in expected.items():
        torch.testing.assert_close(
            actor.metrics[name][actor.mask], each.float(), atol=1e-3, rtol=1e-3
        )

    mean, deviation, errors = 0, 1, []
    if settings.normalize_values:  # over all returns so far, a team's counted once
        seen = [1, 5, *(g for (_, _, n), g in returns.items() if n < method.columns)]
        mean, deviation = statistics.mean(seen), statistics.pstdev(seen)
    for key, target in returns.items():
        value, target = float(values(*key)), (target - mean) / deviation
        limit, before = settings.value_clip or torch.inf, float(old_values[key])
        held = min(max(value, before - limit), before + limit)
        errors.append(max((value - target) ** 2, (held - target) ** 2))
    critic = method.critic_loss(fixed)
    assert critic.mean() == pytest.approx(statistics.mean(errors), rel=1e-3)
    residuals = [g - restored(method, old_values[key]) for key, g in returns.items()]
    explained = 1 - statistics.pvariance(residuals) / statistics.pvariance(returns.values())
    assert critic.metrics["explained_variance"].mean() == pytest.approx(explained, abs=1e-3)


def ask(method, n, *inputs):
    """The critic's outputs for agent n alone, from one input vector."""
    x = torch.cat(inputs).expand(1, 1, method.columns, -1)
    return method.critic.network.encode(x, head=True)[0, 0, min(n, method.columns - 1)]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"n_step": 3, "normalize_values": False, "normalize_advantages": False},
        {"reward": "own", "critic_share_weights": False, "value_clip": 0.05},
        {"advantage_floor": 50},
        {"reward": "team_mean", "continuous": True, "entropy_bonus": 0.3},
    ],
    ids=str,
)
@pytest.mark.parametrize("algorithm", ["ia2c", "maa2c", "ippo", "mappo"])
@torch.no_grad()
def test_actor_critic_losses(algorithm, settings):
    method, batch = prepared(algorithm, **settings)

    def value(b, t, n):
        return ask(method, n, batch.state[b, t] if algorithm[0] == "m" else batch.obs[b, t, n])[0]

    returns = expected_returns(method, batch, lambda *key: restored(method, value(*key)))
    advantages = {key: g - restored(method, value(*key)) for key, g in returns.items()}
    check_losses(method, batch, returns, value, advantages)


@torch.no_grad()
def test_the_floor_on_advantages_follows_the_scale_of_rewards():
    found = []
    for settings in ({"normalize_advantages": False}, {"advantage_floor": 50}):
        torch.manual_seed(0)
        method, batch = prepared("ippo", reward_scale=2, **settings)
        found.append(method.prepare(batch).prepared["advantage"][batch.acted])
    raw, floored = found
    torch.testing.assert_close(floored, (raw - raw.mean()) / 100)


def one_hots(method, batch):
    """The actions taken, and the policy's draws; where no step was played both are the draws."""
    drawn = method.policy.head.sample(method.policy.unroll(batch), batch.legal, None)
    taken = drawn.clone()
    taken[:, :-1][batch.valid] = batch.action[batch.valid]
    return [torch.eye(4)[each] * batch.acting[..., None] for each in (taken, drawn)]


@pytest.mark.parametrize("algorithm", ["ia2c", "maa2c"])
@torch.no_grad()
def test_losses_with_a_critic_of_state_and_action(algorithm, monkeypatch):
    method, batch = prepared(algorithm, critic_input="state_action")
    fix_noise(monkeypatch)
    taken, drawn = one_hots(method, batch)

    def q(b, t, n, actions=taken):
        if algorithm == "maa2c":
            return ask(method, n, batch.state[b, t], actions[b, t].flatten())[0]
        return ask(method, n, batch.obs[b, t, n], actions[b, t, n])[0]

    returns = expected_returns(method, batch, lambda *key: restored(method, q(*key)))
    advantages = {k: restored(method, q(*k)) - restored(method, q(*k, drawn)) for k in returns}
    check_losses(method, batch, returns, q, advantages)


def check_counterfactual(method, batch, q):
    """`q` gives a critic's values of all actions at a (row, time, agent)."""
    output = method.policy.unroll(batch)

    def expectation(critic, b, t, n):
        policy = distribution(method, output[b, t, n], batch.legal[b, t, n]).probs
        return restored(method, policy @ q(critic, b, t, n))

    def value(*key):
        return q(method.critic, *key)[batch.action[key]]

    returns = expected_returns(
        method, batch, lambda *key: expectation(method.target["critic"], *key)
    )
    advantages = {
        key: (g if method.settings.advantage == "return" else restored(method, value(*key)))
        - expectation(method.critic, *key)
        for key, g in returns.items()
    }
    check_losses(method, batch, returns, value, advantages)


@pytest.mark.parametrize(
    "settings",
    [{}, {"reward": "own"}, {"advantage": "q", "clip": None, "normalize_advantages": False}],
    ids=str,
)
@torch.no_grad()
def test_coma_losses(settings, monkeypatch):
    method, batch = prepared("coma", **settings)
    fix_noise(monkeypatch)
    taken, _ = one_hots(method, batch)

    def q(critic, b, t, n):
        others = taken[b, t].clone()
        others[n] = 0
        x = torch.cat([batch.obs[b, t, n], batch.state[b, t], others.flatten()])
        return critic.network.encode(x.expand(1, 1, 3, -1), head=True)[0, 0, n]

    check_counterfactual(method, batch, q)


@pytest.mark.parametrize("settings", [{}, {"advantage": "q", "reward": "team_mean"}], ids=str)
@torch.no_grad()
def test_mfac_losses(settings):
    method, batch = prepared("mfac", **settings)
    assert batch.mean_action.any()

    def q(critic, b, t, n):
        return critic.network.encode(
            torch.cat([batch.obs[b, t, n], batch.mean_action[b, t, n]]).view(1, 1, 1, -1), head=True
        )[0, 0, 0]

    check_counterfactual(method, batch, q)


@pytest.mark.parametrize("critic_memory", ["none", "gru"])
@torch.no_grad()
def test_comas_critic_sees_the_others_actions_and_never_its_own(critic_memory):
    method, batch = prepared("coma", critic_memory=critic_memory)
    actions = method.policy.taken(batch)
    before = method.baseline.action_values(method.critic, batch, actions)
    actions[:, :, 0] = actions[:, :, 0].roll(1, -1)
    after = method.baseline.action_values(method.critic, batch, actions)
    assert after[:, :, 0].equal(before[:, :, 0]) and not after[:, :, 1].equal(before[:, :, 1])


@pytest.mark.parametrize("algorithm", ["coma", "ippo", "mappo"])
def test_the_actors_loss_reaches_no_critic_weight(algorithm):
    method, batch = prepared(algorithm)
    losses(method, batch)["actor"].mean().backward()
    assert all(parameter.grad is None for parameter in method.critic.parameters())


@pytest.mark.parametrize("algorithm", ["ia2c", "mappo"])
@pytest.mark.parametrize("shared", [False, True])
def test_only_a_shared_trunk_learns_from_the_critic(algorithm, shared):
    settings = {"memory": "gru", "batch_steps": 1, "epochs": 1, "minibatches": 1, "grad_clip": None}
    made = rig(algorithm, share_trunk=shared, **settings)
    method, updater, expected = made.method, made.updater(), {}
    weights = [*method.policy.parameters(), *method.critic.parameters()]

    def predict(update):
        """Each loss by itself, with a pass of its own through the trunk."""
        if update.phase == "critic":
            for phase in updater.phases:
                mean = phase.loss(update.batch).mean()
                expected[phase.name] = torch.autograd.grad(mean, weights, materialize_grads=True)

    updater.before_update.append(predict)
    updater.learn(made.batch(), range(45))
    first = [each is method.policy.network.first.weight for each in weights].index(True)
    assert expected["critic"][first].any() == shared
    total = [sum(each) for each in zip(*expected.values(), strict=True)]
    torch.testing.assert_close([each.grad for each in weights], total)


def test_a_fresh_batch_is_gathered_then_used_once_per_epoch_with_frozen_advantages():
    made = rig("mappo", trial={"rollout": {"steps": 9}}, batch_steps=90, epochs=3, minibatches=2)
    updater, seen = made.updater(), []
    updater.after_update.append(lambda u: u.phase == "actor" and seen.append(u.batch))
    updater.learn(made.batch(), range(45))
    assert seen == []
    updater.learn(made.batch(), range(45, 90))
    assert len(seen) == 6
    for name in ("advantage", "old_log_prob"):
        parts = [batch.prepared[name][batch.valid].flatten() for batch in seen]
        epochs = [torch.cat(parts[start : start + 2]).sort().values for start in (0, 2, 4)]
        assert epochs[0].equal(epochs[1]) and epochs[0].equal(epochs[2])
    assert len(epochs[0]) == 3 * sum(batch.valid.sum() for batch in seen[:2]) > 3 * 70
    assert {batch.valid.shape for batch in seen} == {(5, 9)}


@torch.no_grad()
def test_a_burn_in_prefix_warms_the_critics_memory_and_adds_no_loss():
    made = rig(
        "mappo",
        "batched/simple_spread",
        trial={"rollout": {"steps": 5, "burn_in": 5}},
        critic_memory="lstm",
    )
    first, second = made.batch(), made.batch()
    assert second.valid[0].tolist() == [False] * 5 + [True] * 5
    torch.testing.assert_close(
        made.method.baseline.values(second)[:, :5], made.method.baseline.values(first)[:, 5:]
    )
    assert losses(made.method, second)["critic"].mask.sum() == 5 * 5
