"""ONNX graphs, run by the manual's own class, against load_policy."""

import json
import runpy
import subprocess
import sys
from functools import reduce

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from pettingzoo.classic import tictactoe_v3

from marl_rllib import load_policy
from marl_rllib.algorithms.registry import ALGORITHMS
from marl_rllib.deploy.decoder import Decoder
from marl_rllib.envs.spaces.gymnasium_spaces import keyed_leaves
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.play.export import export_bundle
from tests.support.cues import CUES, cues
from tests.support.deploying import BUNDLE, CROWDED_BATTLE, assert_same_play, save
from tests.support.envs import Skirmish
from tests.support.manual import write_files
from tests.support.paths import ROOT, SAMPLES
from tests.support.populations import BATTLE, Flock

PICTURE = spaces.Box(0, 255, (6, 7, 3), np.uint8)
# The exporter treats a large normaliser otherwise, and a constant feature has no variance.
LARGE_AND_PARTLY_BLANK = spaces.Box(0, np.full((64, 64, 3), [255, 255, 0]), dtype=np.uint8)
NESTED = spaces.Dict(
    [("view", PICTURE), ("mood", spaces.Discrete(3, start=2)), ("at", spaces.MultiDiscrete([2, 3]))]
)
DIALS = spaces.MultiDiscrete([3, 2, 4], start=[1, 0, -2])
BOX = spaces.Box(np.float32([-5, 10, 0]), np.float32([5, 11, np.inf]))
HYBRID = spaces.Dict([("turn", spaces.Box(-9, 9, (2,), np.int32)), ("gear", spaces.Discrete(3))])
ACTIONS = [
    spaces.Discrete(4, start=-1),
    DIALS,
    BOX,
    HYBRID,
    spaces.MultiBinary(3),
    spaces.MultiBinary(11),
    spaces.MultiDiscrete([[2, 3], [1, 2]]),
    spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (2, 2)), DIALS, spaces.Box(2, 3, ())]),
]


class Noise(Flock):
    """Birds with any spaces, who see noise. DIALS come with a mask for each part."""

    def __init__(self, seen=NESTED, actions=DIALS):
        super().__init__(size=3)
        self.seen, self.actions = seen, actions

    def observe(self, agents):
        self.places = {}
        self.seen.seed(int(self.random.integers(2**31)))
        infos = {agent: {} for agent in agents}
        for agent in agents if self.actions == DIALS else ():
            masks = tuple(np.arange(n) != self.random.integers(n) for n in DIALS.nvec)
            infos[agent]["action_mask"] = masks
        return {agent: self.seen.sample() for agent in agents}, infos


def battle():
    return pytest.importorskip(BATTLE).parallel_env(**CROWDED_BATTLE)


def skirmish(**kwargs):
    return lambda: Skirmish(**kwargs)


SELF_PLAY = {"red": {"agents": "red*"}, "blue": {"agents": "blue*", "same_as": "red"}}
AGAINST_RANDOM = {"red": {"agents": "red*"}, "blue": {"agents": "blue*", "random": True}}
ONE_TEAM = {"both": {"agents": "player*"}}
# Export takes seconds, so each algorithm also stands for some of the features.
CASES = [
    ("iql", tictactoe_v3.env, ONE_TEAM, {"window": 3, "memory": "gru", "last_action": True}),
    ("madqn", Skirmish, None, {"window": 2}),
    ("vdn", Noise, None, {"share_weights": False}),
    ("qmix", Skirmish, None, {"memory": "gru", "last_action": True}),
    ("qplex", Skirmish, None, {}),
    ("wqmix", Skirmish, None, {}),
    ("pqn", Skirmish, None, {"memory": "gru"}),
    ("happo", Skirmish, None, {}),
    ("mat", Skirmish, None, {"blocks": 2}),
    (
        "mat",
        lambda: Noise(spaces.Box(-1, 1, (4,)), spaces.Box(-np.inf, np.inf, (2,))),
        None,
        {"memory": "gru"},
    ),
    ("facmac", Skirmish, None, {}),
    ("isac", lambda: Noise(spaces.Box(-1, 1, (4,)), BOX), None, {}),
    ("masac", Skirmish, None, {}),
    ("mfq", battle, SELF_PLAY, {"neighborhood": "nearest", "nearest": 2}),
    ("mfq", tictactoe_v3.env, ONE_TEAM, {}),
    ("mfac", Flock, None, {"neighborhood": "graph"}),
    ("mfac", Flock, None, {"neighborhood": "radius", "radius": 0.5}),
    ("coma", skirmish(teams=("red", "blue")), AGAINST_RANDOM, {"activation": "gelu"}),
    ("ia2c", Skirmish, None, {"encoder": "encoder.py:Gated"}),
    ("maa2c", lambda: Noise(spaces.Discrete(9), HYBRID), None, {}),
    ("ippo", Skirmish, None, {"memory": "lstm", "share_weights": False}),
    ("mappo", lambda: Noise(LARGE_AND_PARTLY_BLANK, BOX), None, {}),
    ("iddpg", Skirmish, None, {"normalize_observations": False}),
    ("maddpg", skirmish(continuous=True), None, {"last_action": True}),
    ("matd3", lambda: Noise(spaces.Box(-1, 1, (4,)), BOX), None, {}),
]


