import json

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.classic.tictactoe import tictactoe
from pettingzoo.utils.conversions import turn_based_aec_to_parallel

from marl_rllib import InputError, load_policy
from marl_rllib.envs.spaces.names import prefix
from marl_rllib.games.game import Episodes
from marl_rllib.planning.rivalry import Pay
from marl_rllib.planning.team_inference import infer_teams
from marl_rllib.policy.store import SavedPolicy
from marl_rllib.training.metrics import return_metrics
from tests.support.making import config, finish, rig, same, weights
from tests.support.tuning import tuned

SIDES = {"teams": ["red", "blue"]}


class Duel(ParallelEnv):
    """Both players see one cue. Repeating it beats not repeating it, and the game is zero-sum."""

    possible_agents = ["player_1", "player_2"]

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.agents, self.cue = self.possible_agents, self.random.integers(3)
        return dict.fromkeys(self.agents, self.cue), {}

    def step(self, actions):
        first, second = (int(actions[agent] == self.cue) for agent in self.agents)
        everyone, self.agents = self.agents, []
        rewards = {"player_1": first - second, "player_2": second - first}
        return dict.fromkeys(everyone, 0), rewards, dict.fromkeys(everyone, True), {}, {}


def inferred(agents, reward):
    return infer_teams(agents, Pay(reward, reward[:0]), turn_based=False)


def members(made):
    return {name: list(team.spec.agents) for name, team in made.plan.teams.items()}


@pytest.mark.parametrize(
    ("agent", "stem"),
    [("red_10", "red"), ("red0", "red"), ("dark_red_b", "dark_red"), ("12", ""), ("alice", "")],
)
def test_prefixes(agent, stem):
    assert prefix(agent) == stem


@pytest.mark.parametrize(
    ("env", "teams"),
    [
        ("mpe2.simple_spread_v4", {"team": 3}),
        ("mpe2.simple_speaker_listener_v4", {"team": 2}),
        ("batched/simple_speaker_listener", {"team": 2}),
        ("mpe2.simple_tag_v4", {"adversary": 3, "agent": 1}),
        ("batched/simple_tag", {"adversary": 3, "agent": 1}),
        ("mpe2.simple_adversary_v3", {"adversary": 1, "agent": 2}),
        (lambda: turn_based_aec_to_parallel(tictactoe.env()), {"player_1": 1, "player_2": 1}),
    ],
)
def test_teams_are_inferred(env, teams):
    assert {name: len(agents) for name, agents in members(rig("ippo", env)).items()} == teams


@pytest.mark.parametrize(("paid", "teams"), [([0, 0, 0], 2), ([1, 1, 1], 2), ([0, 1, 0], 1)])
def test_only_identical_varying_rewards_merge_groups(paid, teams):
    reward = torch.tensor(paid).float()[:, None].expand(-1, 2)
    assert len(inferred(["cat_0", "dog_0"], reward)) == teams


def test_unrelated_rewards_do_not_split_a_group_and_opposed_ones_do():
    reward, agents = torch.randn(200, 4, generator=torch.Generator().manual_seed(0)), list("abcd")
    assert inferred(agents, reward) == {"team": agents}
    opposed = reward[:, :1] * torch.tensor([1, -1, -2, 1]) + 50  # constant-sum, and all positive
    assert inferred(agents, opposed) == {"a": ["a", "d"], "b": ["b", "c"]}


def test_a_common_reward_for_opposed_agents_is_refused(marl):
    arguments = [
        "train",
        "--env",
        f"{__file__}:Duel",
        "--set",
        "teams.both.agents=player_*",
        "--dry-run",
    ]
    status, _, errors = marl(*arguments, "--algo", "qmix")
    assert status == 2 and "team 'both' are rivals" in errors
    assert marl(*arguments, "--algo", "iql")[2] == ""


def test_an_algorithm_that_does_not_fit_names_those_that_do(marl):
    env = ["--env", "batched/simple_tag", "--set", "env.kwargs.continuous_actions=true"]
    status, _, errors = marl("train", "--algo", "coma", *env)
    assert status == 2 and "fit: ia2c, maa2c, ippo, mappo, happo, mat, iddpg," in errors


