"""The defaults that follow from the environment and the budget, and the choice of an algorithm."""

import pytest
import torch
import yaml

from marl_rllib import InputError, method_class
from marl_rllib.experiment.reader import parse_change, read_experiment
from marl_rllib.experiment.resolution import resolve
from tests.support.envs import Cue
from tests.support.making import config, finish, rig, same, shake, weights

FORAGING, SPREAD = "batched/lbf-8x8-2p-2f", "batched/simple_spread"


class Same(method_class("mappo")):
    pass


class Opinionated(method_class("mappo")):
    class Settings(method_class("mappo").Settings):
        td_lambda: float = 0.123


class Prize(Cue):
    """Every step costs `cost`, and the last of 50 also pays 1."""

    def __init__(self, *, copies, device, cost=0.0):
        super().__init__(copies=copies, device=device)
        self.length, self.cost, self.count = 50, cost, 0

    def advance(self, action):
        self.count += 1
        return torch.full(action.shape, float(self.count % 50 == 0) - self.cost)


def planned(*changes):
    return resolve(read_experiment(None, map(parse_change, changes)))


def settings_of(*changes):
    return {key: it for key, it in planned(*changes)[0].algorithm.items() if key != "name"}


@pytest.mark.parametrize("env", [FORAGING, SPREAD])
def test_the_command_a_subclass_another_name_and_python_all_get_the_same(env):
    usual = settings_of(f"env={env}", "algorithm=mappo", "steps=2M")
    assert settings_of(f"env={env}", f"algorithm={__name__}:Same", "steps=2M") == usual
    if env == SPREAD:
        assert settings_of("env=mpe2.simple_spread_v4", "algorithm=mappo", "steps=2M") == usual
    (team,) = config("mappo", env, steps="2M").make_plan().teams.values()
    assert team.settings.model_dump(mode="json") == usual


def test_a_given_value_and_a_subclasss_default_beat_a_rule():
    found = settings_of(
        f"env={SPREAD}", f"algorithm={__name__}:Opinionated", "algorithm.encoder=auto"
    )
    assert (found["td_lambda"], found["encoder"], found["agent_id"]) == (0.123, "auto", True)


def test_a_given_reward_is_not_mixed_with_another():
    found = settings_of(f"env={FORAGING}", "algorithm=ippo", "algorithm.reward=team_mean")
    assert found["own_reward_share"]["start"] == 0


def test_a_mixer_is_damped_over_a_long_horizon_unless_the_paper_is_asked_for():
    def mixer(env, *changes):
        return settings_of(f"env={env}", "algorithm=qmix", *changes)["mixer"]

    assert mixer(SPREAD) == mixer(SPREAD, "algorithm.gamma=0.99") == "paper"
    assert (mixer(FORAGING), mixer(FORAGING, "algorithm.preset=paper")) == ("damped", "paper")


def test_a_short_run_learns_more_from_each_step():
    short, long = (
        settings_of(f"env={SPREAD}", "algorithm=qmix", f"steps={it}") for it in ("200k", "5M")
    )
    assert (
        short["steps_per_update"] * 10 < long["steps_per_update"] and short["gamma"] < long["gamma"]
    )


def test_rare_rewards_of_ones_own_are_shown_at_first_and_searched_for_by_chance():
    rare, frequent = (planned(f"env={env}", "algorithm=mappo")[0] for env in (FORAGING, SPREAD))
    shares = [each.algorithm["own_reward_share"] for each in (rare, frequent)]
    assert [(it["start"], it["end"]) for it in shares] == [(1, 0), (0, 0)]
    assert (rare.evaluation.sample, frequent.evaluation.sample) == (True, False)
    assert [each.algorithm["advantage_floor"] for each in (rare, frequent)] == [0.3, 0]


@pytest.mark.parametrize(("cost", "floor"), [(0, 0.3), (0.01, 0.3), (10, 0.004)])
def test_the_floor_on_advantages_shrinks_with_a_prize_beside_a_steady_cost(cost, floor):
    """The deviation is 0.14, and 0.3 * 0.14 / 9.98 is 0.0042."""
    found = settings_of(f"env={__name__}:Prize", f"env.kwargs.cost={cost}", "algorithm=ippo")
    assert found["advantage_floor"] == floor


def test_a_lone_learner_beside_a_pool_searches_by_chance_too():
    partner = "teams.partner={agents: agent_1, frozen: [random, random]}"
    task = "env=batched/lbf-8x8-2p-2f-coop", "algorithm=mappo"
    assert planned(*task, partner)[0].evaluation.sample