class Graphs:
    """Every team's graph, with the further inputs that the manual's tables describe."""

    def __init__(self, folder, team):
        names = json.loads((folder / "bundle.json").read_text())["teams"]
        self.teams = [team(folder, name) for name in names if "onnx" in names[name]]

    def reset(self, env):
        self.env = env
        for team in self.teams:
            team.reset()

    def act(self, *moment):
        acted = (team.act(*moment, **self.more(team, *moment)) for team in self.teams)
        return {agent: action for each in acted for agent, action in each.items()}

    def more(self, team, observations, infos):
        more, env, inputs = {}, self.env, team.graph["inputs"]
        infos = [infos.get(agent, {}) for agent in team.agents]
        if "waiting" in inputs:
            more["waiting"] = [a in env.agents and a not in observations for a in team.agents]
        if "neighbors" in inputs:
            listed = [{*map(team.agents.index, info.get("neighbors", ()))} for info in infos]
            more["neighbors"] = [[*each, *[-1] * (5 - len(each))] for each in listed]
        if "position" in inputs and isinstance(env, Flock):
            more["position"] = [info.get("position", [np.nan] * 2) for info in infos]
        elif "position" in inputs:
            world, at = env.unwrapped.env, {}
            for handle in env.unwrapped.handles:
                names = [env.possible_agents[index] for index in world.get_agent_id(handle)]
                at |= zip(names, world.get_pos(handle), strict=True)
            more["position"] = [at.get(agent, [0, 0]) for agent in team.agents]
        if env.action_space(team.agents[0]) == DIALS:
            masks = [info.get("action_mask", list(map(np.ones, DIALS.nvec))) for info in infos]
            more["legal"] = [reduce(np.outer, each).ravel() for each in masks]
        return {name: np.array([each], inputs[name]["dtype"]) for name, each in more.items()}


class WithRandomTeam(Graphs):
    """Blue has no graph, so it takes the actions of an equally seeded policy."""

    def __init__(self, folder, team):
        super().__init__(folder, team)
        self.policy = load_policy(folder)
        self.policy.reset(seed=0)

    def act(self, *moment):
        blue = {a: action for a, action in self.policy.act(*moment).items() if "blue" in a}
        return super().act(*moment) | blue


@pytest.fixture
def team(tmp_path, monkeypatch):
    """The manual's class, in a folder that has the manual's files."""
    monkeypatch.chdir(tmp_path)
    write_files("extending.md", tmp_path)
    write_files("deploying.md", tmp_path)
    return runpy.run_path("onnx_team.py")["Team"]


def test_the_stored_graphs_act_as_their_bundle(team):
    graphs = Graphs(BUNDLE, team)
    assert_same_play(Skirmish(teams=("red", "blue")), load_policy(BUNDLE), graphs)


def test_every_algorithm_has_a_case():
    assert {case[0] for case in CASES} == set(ALGORITHMS)


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "make", "teams", "settings"), CASES)
def test_onnxruntime_acts_as_load_policy(algorithm, make, teams, settings, team, tmp_path):
    saved = save(tmp_path / "saved", algorithm, make, trial={"teams": teams or {}}, **settings)
    export_bundle(str(saved), out := tmp_path / "bundle", onnx=True)
    policy = load_policy(out, encoder=settings.get("encoder"))
    policy.reset(seed=0)
    graphs = (WithRandomTeam if teams is AGAINST_RANDOM else Graphs)(out, team)
    assert_same_play(make(), policy, graphs)
    for file in out.iterdir():
        for path in (tmp_path.name, ROOT, sys.prefix):
            assert str(path).encode() not in file.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "offset"), [("per_agent", 500), ("precise", 1.7e9)])