def test_a_team_adds_to_the_experiments_settings_unless_it_has_another_algorithm():
    teams = {
        "red": {"algorithm": {"tau": 0.5}},
        "spare": {"agents": ["blue_2"], "algorithm": "iql"},
    }
    made = rig("vdn", kwargs=SIDES, trial={"teams": teams}, lr=0.123)
    assert members(made) == {
        "red": ["red_0", "red_1", "red_2"],
        "spare": ["blue_2"],
        "blue": ["blue_0", "blue_1"],
    }
    chosen = [
        (team.algorithm, team.settings.lr == 0.123, team.settings.tau == 0.5)
        for team in made.plan.teams.values()
    ]
    assert chosen == [("vdn", True, True), ("iql", False, False), ("vdn", True, False)]


@pytest.mark.parametrize(
    ("teams", "message"),
    [
        ({"blu": "random"}, "Did you mean 'blue'"),
        ({"a": {"agents": "red_9"}}, "unknown agent 'red_9'"),
        ({"a": {"agents": "red"}, "b": {"agents": "*_0"}}, "'red_0' is in both"),
        ({"red": "random", "blue": "random"}, "at least one team must learn"),
        ({"blue": {"random": True, "algorithm": "iql"}}, "only one of algorithm and random"),
        ({"blue": {"algorithm": {"name": "iql", "lrr": 1}}}, "teams.blue.algorithm: unknown key"),
        ({"blue": {"same_as": "blue"}}, "unknown learning team"),
        ({"blue": {"snapshots": 0.5}}, "add same_as"),
        ({"x": {"agents": "blue_0", "same_as": "red"}}, "cannot play blue_0"),
        ({"blue": {"frozen": "nowhere"}}, "unknown run"),
    ],
)
def test_bad_teams_are_refused(teams, message):
    with pytest.raises(InputError, match=message):
        rig("vdn", kwargs=SIDES, trial={"teams": teams})


def test_returns_and_win_rates_per_team():
    plan = rig("ippo", "batched/simple_adversary").plan  # one adversary, then two agents
    returns = torch.tensor([[3.0, 1, 3], [2, 1, 3], [0, 4, 4], [-1, 0, 0]])
    episodes = Episodes(
        cut=torch.zeros(4, dtype=torch.bool),
        returns=returns,
        lengths=torch.tensor([1, 2, 3, 4]),
        copy=torch.arange(4),
        survivors=torch.ones_like(returns).bool(),
        info={},
    )
    metrics = return_metrics(episodes, plan)
    assert (metrics["return/mean"], metrics["return/teams/agent/mean"]) == (1, 2)
    assert (metrics["return/teams/agent/per_step"], metrics["return/agents/agent_1/max"]) == (
        0.8,
        4,
    )
    assert (metrics["win_rate/adversary"], metrics["win_rate/agent"]) == (0.25, 0.5)  # one draw


@pytest.mark.parametrize("algorithm", ["mappo", "maddpg"])
def test_self_play_learns_from_both_sides_each_seen_as_its_own(algorithm, monkeypatch):
    made = rig(algorithm, kwargs=SIDES, trial={"teams": {"blue": {"same_as": "red"}}})
    batches, seen = made.collector.collect().batches, []
    monkeypatch.setattr(made.updater(), "learn", lambda batch, *_: seen.append(batch))
    made.learn(batches, range(45))
    red, blue = batches["red"].obs, batches["blue"].obs
    assert seen[0].obs.equal(torch.cat([red, blue]))
    if algorithm == "maddpg":
        assert seen[0].others[0].obs.equal(torch.cat([blue, red]))
    else:
        assert seen[0].state.equal(seen[0].obs.flatten(2))


