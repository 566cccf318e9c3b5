"""The real MAgent2."""

import json

import pytest
import torch
from magent2.environments import battle_v4

from marl_rllib import InputError, load_policy
from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.games.game import Game
from marl_rllib.policy.joint import JointPolicy
from marl_rllib.policy.weightless import (
    RandomPolicy,
)
from marl_rllib.training.metrics import contest
from tests.support.command import running
from tests.support.making import config, finish, rig
from tests.support.paths import EXPERIMENTS
from tests.support.populations import BATTLE, SMALL_BATTLE

MOVES = [(x, y) for y in range(-2, 3) for x in range(-2, 3) if abs(x) + abs(y) <= 2]
ATTACKS = [(x, y) for y in (-1, 0, 1) for x in (-1, 0, 1) if x or y]


class Scripted(RandomPolicy):
    """Stands still or, as a hunter, goes for the nearest enemy in sight."""

    def __init__(self, spec, hunts):
        super().__init__(spec)
        self.hunts = hunts

    def step(self, observation, memory, explore, generator):
        views = observation.obs[0].view(-1, 13, 13, 5)
        return torch.tensor([[self.choose(view[..., 3]) for view in views]]), memory

    def choose(self, enemies):
        spots = [(x - 6, y - 6) for y, x in enemies.nonzero().tolist()] or [(2, 0)]
        x, y = min(spots, key=lambda spot: spot[0] ** 2 + spot[1] ** 2) if self.hunts else (0, 0)
        if (x, y) in ATTACKS:
            return len(MOVES) + ATTACKS.index((x, y))
        free = [move for move in MOVES if move not in spots]
        return MOVES.index(min(free, key=lambda m: (m[0] - x) ** 2 + (m[1] - y) ** 2))


def battle(hunts, **options):
    env = make_env(EnvSettings(id=BATTLE, kwargs={"map_size": 12, "max_cycles": 60}, **options), 1)
    teams = {
        name: env.spec.subset([agent for agent in env.spec.agents if agent.startswith(name)])
        for name in ("red", "blue")
    }
    policies = {"red": Scripted(teams["red"], hunts), "blue": RandomPolicy(teams["blue"])}
    if hunts:
        policies["blue"] = Scripted(teams["blue"], False)
    game = Game(env, JointPolicy(env.spec, policies, 1, torch.Generator().manual_seed(0)), seed=0)
    while not ((move := game.step(True)).terminated | move.truncated):
        pass
    return move, contest(game.finished(), env.spec, teams, env.won_by_survival), game


def test_a_wipe_out_ends_the_episode_with_the_winners_as_survivors():
    move, result, game = battle(hunts=True)
    assert move.terminated and game.env.with_state and not game.env.no_state
    assert result == {"win_rate": {"red": 1, "blue": 0}, "survivors": {"red": 2, "blue": 0}}
    assert game.step(True).before["blue"].acting.all()


def test_standing_still_does_not_win_a_battle_though_it_earns_more():
    assert battle(hunts=False)[1]["win_rate"]["red"] == 0
    assert battle(hunts=False, win_by="return")[1]["win_rate"]["red"] == 1


def test_positions_need_no_code():
    made = rig(
        "mfq", BATTLE, {"map_size": 20}, {"rollout": {"steps": 1}}, neighborhood="radius", radius=2
    )
    batch, base = made.batch(), made.collector.game.env.envs[0]
    position = torch.tensor(base.env.get_pos(base.handles[0])).float()
    near = (position[:, None] - position).square().sum(-1).le(4).float() - torch.eye(12)
    counts = near @ torch.eye(21)[batch.action[0, 0]]
    assert 0 < near.sum() < 12 * 11
    torch.testing.assert_close(batch.mean_action[0, 1], counts / near.sum(1, True).clamp(min=1))


def small(algorithm, env=BATTLE, kwargs=SMALL_BATTLE, **settings):
    made = config(algorithm, env, kwargs, steps=160, batch_steps=20, hidden=[8], **settings)
    return made.env_runners(envs=2).evaluation(every=160, episodes=1)


def test_self_play_reports_survivors_and_deploys(build, tmp_path):
    made = small("mfq", neighborhood="nearest", replay_steps=500)
    trained = build(made.teams({"red": {}, "blue": {"same_as": "red"}}))
    result = finish(trained)
    assert result["loss/red/updates"] > 0 and result["evaluation/survivors/blue"] == 2
    trained.save_policy(tmp_path / "policy")
    policy, env = load_policy(tmp_path / "policy"), battle_v4.parallel_env(**SMALL_BATTLE)

    def play(**told):
        observations, infos = env.reset(seed=0)
        policy.reset(**told)
        while env.agents:
            observations, *_, infos = env.step(policy.act(observations, infos))

    play(env=env)
    with pytest.raises(InputError, match=r"policy.reset\(env=env\)"):
        play()


def test_unlike_teams_train_with_different_algorithms(build):
    made = small(
        "mfq",
        "magent2.environments.adversarial_pursuit_v4",
        {"map_size": 12, "max_cycles": 20},
        replay_steps=500,
    )
    trained = build(made.teams({"predator": {}, "prey": "mfac"}))
    result, teams = finish(trained), trained.plan.teams
    assert teams["predator"].spec.obs_size != teams["prey"].spec.obs_size
    assert result["loss/predator/updates"] > 0 and result["loss/prey/updates"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "file", ["battle", "battle_two_algorithms", "battle_64", "adversarial_pursuit"]
)
def test_the_shipped_files_train_through_the_command(marl, tmp_path, file):
    short = ["--set", "env.kwargs.max_cycles=20", "--set", "algorithm.warmup_steps=0"]
    arguments = [
        EXPERIMENTS / f"magent2/{file}.yaml",
        "--steps",
        400,
        *short,
        "--debug",
        "--out",
        "run",
    ]
    with running("train", *arguments, cwd=tmp_path) as command:
        status, _, errors = command.finish()
    assert status == 0, errors
    against = ["evaluate", tmp_path / "run", "--against", "random", "--episodes", 2]
    teams = json.loads(marl(*against, "--json")[1])["teams"]
    assert all("win_rate" in team for team in teams.values())
    assert ("survivors" in marl(*against)[1]) == file.startswith("battle")