def test_a_graph_keeps_each_agents_statistics_and_all_64_bits(kind, offset, team, tmp_path):
    env = cues(show=lambda self, agent, cue: CUES[cue].astype(float) + offset * (agent == "bot_1"))
    saved = save(tmp_path / "saved", "iql", env, window=2, normalize_observations=kind)
    export_bundle(str(saved), out := tmp_path / "bundle", onnx=True)
    assert_same_play(env(), load_policy(out), Graphs(out, team))


@pytest.mark.slow
def test_the_command_adds_a_graph_that_needs_only_onnxruntime(marl, team, tmp_path):
    assert marl("export", SAMPLES / "run-format-1", "--out", "plain")[0] == 0
    status, output, errors = marl("export", "plain", "--out", "bundle", "--onnx")
    assert (status, errors) == (0, "") and "team.onnx" in output
    origin = json.loads((tmp_path / "bundle/bundle.json").read_text())["origin"]
    assert origin["env"]["id"] == "batched/two_step"
    program = (
        "import sys; sys.modules.update(torch=None, marl_rllib=None, gymnasium=None, onnx=None);"
        "import onnx_team; team = onnx_team.Team('bundle', 'team');"
        "print([team.act({'agent_0': stage}, {}) for stage in ([1, 0, 0], [0, 0, 1])])"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.strip() == str([{"agent_0": 1}] * 2)

    played, random = team("bundle", "team"), np.random.default_rng(0)
    inputs = {
        name: (random.normal(size=[5, *port["shape"][1:]]).clip(0)).astype(port["dtype"])
        for name, port in played.graph["inputs"].items()
    }
    rows = [played.session.run(None, {k: v[[b]] for k, v in inputs.items()}) for b in range(5)]
    for together, alone in zip(
        played.session.run(None, inputs), zip(*rows, strict=True), strict=True
    ):
        np.testing.assert_allclose(together, np.concatenate(alone), atol=1e-5)


@pytest.mark.slow
def test_an_encoder_that_no_graph_can_hold_is_refused(marl, team, tmp_path):
    (tmp_path / "branching.py").write_text(
        "import torch\nclass Branching(torch.nn.Identity):\n"
        "    def forward(self, x): return x if x.sum() > 0 else -x"
    )
    saved = save(tmp_path / "saved", "iql", encoder="branching.py:Branching")
    status, _, errors = marl("export", saved, "--out", "bundle", "--onnx")
    assert status == 2 and "cannot be written as ONNX" in errors and errors.count("\n") == 1
    assert not (tmp_path / "bundle").exists()


def test_without_the_extra_it_says_how_to_install_it(marl, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    status, _, errors = marl("export", SAMPLES / "run-format-1", "--out", tmp_path / "b", "--onnx")
    assert status == 2 and "pip install '.[onnx]'" in errors
    assert not (tmp_path / "b").exists()


@given(st.lists(st.sampled_from(ACTIONS), min_size=1, max_size=3), st.integers(0, 999))
def test_the_decoder_equals_each_agents_codec(actions, seed):
    spec = EnvSpec(range(len(actions)), (BOX,) * len(actions), tuple(actions))
    generator = torch.Generator().manual_seed(seed)
    noise = 3 * torch.randn(2, 4, spec.size, spec.action_size, generator=generator)
    legal = (noise[0] < 1) & spec.action_slots()
    action = noise[1].clamp(*spec.action_bounds())
    if not spec.continuous:
        action = noise[1].masked_fill(~spec.action_slots(), -99).argmax(-1)
    found = Decoder(spec)(action, legal).reshape(4, spec.size, -1).numpy()
    for row, n in np.ndindex(4, spec.size):
        value = spec.action_codecs[n].decode(action[row, n].numpy(), legal[row, n].numpy())
        parts = (reduce(lambda v, k: v[k], keys, value) for keys, _ in keyed_leaves(actions[n]))
        expected = np.concatenate(list(map(np.ravel, parts)))
        assert found[row, n].tolist() == [*expected, *[0] * (found.shape[2] - len(expected))]
