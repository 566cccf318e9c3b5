"""The soft actor-critics' losses, against plain loops and torch.distributions."""

import math

import pytest
import torch
from gymnasium import spaces
from torch.distributions import Categorical, Normal, TanhTransform, TransformedDistribution

from marl_rllib import EnvSpec, InputError
from marl_rllib.algorithms import sac
from marl_rllib.policy.heads import SquashedGaussian
from tests.algorithms.test_ddpg import following, noise_for, outputs, taken, two_teams
from tests.support.making import fix_noise, losses, rig

CASES = [("isac", {}), ("masac", {}), ("masac", {"reward": "own", "share_weights": False})]
CASES += [("masac", {"teammates": each}) for each in ("replayed", "current")]
CASES += [("masac", {"most_asked": 3})]  # which is fewer than the actions


def policy_at(method, batch, b, t):
    """For each agent: the actions that its value averages over, their weights, and its entropy."""
    output, found = outputs(method, method.policy.network, batch, b, t), []
    for n, legal in enumerate(batch.legal[b, t]):
        if method.spec.continuous:
            mean, spread = output[n].chunk(2)
            normal = Normal(mean, (3.5 * spread.tanh() - 1.5).exp())
            raw = mean + normal.scale * noise_for(output[:, :3])[n]
            density = normal.log_prob(raw) - TanhTransform().log_abs_det_jacobian(raw, raw.tanh())
            found.append((raw.tanh() * legal, torch.ones(1), -density[legal].sum()))
        else:
            policy = Categorical(logits=output[n].masked_fill(~legal, -1e30))
            found.append((torch.zeros(4), policy.probs, policy.entropy()))
    return found


@torch.no_grad()
def drawn(method, batch, b, t):
    """The team's actions, from its present policy."""
    actions = torch.stack([each[0] for each in policy_at(method, batch, b, t)])
    if not method.spec.continuous:
        logits = outputs(method, method.policy.network, batch, b, t)
        scores = logits - (-noise_for(logits).log()).log()
        actions = torch.eye(4)[scores.masked_fill(~batch.legal[b, t], -1e30).argmax(-1)]
    return actions * batch.acting[b, t, :, None]


def q(method, critic, n, red, blue, b, t, ours, theirs, own, present=True):
    """Agent n's Q, of its continuous action `own` or of all its discrete ones."""

    def answer(own):
        joint = torch.cat([ours[:n], own[None], ours[n + 1 :]])
        parts = (red.obs[b, t], blue.obs[b, t], joint, theirs)
        parts = parts if method.central else (red.obs[b, t, n], own)
        x = torch.cat([each.flatten() for each in parts])
        return critic.network.encode(x.expand(1, 1, 3, -1), head=True)[0, 0, n]

    if method.spec.continuous or len(answer(own)) > 1:
        return answer(own)
    return torch.cat([answer(action * present) for action in torch.eye(4)])


def alpha_of(method, n):
    log_alpha = method.temperature.log_alpha
    return log_alpha[min(n, len(log_alpha) - 1)].exp()