@torch.no_grad()
def test_a_policy_gradient_mixes_an_agents_own_reward_into_the_teams():
    made = rig("mappo", own_reward_share=0.25, normalize_rewards=False)
    batch = made.batch()
    expected = 0.25 * batch.reward + 0.75 * batch.reward.mean(-1, keepdim=True)
    torch.testing.assert_close(made.method.transitions(batch).reward, expected)


@torch.no_grad()
def test_a_mixers_loss_mixes_in_that_of_independent_learners():
    plain = {"normalize_rewards": False, "normalize_observations": False, "td_lambda": 0}
    made = rig("vdn", SPREAD, own_reward_share=0.25, gamma=0.9, **plain)
    method, batch = made.method, made.batch()
    shake(method)
    q, following = method.utilities(batch)
    own = (q - batch.reward - 0.9 * following).square().mean(-1)
    team = (q.sum(-1) - batch.reward.mean(-1) - 0.9 * following.sum(-1)).square()
    expected = (0.25 * own + 0.75 * team)[batch.valid].mean()
    assert method.loss(batch).mean() == pytest.approx(float(expected), rel=1e-4)


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ([f"env={SPREAD}"], "mappo"),
        ([f"env={SPREAD}", "steps=50k"], "qmix"),
        ([f"env={SPREAD}", "steps=50k", "env.kwargs.continuous_actions=true"], "masac"),
        ([f"env={FORAGING}", "steps=50k", "algorithm=auto"], "iql"),
        (["env=tests.support.cues:Cues", "steps=50k"], "isac"),
        (["env=batched/ising"], "ippo"),
        (["env=pettingzoo.classic.tictactoe_v3"], "ippo"),
    ],
)
def test_an_algorithm_is_chosen_if_none_is_named(changes, name):
    experiment, plan = planned(*changes)
    assert experiment.algorithm_name == name and plan.why_this_algorithm


@pytest.mark.parametrize(("env", "expected"), [("batched/matrix", True), (SPREAD, False)])
def test_qplex_is_optimistic_only_in_a_game_of_a_few_steps(env, expected):
    assert settings_of(f"env={env}", "algorithm=qplex")["optimistic"] is expected


def test_settings_need_an_algorithm():
    with pytest.raises(InputError, match="needs a `name`"):
        planned(f"env={SPREAD}", "algorithm.lr=0.1")
    with pytest.raises(InputError, match="name the algorithm whose settings it searches"):
        planned(f"env={SPREAD}", "tune.space={algorithm.lr: [0.1, 0.2]}")


@pytest.mark.parametrize("teams", [{}, {"first": {"agents": ["agent_0"]}}])
def test_old_defaults_outlast_a_second_checkpoint(teams):
    made = config("ippo", SPREAD).teams(teams)
    plan = made.make_plan()
    first = made.plan_to_restore(plan, {"format": 1, "teams": {}})
    second = made.plan_to_restore(plan, {"format": 2, "teams": first.describe_teams()})
    assert second.describe_teams() == first.describe_teams() != plan.describe_teams()


def test_a_dry_run_gives_each_chosen_values_reason(marl):
    status, output, _ = marl("train", "--env", SPREAD, "--set", "rollout.steps=5", "--dry-run")
    head, _, file = output.partition("\n\n")
    assert status == 0 and "The algorithm was chosen because" in head
    found = yaml.safe_load(file)["algorithm"]
    usual = method_class(found["name"]).Settings().model_dump(mode="json")
    differing = [key for key in usual if found[key] != usual[key]]
    assert len(differing) > 5 and "rollout.steps: 5, because" not in file
    assert [key for key in differing if f"#   algorithm.{key}: " not in file] == []


def test_a_checkpoint_is_restored_into_the_networks_that_were_chosen_for_it(build, tmp_path):
    def made(steps):
        chosen = config("mappo", SPREAD, steps=steps, epochs=1).resources(compile=False)
        return build(chosen.evaluation(episodes=0))

    first, longer = made(100), made("5M")
    assert weights(first).keys() != weights(longer).keys()
    finish(first)
    longer.restore_from_path(first.save_to_path(tmp_path / "saved"))
    assert same(weights(first), weights(longer)) and longer.plan.steps == 5_000_000
    assert longer.train()["env_steps"] > first.env_steps
