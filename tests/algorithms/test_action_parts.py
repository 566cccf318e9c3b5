"""Actions of several parts: their heads against torch.distributions, and every family on them."""

import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.distributions import Categorical, Normal

from marl_rllib import EnvSpec, InputError, load_policy
from marl_rllib.algorithms.registry import ALGORITHMS, method_class
from marl_rllib.play.export import export_bundle
from marl_rllib.policy.composite import make_head
from marl_rllib.policy.parts import parts_of
from tests.support.cues import Cues
from tests.support.making import config, finish, losses, rig, shake
from tests.training.test_deciding import require_same_decisions

BESIDE_A_BOX = spaces.Tuple([spaces.Discrete(3), spaces.Box(-1, 1, (1,)), spaces.MultiBinary(1)])
SPACES = {"few": spaces.MultiBinary(10), "many": spaces.MultiBinary(11), "mixed": BESIDE_A_BOX}
PATTERNS = np.random.default_rng(0).integers(2, size=(4, 11))  # that the lamps may show
FAMILIES = ("qmix", "mappo", "coma", "maddpg", "masac")
CASES = [
    pytest.param(name, kind, marks=[] if name in FAMILIES else pytest.mark.slow)
    for name in ALGORITHMS
    for kind in SPACES
    if kind != "mixed" or method_class(name).continuous
]


class Panel(Cues):
    """Each part of an action that copies its own lamp earns a share of 1. The best return is 4.

    It ends by a time limit. An end that the agents could not see coming would give every value more
    noise than one switch earns.
    """

    def __init__(self, kind="few"):
        self.space = SPACES[kind]
        self.lamps = spaces.flatdim(self.space) if kind != "mixed" else 3

    def observation_space(self, agent):
        return spaces.MultiBinary(self.lamps)

    def action_space(self, agent):
        return self.space

    def deal(self):
        self.cues = {it: self.random.choice(PATTERNS)[: self.lamps] for it in self.possible_agents}
        return {agent: cue.astype(np.int8) for agent, cue in self.cues.items()}

    def step(self, actions):
        assert all(map(self.space.contains, actions.values()))
        missed = {it: np.abs(np.hstack(actions[it]) - self.cues[it]) for it in self.agents}
        paid = {agent: 1 - float(each.clip(max=1).mean()) for agent, each in missed.items()}
        self.time += 1
        over = dict.fromkeys(paid, self.time == self.rounds)
        self.agents = [] if self.time == self.rounds else self.agents
        return self.deal(), paid, dict.fromkeys(paid, False), over, {it: {} for it in paid}


def spec_of(*actions):
    agents = [f"a_{index}" for index in range(len(actions))]
    return EnvSpec(agents, [spaces.Box(0, 1, (1,))] * len(actions), actions)


def test_log_probabilities_and_entropies_add_and_each_part_has_its_mask():
    head = make_head("gaussian", spec_of(BESIDE_A_BOX, spaces.Discrete(4)), True, True)
    output = torch.tensor([[0.3, 1.0, 2.0, -1.0, 0.5, 0.1], [0.2, -0.4, 0.9, 0.0, 7.0, 7.0]])
    legal = torch.tensor([[1, 1, 0, 1, 1, 1], [1, 1, 1, 1, 0, 0]]).bool()
    action = torch.tensor([[0.7, 0, 0, 1, 0, 1], [0, 0, 1, 0, 0, 0]])
    box, alone = Normal(0.3, np.exp(-0.5)), Categorical(logits=output[1, :4])
    three, switch = Categorical(logits=output[0, [1, 3]]), Categorical(logits=output[0, 4:])
    second = torch.tensor(1)
    log_prob = box.log_prob(action[0, 0]) + three.log_prob(second) + switch.log_prob(second)
    entropy = box.entropy() + three.entropy() + switch.entropy()
    found = torch.stack(head.assess(output, legal, action)).flatten().tolist()
    expected = [log_prob, alone.log_prob(torch.tensor(2)), entropy, alone.entropy()]
    assert found == pytest.approx(list(map(float, expected)), abs=1e-5)
    assert head.best(output, legal)[0].tolist() == pytest.approx([0.3, 1, 0, 0, 1, 0])
    many = [each.expand(4_000, -1, -1) for each in (output, legal)]
    drawn = head.sample(*many, torch.Generator().manual_seed(0))[:, 0].mean(0)
    assert drawn.tolist() == pytest.approx([0.3, 0.881, 0, 0.119, 0.599, 0.401], abs=0.03)


