"""Who is whose opponent follows from rewards, and never from names alone."""

import json

import pytest
import torch

from marl_rllib import InputError
from marl_rllib.planning.common_reward import RivalsError
from marl_rllib.planning.rivalry import Pay, Totals, find_rivalry
from marl_rllib.training.metrics import return_metrics
from tests.support.cues import Cues, LateContest, contest, cues
from tests.support.making import rig

LATE = ["env.kwargs.free_episodes=520", "evaluation.env.kwargs.free_episodes=0", "resources.envs=4"]
THREE = ["bot_0", "bot_1", "bot_2"]


def members(made):
    return [list(team.spec.agents) for team in made.plan.teams.values()]


@pytest.mark.parametrize(
    "rules",
    [
        {},
        {"win": 101.0, "loss": 100.0},
        {"win": 1.0, "loss": -0.5, "possible_agents": THREE},
        {"rounds": 40},  # so few episodes fit in the first probe that it must go on
    ],
    ids=str,
)
def test_rivals_get_teams_of_their_own(rules):
    made = rig("mappo", env := contest(**rules))
    assert members(made) == [[agent] for agent in env.possible_agents]
    while not len(episodes := made.collector.collect().episodes):
        pass
    assert "win_rate/bot_0" in return_metrics(episodes, made.plan)


def test_partners_in_a_contest_stay_together():
    def pay(self, right):
        lead = right["north"] + right["south"] - right["east"] - right["west"]
        share = (lead > 0) + (lead == 0) / 2
        return {"north": share, "south": share, "east": 1 - share, "west": 1 - share}

    env = cues(possible_agents=["north", "east", "south", "west"], pay=pay)
    assert members(rig("mappo", env)) == [["north", "south"], ["east", "west"]]


def test_a_crowd_of_rivals_is_one_team_on_its_own_rewards():
    env = contest(possible_agents=[f"bot_{index}" for index in range(12)])
    plan = rig("mappo", env).plan
    assert plan.teams["team"].settings.reward == "own" and not plan.has_fixed_opponents
    assert rig("pqn", env, mixer="none").plan.teams["team"].settings.reward == "own"
    for algorithm in ("qmix", "pqn"):
        with pytest.raises(InputError, match="are rivals: their rewards always add up to the same"):
            rig(algorithm, env)


def test_a_prize_for_a_sole_winner_is_not_pooled_unless_the_user_names_the_team():
    env = contest(draw=0.0)
    assert rig("mappo", env).plan.teams["team"].settings.reward == "own"
    with pytest.raises(InputError, match=r"only one of them can win.*list them in teams"):
        rig("qmix", env)
    named = {"teams": {"team": {"agents": env.possible_agents}}}
    assert "only one of them can win" in rig("qmix", env, trial=named).plan.warnings[0]


@pytest.mark.parametrize("algorithm", ["qmix", "mappo"])
def test_rivals_that_random_play_missed_are_found_in_training(algorithm):
    made = rig(algorithm, LateContest, trial={"steps": 4_000, "rollout": {"steps": 40}})
    assert members(made) == [Cues.possible_agents]
    with pytest.raises(RivalsError, match="team 'team' are rivals") as caught:
        [made.batch() for _ in range(32)]
    assert bool(caught.value.team) == (algorithm == "mappo")


def test_a_named_team_with_a_constant_total_is_refused():
    with pytest.raises(InputError, match="always add up to the same"):
        rig("qmix", contest(), trial={"teams": {"both": {"agents": "bot_*"}}})


def test_a_named_team_whose_total_varies_is_only_warned_of():
    def pay(self, right):
        lead = 10 * (right["bot_0"] - right["bot_1"])
        return {"bot_0": lead + right["bot_0"], "bot_1": -lead}

    made = rig("qmix", cues(pay=pay), trial={"teams": {"both": {"agents": "bot_*"}}})
    assert "the others lose" in made.plan.warnings[0]


def test_a_team_that_has_learnt_to_finish_its_task_is_not_taken_for_rivals():
    share = torch.rand(100, 1, generator=torch.Generator().manual_seed(0))
    pay = Pay(torch.zeros(0, 2), torch.cat([share, 1 - share], 1))
    assert find_rivalry(pay, turn_based=False, prizes=True, untrained=Totals(0, 1))
    assert not find_rivalry(pay, turn_based=False, prizes=True, untrained=Totals(0, 0.1))


@pytest.mark.parametrize("agents", [2, 3, 20])
@pytest.mark.parametrize("chance", [0.05, 0.5])
def test_unrelated_rewards_never_look_like_a_contest(agents, chance):
    generator = torch.Generator().manual_seed(0)
    for episodes in [16, 24, 40, 200] * 25:
        paid = (torch.rand(episodes, agents, generator=generator) < chance).float()
        assert not find_rivalry(Pay(paid, paid), turn_based=False, prizes=True)


def test_agents_that_are_paid_in_turn_are_not_rivals():
    paid = torch.eye(2).repeat(100, 1)
    assert not find_rivalry(Pay(paid, torch.full((20, 2), 5.0)), turn_based=True, prizes=True)


@pytest.mark.parametrize(
    "names",
    [
        ["360082", "360086", "GS_cluster_2415_3595"],
        ["gneJ207", "cluster_17571_24350"],
        ["north_light", "south_light", "main_gate"],
    ],
    ids=str,
)
def test_ids_that_share_no_prefix_are_one_team(names):
    assert members(rig("mappo", cues(possible_agents=names))) == [names]


def test_kinds_of_agent_that_do_not_oppose_have_no_winner():
    made = rig("ippo", cues(possible_agents=["pump_0", "pump_1", "valve_0"]))
    metrics = return_metrics(made.collector.collect().episodes, made.plan)
    assert "return/teams/valve/mean" in metrics
    assert not any(name.startswith("win_rate") for name in metrics)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "changes"),
    [("Contest", []), ("LateContest", [f"--set={each}" for each in LATE])],
)
def test_mappo_learns_to_win(marl_on_shared_ray, tmp_path, env, changes):
    status, output, errors = marl_on_shared_ray(
        *("train", "--algo", "mappo", "--env", f"tests.support.cues:{env}", "--steps", "40k"),
        *("--set", "env.metrics=score", *changes, "--out", tmp_path / "run", "--debug"),
    )
    assert status == 0, errors
    last = (tmp_path / "run/trials/seed-0/metrics.jsonl").read_text().splitlines()[-1]
    assert json.loads(last)["evaluation/info/score"] > 3.9
    assert ("are rivals" in output + errors) == (env == "LateContest")