def test_opponents_are_drawn_from_snapshots_whose_rows_are_not_learnt_from(monkeypatch):
    snapshots = {"probability": 0.5, "every": 10, "keep": 3}
    made = rig(
        "ippo", kwargs=SIDES, trial={"teams": {"blue": {"same_as": "red", "snapshots": snapshots}}}
    )
    batches, sides, ages = made.collector.collect().batches, [], []
    bias = made.method.policy.network.head.bias

    def learn(batch, span, episode_steps):
        sides.append(batch.rows // batches["red"].rows)
        bias.data.fill_(span.stop)

    monkeypatch.setattr(made.updater(), "learn", learn)
    for step in range(5, 1000, 10):
        made.learn(batches, range(step - 5, step + 5))
        bias.data += 1  # so that the newest snapshot differs from the current policy
        ages.append(int(bias[0] - made.league.acting_weights(True)["blue"]["network.head.bias"][0]))
        assert made.league.acting_weights()["blue"]["network.head.bias"].equal(bias)
    assert set(ages[3:]) == {0, 1, 11, 21} and 35 < ages.count(0) < 65
    assert sides[1:] == [1 if age else 2 for age in ages[:-1]]


def duel(algorithm, teams, **settings):
    made = config(algorithm, Duel, steps=3_000, hidden=[16], batch_steps=64, lr=0.01, **settings)
    return made.teams(teams).evaluation(every=3_000, episodes=90)


@pytest.mark.parametrize(
    ("first", "second"),
    [("qmix", "iql"), ("maddpg", {"algorithm": {"name": "ippo", "batch_steps": 64}})],
)
@pytest.mark.slow
def test_two_algorithms_learn_at_once(build, tmp_path, first, second):
    trained = build(duel(first, {"player_1": None, "player_2": second}))
    finish(trained)
    trained.save_policy(tmp_path / "policy")
    policy = load_policy(tmp_path / "policy")
    for cue in range(3):
        assert policy.act({"player_1": cue, "player_2": cue}) == {"player_1": cue, "player_2": cue}


@pytest.mark.slow
def test_a_team_learns_against_random_then_plays_frozen_on_the_other_side(build, tmp_path):
    first = build(duel("maddpg", {"player_1": "random"}))
    result = finish(first)
    assert result["evaluation/win_rate/player_1"] == 0
    assert result["evaluation/return/mean"] == result["evaluation/win_rate/player_2"] > 0.5
    first.save_policy(tmp_path / "first")

    frozen = {"frozen": {"run": str(tmp_path / "first"), "team": "player_2"}}
    second = build(duel("maddpg", {"player_1": frozen}))
    before = {key: w for key, w in weights(second).items() if key[0] == "player_1"}
    assert second.train()["win_rate/player_2"] == 0  # the frozen side never errs, nor explores
    finish(second)
    assert same(before, {key: w for key, w in weights(second).items() if key[0] == "player_1"})
    second.save_policy(tmp_path / "second")
    assert SavedPolicy.open(tmp_path / "second").policies.keys() == {"player_1", "player_2"}


@pytest.mark.slow
def test_self_play_with_a_remote_runner(build, tmp_path):
    teams = {"player_2": {"same_as": "player_1", "snapshots": 0.5}}
    trained = build(duel("mappo", teams).env_runners(num_env_runners=1))
    finish(trained)
    trained.save_policy(tmp_path / "policy")
    assert [load_policy(tmp_path / "policy").act({"player_2": cue}) for cue in range(3)] == [
        {"player_2": cue} for cue in range(3)
    ]


@pytest.mark.slow
def test_evaluate_plays_one_team_against_random_or_another_runs(shared_ray, marl, tmp_path):
    """Through Tune, from an experiment file that leaves the algorithm to its teams."""
    (tmp_path / "duel.yaml").write_text(
        f"env: {__file__}:Duel\nsteps: 2k\nevaluation: {{every: 2k}}\n"
        "teams:\n  player_1: {algorithm: {name: iql, batch_steps: 32}}\n  player_2: random\n"
    )
    run = tuned(tmp_path / "duel.yaml", tmp_path / "run")

    def match(*arguments):
        return json.loads(marl("evaluate", run.path, "--json", *arguments)[1])["teams"]

    teams = match("--against", "random", "--episodes", 600)
    assert teams["player_1"]["win_rate"] == pytest.approx(2 / 3, abs=0.06)
    assert (teams["player_2"]["win_rate"], teams["player_2"]["played_by"]) == (0, "random")
    assert match("--against", run.path)["player_1"]["return"]["max"] == 0  # it meets its equal
    assert match("--team", "player_2", "--against", run.path)["player_2"]["return"]["mean"] < -0.5
    assert "wins" in marl("evaluate", run.path)[1]
