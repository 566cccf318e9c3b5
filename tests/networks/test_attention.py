"""Order and absent members never count: among entities, or among agents."""

from dataclasses import replace
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from marl_rllib.algorithms.registry import method_class
from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.networks.attention import attend
from marl_rllib.networks.communication import Broadcast, Graph
from marl_rllib.networks.mixers import AttentionMixer
from marl_rllib.policy.neighbors import MOST_COMPARED_IN_PAIRS, links
from marl_rllib.trees import map_tensors
from tests.support.crowds import FREE, market
from tests.support.making import losses, rig, shake

SEEDS = st.integers(0, 10**6)
close = partial(torch.testing.assert_close, rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("queries", [1, 3])
def test_attention_equals_a_plain_loop(queries):
    torch.manual_seed(0)
    q, k, v = torch.randn(queries, 2, 5, 6), torch.randn(4, 2, 5, 6), torch.randn(4, 2, 5, 6)
    seen, expected = torch.rand(queries, 4, 2, 5) < 0.4, torch.zeros(queries, 2, 5, 6)
    assert not seen.any(1).all()
    for i, m, n in seen.any(1).nonzero().tolist():
        for head in (slice(0, 3), slice(3, 6)):
            keys = seen[i, :, m, n]
            weights = (k[keys, m, n, head] @ q[i, m, n, head] / 3**0.5).softmax(0)
            expected[i, m, n, head] = weights @ v[keys, m, n, head]
    close(attend(q, k, v, seen, heads=2), expected)


def policy_for(items, **settings):
    spec = make_env(EnvSettings.parse(market(items=items)), 1).spec
    kind = method_class("iql")
    return kind(kind.Settings.parse({**FREE, "hidden": [8], "gamma": 0.9, **settings}), spec).policy


def outputs_and_gradients(policy, taste, items, weights):
    obs = policy.normalizer(torch.cat([items.flatten(-2), taste], -1))
    acting = torch.ones(obs.shape[:3], dtype=torch.bool)
    output = policy.network(obs, torch.zeros(2, 3, policy.network.memory_size), acting)
    return output, torch.autograd.grad((output * weights).sum(), [*policy.parameters()])


@pytest.mark.parametrize(
    "settings", [{}, {"attention_layers": 2, "memory": "gru", "share_weights": False}], ids=str
)
@given(SEEDS, st.integers(1, 4), st.integers(0, 3))
def test_entities_may_be_permuted_and_absent_ones_added(settings, seed, count, extra):
    torch.manual_seed(seed)
    few, many = policy_for(count, **settings), policy_for(count + extra, **settings)
    taste, weights = torch.randn(2, 2, 3, 1), torch.randn(2, 2, 3, 1 + count)
    items = (torch.randn(2, 2, 3, count, 2) + 3) * (torch.rand(2, 2, 3, count, 1) < 0.7)
    order, pad = torch.randperm(count + extra), torch.nn.functional.pad
    more, actions = pad(items, (0, 0, 0, extra))[..., order, :], pad(order + 1, (1, 0))
    many.load_state_dict(few.state_dict())
    for policy, rows in ((few, items), (many, more)):
        policy.normalizer.update(torch.cat([rows.flatten(-2), taste], -1), taste[..., 0] < 9)
    output, gradients = outputs_and_gradients(few, taste, items, weights)
    found = outputs_and_gradients(many, taste, more, pad(weights, (0, extra))[..., actions])
    close((found[0][..., actions.argsort()][..., : 1 + count], found[1]), (output, gradients))
    assert count == 1 or not items.any() or output[..., 1:].std(-1).max() > 0


def with_agents(batch, order, absent):
    """With `absent` more agents that hold junk, and then all in that `order`."""

    def changed(name, values):
        if name in ("state", "terminated", "truncated", "valid", "played") or values is None:
            return values
        axis = 1 if name == "memory" else 2
        junk = values.narrow(axis, 0, 1).repeat_interleave(absent, axis)
        junk = junk * 0 if name in ("reward", "action") else junk
        junk = junk & False if name in ("alive", "acting") else junk
        junk = junk * 3 + 1 if name == "obs" else junk
        values = torch.cat([values, junk], axis).index_select(axis, order)
        return (
            torch.where(values < 0, -1, order.argsort()[values]) if name == "neighbors" else values
        )

    fields = {k: v for k, v in vars(batch).items() if k not in ("others", "prepared", "extras")}
    return replace(batch, **{name: changed(name, each) for name, each in fields.items()})


ACROSS = [
    ("iql", {"communication": "attention", "memory": "gru"}),
    ("iql", {"communication": "graph"}),
    ("iql", {"communication": "tests.support.crowds:Mean"}),
    ("qmix", {"mixer": "attention", "reward": "team_sum", "communication": "attention"}),
    ("mappo", {"critic": "attention", "reward": "own", "critic_memory": "gru"}),
    ("maddpg", {"critic": "attention", "reward": "own"}),
]


@pytest.mark.parametrize(("algorithm", "settings"), ACROSS, ids=str)
def test_agents_may_be_permuted_and_absent_ones_added(algorithm, settings):
    def made(agents):
        env = market(agents=agents, continuous=algorithm == "maddpg")
        return rig(algorithm, trial={"env": env}, **FREE, **settings)

    def outcome(method, batch):
        method.load_state_dict(weights)
        method.observe(batch)
        found = [each.mean() for each in losses(method, batch).values()]
        pairs = zip(found, method.phases(), strict=True)
        return found, [
            torch.autograd.grad(a, b.parameters, materialize_grads=True) for a, b in pairs
        ]

    rigs = [made(3 + absent) for absent in range(3)]
    shake(rigs[0].method, 0.1)
    weights, batch = map_tensors(torch.clone, dict(rigs[0].method.state_dict())), rigs[0].batch()
    expected = outcome(rigs[0].method, batch)

    @given(st.integers(0, 2).flatmap(lambda absent: st.permutations(range(3 + absent))))
    def check(order):
        absent = len(order) - 3
        close(
            outcome(rigs[absent].method, with_agents(batch, torch.tensor(order), absent)), expected
        )

    check()


def test_over_a_full_graph_messages_are_those_of_attention():
    torch.manual_seed(0)
    everyone, graph = Broadcast(8, 2, "tanh", None), Graph(8, 2, "tanh", None)
    graph.load_state_dict(everyone.state_dict())
    x, present = torch.randn(2, 3, 4, 8), torch.rand(2, 3, 4) < 0.7
    neighbors = torch.tensor([2, -1, 0, 1, 3]).expand(2, 3, 4, -1)
    close(graph(x, present, neighbors), everyone(x, present, None))


def test_a_message_reaches_only_neighbours():
    x = torch.randn(1, 1, 4, 8, requires_grad=True)
    ring = torch.tensor([[3], [0], [1], [2]]).view(1, 1, 4, 1)
    output = Graph(8, 2, "tanh", None)(x, torch.ones(1, 1, 4, dtype=torch.bool), ring)
    (gradient,) = torch.autograd.grad(output[0, 0, 2].sum(), x)
    assert gradient[0, 0].any(-1).tolist() == [False, True, True, False]


@pytest.mark.parametrize("size", [3, 9, MOST_COMPARED_IN_PAIRS + 1])
def test_the_nearest_that_act_are_neighbours(size):
    torch.manual_seed(0)
    position, acting = torch.rand(2, size, 2), torch.rand(2, size) < 0.8
    found = links(acting, position, None, 4)
    for copy, agent in acting.nonzero().tolist():
        others = [n for n in range(size) if n != agent and acting[copy, n]]
        others.sort(key=lambda n: float((position[copy, n] - position[copy, agent]).norm()))
        assert found[copy, agent].tolist() == [*others, -1, -1, -1, -1][:4]


def test_a_counterfactual_critic_hears_the_others_actions_and_never_its_own():
    made = rig("coma", trial={"env": market()}, critic="attention")
    method, batch = made.method, made.batch()
    actions = method.policy.taken(batch).requires_grad_()
    q = method.baseline.action_values(method.critic, batch, actions)
    (gradient,) = torch.autograd.grad(q[:, 0, 1].sum(), actions)
    assert gradient[:, 0].abs().sum((0, 2)).bool().tolist() == [True, False, True]


def test_an_actor_climbs_only_through_its_own_action():
    made = rig(
        "maddpg", trial={"env": market(continuous=True)}, critic="attention", share_weights=False
    )
    loss = losses(made.method, made.batch())["actor"]
    (gradient,) = torch.autograd.grad(
        loss.entries[..., 1].sum(), made.method.policy.network.head.bias
    )
    assert gradient.any(-1).tolist() == [False, True, False]


@given(SEEDS)
def test_the_attention_mixer_is_monotonic(seed):
    torch.manual_seed(seed)
    utilities, present = (5 * torch.randn(2, 3, 4)).requires_grad_(), torch.rand(2, 3, 4) < 0.7
    state = torch.cat([torch.randn(2, 3, 4, 5), present[..., None]], -1)
    value = AttentionMixer(5, 8, 8, 2, None)(utilities, state)
    (gradient,) = torch.autograd.grad(value.sum(), utilities)
    assert (gradient >= 0).all() and gradient.any() and not gradient[~present].any()
