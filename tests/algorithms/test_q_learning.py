"""The Q-learners' losses, against plain loops over rows, steps and agents."""

import itertools
import math

import pytest
import torch

from tests.support.making import rig, shake, stretches

PLAIN = {"gamma": 0.9, "normalize_rewards": False, "normalize_observations": False}
CASES = [
    {},
    {"td_lambda": 0},
    {"double_q": False, "value_loss": "huber"},
    {"time_limit": "end", "reward": "team_sum", "reward_scale": 0.5},
    {"memory": "gru", "share_weights": False},
]


def prepared(algorithm, settings):
    made = rig(
        algorithm, trial={"resources": {"envs": 12}, "rollout": {"burn_in": 0}}, **PLAIN | settings
    )
    batch = made.batch()
    shake(made.method.target)
    made.method.reward_range.update(torch.tensor([-1e3, 1e3]), torch.tensor(True))
    # The awkward cases must all be there: both endings, new episodes, deaths and lone time-outs.
    assert (batch.terminated & batch.valid).any() and (batch.truncated & batch.valid).any()
    assert not batch.valid.all() and (batch.alive & ~batch.acting).any()
    return made.method, batch


def q_tables(method, batch):
    """Each network stepped frame by frame, with its memory wiped after an episode's last."""
    inputs, tables = method.policy.inputs(batch), []
    for network in (method.policy.network, method.target["agents"]):
        memory, outputs = batch.memory, []
        for t in range(batch.steps + 1):
            if t > 1:
                memory = memory * ~(batch.terminated | batch.truncated)[:, t - 2, None, None]
            output, memory = network.step(inputs[:, t, None], memory, batch.acting[:, t])
            outputs.append(output)
        tables.append(torch.stack(outputs, 1).tolist())
    return tables


def next_utility(settings, online, target, legal):
    judge = online if settings.double_q else target
    if getattr(settings, "target_policy", "greedy") == "boltzmann":
        weights = [math.exp(q / settings.temperature.start) for q in judge]
        weights = [weight * bool(ok) for weight, ok in zip(weights, legal, strict=True)]
        return sum(w * q for w, q in zip(weights, target, strict=True)) / sum(weights)
    return target[max((a for a in range(len(legal)) if legal[a]), key=judge.__getitem__)]


def team_reward(settings, rewards):
    return sum(rewards.tolist()) / (1 if settings.reward == "team_sum" else len(rewards))


def penalty(settings, error):
    if settings.value_loss == "huber":
        return error**2 / 2 if abs(error) < 1 else abs(error) - 0.5
    return error**2


def lambda_errors(settings, steps):
    """`steps` holds (value, reward, next value or None where nothing follows), in order."""
    errors, later = [], None
    for value, reward, following in reversed(steps):
        target = settings.reward_scale * reward
        if following is not None:
            lam = 0 if later is None else settings.td_lambda
            target += settings.gamma * ((1 - lam) * following + lam * (later or 0))
        errors.append(penalty(settings, value - target))
        later = target
    return errors


def mix(settings, mixer, utilities, state):
    """QMIX's mixer by the paper's equations, or VDN's sum."""
    if not hasattr(settings, "mixer"):
        return sum(utilities)
    first = mixer.first_weights(state).abs().view(len(utilities), -1)
    hidden = torch.tensor(utilities) @ first + mixer.first_bias(state)
    if settings.mixer == "paper":
        hidden = torch.where(hidden > 0, hidden, hidden.exp() - 1)
    else:
        hidden = torch.where(hidden > 0, hidden, hidden / 2) / settings.mixer_width
    return float(hidden @ mixer.second_weights(state).abs() + mixer.second_bias(state))


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        *itertools.product(["iql", "madqn", "mfq"], [*CASES, {"reward": "team_mean"}]),
        ("mfq", {"temperature": 0.1}),
        ("mfq", {"temperature": 0.1, "behavior": "greedy"}),
        ("mfq", {"target_policy": "greedy"}),
    ],
    ids=str,
)
@torch.no_grad()
def test_independent_loss(algorithm, settings):
    method, batch = prepared(algorithm, settings)
    (q, target_q), settings, errors = q_tables(method, batch), method.settings, []
    for (b, times), n in itertools.product(stretches(batch), range(3)):
        steps = []
        for t in times:
            if not batch.acting[b, t, n]:
                continue
            timed_out = batch.truncated[b, t] or not batch.acting[b, t + 1, n]
            following = None
            if batch.alive[b, t + 1, n] and not (timed_out and settings.time_limit == "end"):
                legal = batch.legal[b, t + 1, n]
                following = next_utility(settings, q[b][t + 1][n], target_q[b][t + 1][n], legal)
            own = settings.reward == "own"
            reward = (
                float(batch.reward[b, t, n]) if own else team_reward(settings, batch.reward[b, t])
            )
            steps.append((q[b][t][n][batch.action[b, t, n]], reward, following))
        errors += lambda_errors(settings, steps)
    assert method.loss(batch).mean() == pytest.approx(sum(errors) / len(errors), rel=1e-4)


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        *itertools.product(["vdn", "qmix"], CASES),
        ("qmix", {"hypernet_layers": 1, "mixer": "damped"}),
    ],
    ids=str,
)
@torch.no_grad()
def test_mixed_loss(algorithm, settings):
    method, batch = prepared(algorithm, settings)
    (q, target_q), settings, errors = q_tables(method, batch), method.settings, []
    for b, times in stretches(batch):
        steps = []
        for t in times:
            now, after = [0.0] * 3, [0.0] * 3
            for n in range(3):
                if batch.acting[b, t, n]:
                    now[n] = q[b][t][n][batch.action[b, t, n]]
                if batch.acting[b, t + 1, n]:
                    legal = batch.legal[b, t + 1, n]
                    after[n] = next_utility(settings, q[b][t + 1][n], target_q[b][t + 1][n], legal)
            over = batch.terminated[b, t] or (
                batch.truncated[b, t] and settings.time_limit == "end"
            )
            following = (
                None
                if over
                else mix(settings, method.target["mixer"], after, batch.state[b, t + 1])
            )
            value = mix(settings, method.mixer, now, batch.state[b, t])
            steps.append((value, team_reward(settings, batch.reward[b, t]), following))
        errors += lambda_errors(settings, steps)
    assert method.loss(batch).mean() == pytest.approx(sum(errors) / len(errors), rel=1e-4)