def teams(algorithm, continuous, settings, monkeypatch):
    settings = dict(settings)
    monkeypatch.setattr(sac, "MOST_ASKED", settings.pop("most_asked", sac.MOST_ASKED))
    made = two_teams(algorithm, continuous, **settings)
    made[0].follow_schedules(0, 1)  # the rig explores, and these never do
    fix_noise(monkeypatch)
    return made


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(("algorithm", "settings"), CASES, ids=str)
@torch.no_grad()
def test_critic_loss(algorithm, settings, continuous, monkeypatch):
    method, opponent, red, blue = teams(algorithm, continuous, settings, monkeypatch)
    own, errors = method.settings.reward == "own", []
    counted = red.acted if own else red.valid[..., None].expand(-1, -1, 3)
    for b, t, n in counted.nonzero().tolist():
        target, alive = red.reward[b, t, n] if own else red.reward[b, t].mean(), red.alive[b, t + 1]
        if not red.terminated[b, t] and (alive[n] or not own):
            policies, ours = policy_at(method, red, b, t + 1), drawn(method, red, b, t + 1)
            theirs = following(opponent, opponent.target["actor"], blue, b, t + 1)
            action, weights, entropy = policies[n]
            given = n, red, blue, b, t + 1, ours, theirs, action * alive[n], alive[n]
            lower = torch.minimum(*(q(method, it, *given) for it in method.target["critics"]))
            soft = lower @ weights + alpha_of(method, n) * entropy if alive[n] else lower.mean()
            target = target + 0.9 * soft
        ours, error = taken(red, b, t), 0
        for critic in method.critics:
            given = ours, taken(blue, b, t), ours[n] * continuous, red.acting[b, t, n]
            value = q(method, critic, n, red, blue, b, t, *given)
            picks = red.acting[b, t, n] and not continuous
            error += float((value[red.action[b, t, n]] if picks else value.mean()) - target) ** 2
        errors.append(error)
    expected = pytest.approx(sum(errors) / len(errors), rel=1e-4)
    assert losses(method, red)["critic"].mean() == expected


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(("algorithm", "settings"), CASES, ids=str)
def test_actor_and_temperature_losses(algorithm, settings, continuous, monkeypatch):
    method, _, red, blue = teams(algorithm, continuous, settings, monkeypatch)
    terms = []
    for b, t, n in red.acted.nonzero().tolist():
        action, weights, entropy = policy_at(method, red, b, t)[n]
        current = getattr(method.settings, "teammates", "") == "current"
        mates = drawn(method, red, b, t) if current else taken(red, b, t)
        given = n, red, blue, b, t, mates, taken(blue, b, t), action
        lower = torch.minimum(*(q(method, critic, *given) for critic in method.critics))
        alpha, count = alpha_of(method, n), int(red.legal[b, t, n].sum())
        wanted = -0.5 * count if continuous else 0.3 * math.log(count)
        soft = lower @ weights + alpha.detach() * entropy
        terms.append(alpha.log() * (entropy.detach() - wanted) - soft)
    parameters = method.named_phases["actor"].parameters
    found, expected = (
        (loss, torch.autograd.grad(loss, parameters))
        for loss in (losses(method, red)["actor"].mean(), torch.stack(terms).mean())
    )
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)


def test_only_bounded_dimensions_are_squashed():
    low, high = torch.tensor([[0, -math.inf], [4, math.inf]]).numpy()
    head = SquashedGaussian(EnvSpec(["a"], [spaces.Box(0, 1, (1,))], [spaces.Box(low, high)]))
    output = torch.tensor([[0.3, 5.0, 0.2, 0.4]], dtype=torch.double)
    legal = torch.ones(1, 2, dtype=torch.bool)
    (action,), density = head.draw(output, legal, torch.Generator().manual_seed(0))
    first, second = map(Normal, output[0, :2], (3.5 * output[0, 2:].tanh() - 1.5).exp())
    expected = TransformedDistribution(first, TanhTransform()).log_prob(action[0])
    assert density == pytest.approx(float(expected + second.log_prob(action[1])), abs=1e-5)
    assert head.best(output, legal)[0].tolist() == pytest.approx([math.tanh(0.3), 5])


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["isac", "masac"])
def test_a_fixed_temperature_gives_the_softmax_of_the_reward(algorithm):
    """With a reward of a1 + a2 and α = 1, an agent should pick 1 with chance e / (1 + e)."""
    settings = {
        "alpha": 1,
        "learn_alpha": False,
        "normalize_rewards": False,
        "steps_per_update": 16,
    }
    trial, kwargs = {"steps": 16_000, "resources": {"envs": 64}}, {"payoff": [[0, 1], [1, 2]]}
    made = rig(algorithm, "batched/matrix", kwargs, trial, critic_hidden=[16], **settings)
    batch, policy = made.train().batches[made.team], made.method.policy
    chances = policy.head.probabilities(policy.unroll(batch), batch.legal)[0, 0, :, 1]
    assert chances.tolist() == pytest.approx([0.731, 0.731], abs=0.015)


@pytest.mark.parametrize(("continuous", "entropy"), [(False, -1), (False, 1), (True, 1)])
def test_an_entropy_that_no_policy_has_is_refused(continuous, entropy):
    with pytest.raises(InputError, match="target_entropy"):
        rig("isac", kwargs={"continuous": continuous}, target_entropy=entropy)


def test_a_fixed_temperature_is_not_taken_from_other_weights():
    method = rig("isac", alpha=0.5, learn_alpha=False).method
    method.start_from(rig("isac").method.state_dict())
    assert method.temperature().exp().item() == pytest.approx(0.5)