def test_a_softmax_over_combinations_is_the_product_of_the_parts():
    spec = spec_of(spaces.MultiDiscrete([2, 3]), spaces.Discrete(4))
    parts, outputs = parts_of(spec, True), torch.tensor([[0.1, 0.9, -1, 0, 2], [3, 1, 4, 1, 5]])
    scores, first, second = parts.scores(outputs), outputs[0, :2].softmax(0), outputs[0, 2:]
    for index, chance in enumerate(scores[0].softmax(0)):
        one, other = spec.action_codecs[0].decode(index)
        assert chance == pytest.approx(first[one] * second.softmax(0)[other])
        seen = parts.options(torch.eye(6)[[index, 0]])[0]
        assert seen.nonzero().flatten().tolist() == [one, 2 + other]
    assert scores[1, :4].tolist() == [3, 1, 4, 1]


@pytest.mark.parametrize("kind", ["few", "many"])
@torch.no_grad()
def test_a_q_learner_branches(kind):
    plain = {"gamma": 0.9, "normalize_rewards": False, "normalize_observations": False}
    made = rig("iql", Panel, {"kind": kind}, **plain)
    method, batch, errors = made.method, made.batch(), []
    shake(method)

    def by_switch(network, b, t, n):
        return network(batch.obs[b, t][None, None], None, None)[0, 0, n].view(-1, 2)

    for b, t, n in batch.acted.nonzero().tolist():
        switches = method.spec.action_codecs[n].decode(batch.action[b, t, n].numpy())
        value = sum(
            q[on] for q, on in zip(by_switch(method.policy.network, b, t, n), switches, strict=True)
        )
        target = float(batch.reward[b, t, n])
        if not batch.terminated[b, t]:
            online, slow = (
                by_switch(it, b, t + 1, n)
                for it in (method.policy.network, method.target["agents"])
            )
            target += 0.9 * sum(q[best] for q, best in zip(slow, online.argmax(1), strict=True))
        errors.append(float(value - target) ** 2)
    assert method.loss(batch).mean() == pytest.approx(np.mean(errors), rel=1e-4)


@pytest.mark.parametrize(("algorithm", "kind"), CASES)
def test_every_loss_reaches_its_network(algorithm, kind):
    made = rig(algorithm, Panel, {"kind": kind}, last_action=True)
    assert made.method.policy.parts.size < 25
    for phase, loss in zip(
        made.method.phases(), losses(made.method, made.batch()).values(), strict=True
    ):
        gradients = torch.autograd.grad(loss.mean(), phase.parameters, materialize_grads=True)
        assert 0 < torch.cat([each.flatten() for each in gradients]).norm() < torch.inf


@pytest.mark.parametrize(
    ("algorithm", "kind"), [("iql", "few"), ("iql", "many"), ("ippo", "mixed"), ("iddpg", "mixed")]
)
def test_a_process_decides_the_same_without_torch(algorithm, kind, monkeypatch):
    assert require_same_decisions(rig(algorithm, Panel, {"kind": kind}), monkeypatch).pickled


def test_a_q_learner_refuses_a_box_and_too_many_whole_combinations():
    with pytest.raises(InputError, match="whose actions are partly continuous"):
        rig("qmix", Panel, {"kind": "mixed"})
    with pytest.raises(InputError, match="action_parts: qmix needs it"):
        rig("qmix", Panel, {"kind": "many"}, action_parts=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "kind"), [("iql", "few"), ("iql", "many"), ("ippo", "mixed")]
)
def test_it_exports_to_onnx(build, tmp_path, algorithm, kind):
    """Exporting runs the graph beside the policy, and refuses one that acts otherwise."""
    build(config(algorithm, Panel, {"kind": kind})).save_policy(tmp_path / "policy")
    export_bundle(str(tmp_path / "policy"), tmp_path / "bundle", onnx=True)
    assert list((tmp_path / "bundle").rglob("*.onnx"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "kind"),
    [
        *itertools.product(["qmix", "coma"], ["few", "many"]),
        *itertools.product(["mappo", "maddpg", "masac"], SPACES),
    ],
)
def test_each_family_learns_them_and_plays_so_once_loaded(build, tmp_path, algorithm, kind):
    """Random play earns 2."""
    trained = build(config(algorithm, Panel, {"kind": kind}, steps="8k").evaluation(episodes=0))
    finish(trained)
    trained.save_policy(tmp_path / "policy")
    policy, env, total = load_policy(tmp_path / "policy"), Panel(kind), 0
    for seed in range(50):
        observations, _ = env.reset(seed=seed)
        while env.agents:
            observations, paid, *_ = env.step(policy.act(observations))
            total += np.mean(list(paid.values())) / 50
    assert total > 3.6