@pytest.mark.parametrize("form", ["damped", "paper"])
@pytest.mark.parametrize("layers", [1, 2])
@torch.no_grad()
def test_the_agents_best_actions_are_the_teams_best(layers, form):
    mixer = rig("qmix", hypernet_layers=layers, mixer=form).method.mixer
    shake(mixer, 0.5)
    generator = torch.Generator().manual_seed(0)
    q, state = (
        torch.randn(50, 3, 4, generator=generator),
        torch.randn(50, 1, 2, generator=generator),
    )
    joint = torch.cartesian_prod(*[torch.arange(4)] * 3)  # [64, N]
    table = mixer(q[:, torch.arange(3), joint], state.expand(-1, 64, -1))[..., 0]
    torch.testing.assert_close(mixer(q.amax(-1)[:, None], state).flatten(), table.amax(1))
    mixer.second_bias[-1].bias -= 1e5  # the last bias is free to be negative
    assert mixer(q[:, None, :, 0], state).max() < -500


def test_targets_get_no_gradient():
    made = rig("qmix")
    loss = made.method.loss(made.batch())
    loss.mean().backward()
    assert not loss.targets.requires_grad
    assert all(parameter.grad is None for parameter in made.method.target.parameters())
    assert all(parameter.grad is not None for parameter in made.method.phases()[0].parameters)


@pytest.mark.parametrize(
    ("mode", "gaps"), [("soft", [0.75, 0.5625, 0.421875]), ("hard", [1, 1, 0])]
)
@torch.no_grad()
def test_hard_period_and_soft_rate_are_separate(mode, gaps):
    method = rig("qmix", target_update=mode, tau=0.25, target_period=3).method
    pairs = [
        (method.policy.network.head.bias, method.target["agents"].head.bias),
        (method.mixer.first_bias.bias, method.target["mixer"].first_bias.bias),
    ]
    for online, _ in pairs:
        online += 1
    for updates, gap in enumerate(gaps, 1):
        method.after_update(updates)
        assert [float((a - b).mean()) for a, b in pairs] == pytest.approx([gap, gap], abs=1e-6)


def test_mfq_follows_its_temperature_whichever_way_it_explores():
    temperature = {"start": 2, "end": 1, "anneal_steps": 100, "shape": "linear"}
    for behavior, explores_with in (("boltzmann", 1.5), ("greedy", 0.25)):
        made = rig("mfq", temperature=temperature, epsilon=0.25, behavior=behavior)
        made.updater().follow_schedules(50)
        assert made.method.temperature == 1.5
        assert made.method.policy.head.exploration == explores_with


@torch.no_grad()
def test_mfqs_duelling_loss_on_standardised_rewards():
    settings = {"dueling": True, "standardize_rewards": True, "td_lambda": 0, "temperature": 0.5}
    method, batch = prepared("mfq", settings)
    shake(method.policy)
    (q, target_q), errors = q_tables(method, batch), []
    critics = method.critic, method.target["critic"]
    value, target_value = (method.policy.unroll(batch, network=it)[..., 0] for it in critics)
    rewards = batch.reward[batch.acted]
    for b, t, n in batch.acted.nonzero().tolist():
        target = (batch.reward[b, t, n] - rewards.mean()) / rewards.std(correction=0)
        if batch.alive[b, t + 1, n] and not batch.terminated[b, t]:
            given = target_q[b][t + 1][n], batch.legal[b, t + 1, n]
            online, own = (
                next_utility(method.settings, it[b][t + 1][n], *given) for it in (q, target_q)
            )
            target += 0.9 * (target_value[b, t + 1, n] + online - own)
        now = q[b][t][n]
        centre = next_utility(method.settings, now, now, batch.legal[b, t, n])
        errors.append(float(value[b, t, n] + now[batch.action[b, t, n]] - centre - target) ** 2)
    assert method.loss(batch).mean() == pytest.approx(sum(errors) / len(errors), rel=1e-4)
