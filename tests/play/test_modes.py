"""A policy plays in the mode that it was evaluated in, and a cut score says so."""

import csv
import json
import runpy
import shutil

import numpy as np
import pytest
import torch
from gymnasium import spaces

from marl_rllib import load_policy
from marl_rllib.envs.batched.base import FixedLengthEnv
from marl_rllib.envs.spaces.spec import EnvSpec
from marl_rllib.experiment.resolution import resolve
from marl_rllib.experiment.schema import Experiment
from marl_rllib.play.export import export_bundle
from marl_rllib.policy import store
from marl_rllib.runs.folder import Run
from marl_rllib.runs.policies import open_saved
from tests.support.deploying import described, save
from tests.support.envs import Cue
from tests.support.making import rig
from tests.support.manual import write_files
from tests.support.paths import SAMPLES

SEEN = {"red_0": [1.0], "blue_0": [1.0]}
ODDS = 0.25  # of the action 1


class Coins(FixedLengthEnv):
    """Each agent earns its action, 0 or 1, at each step."""

    def __init__(self, *, copies, device, length=20):
        seen, actions = (spaces.Box(0, 1, (1,)),) * 2, (spaces.Discrete(2),) * 2
        super().__init__(EnvSpec(tuple(SEEN), seen, actions, 2), length, copies, device)

    def restart(self, mask):
        pass

    def advance(self, action):
        return action.float()

    def look(self):
        return torch.ones(self.copies, 2, 1), torch.ones(self.copies, 2)

    def render(self):
        return np.zeros((8, 8, 3), np.uint8)


def made_run(folder, sample, algorithm="ippo", win_by="auto", **teams):
    """Greedy agents earn 0, and sampled ones 5."""
    env = {"id": f"{__name__}:Coins", "win_by": win_by}
    keys = {"env": env, "algorithm": algorithm, "evaluation": {"sample": sample}}
    experiment, plan = resolve(Experiment.parse(keys | {"teams": {"red": {}, "blue": {}} | teams}))
    weights = {}
    for name, team in plan.teams.items():
        policy = team.build_policy()
        if team.learns:
            policy.network.head.weight.zero_()
            policy.network.head.bias.copy_(torch.tensor([1 - ODDS, ODDS]).log())
            policy.head.exploration.fill_(2 * ODDS if algorithm == "iql" else 0)
        weights[name] = policy.state_dict(prefix="policy.")
    with Run.create(folder, experiment.to_yaml(), ["seed-0"], "test", name=folder.name) as run:
        store.write_description(run.trial().policy_folder, plan.spec, plan.describe_teams())
        store.write_weights(run.trial().policy_folder, ["last"], weights, 0)
    return folder


@pytest.fixture
def sampled(tmp_path):
    return made_run(tmp_path / "sampled", True)


@pytest.fixture
def greedy(tmp_path):
    return made_run(tmp_path / "greedy", False)


def earnings(marl, *arguments):
    status, output, errors = marl("evaluate", *arguments, "--episodes", 1_000, "--json")
    assert status == 0, errors
    teams = json.loads(output)["teams"]
    return [(round(teams[name]["return"]["mean"]), teams[name]["mode"]) for name in ("red", "blue")]


def share_of_ones(policy, **mode):
    batch = policy.batch(4_000)
    batch.reset(seed=0)
    return np.mean([actions["red_0"] for actions in batch.act([SEEN] * 4_000, **mode)])


DRAWN, BEST = (5, "sampled"), (0, "greedy")


@pytest.mark.parametrize("algorithm", ["ippo", "iql"])
def test_evaluate_keeps_the_mode_unless_a_flag_gives_another(marl, tmp_path, greedy, algorithm):
    sampled = made_run(tmp_path / "sampled", True, algorithm)
    assert earnings(marl, sampled) == earnings(marl, greedy, "--sample") == [DRAWN, DRAWN]
    assert earnings(marl, greedy) == earnings(marl, sampled, "--greedy") == [BEST, BEST]
    assert earnings(marl, sampled, "--against", greedy) == [DRAWN, BEST]
    assert "sampled for blue" in marl("evaluate", greedy, "--against", sampled)[1]


def test_each_player_of_a_tournament_keeps_its_mode(marl, tmp_path, sampled, greedy):
    def played(*flags):
        out = tmp_path / f"out{len(flags)}"
        return json.loads(marl("tournament", sampled, greedy, "--out", out, "--json", *flags)[1])

    own = played()
    assert own["modes"] == {"sampled": "sampled", "greedy": "greedy"}
    assert own["matrices"]["win_rate"][0][1]["mean"] > 0.95
    assert played("--greedy")["matrices"]["win_rate"][0][1]["mean"] == 0  # all are draws


def test_a_film_is_in_the_policys_mode(marl, tmp_path, sampled):
    def returns(*flags):
        output = marl("render", sampled, "--out", tmp_path / "it.gif", *flags)[1]
        (row,) = (line.split() for line in output.splitlines() if line.split()[:2] == ["1", "20"])
        return sum(map(float, row[2:]))

    assert returns() > 0 == returns("--greedy")


def test_load_policy_and_bundles_keep_the_mode(marl, tmp_path, sampled, greedy):
    drawn = pytest.approx(ODDS, abs=0.03)
    for run, own, other, flag in ((sampled, drawn, 0, "--greedy"), (greedy, 0, drawn, "--sample")):
        marl("export", run, "--out", kept := tmp_path / f"kept{flag}")
        marl("export", run, "--out", changed := tmp_path / f"changed{flag}", flag)
        assert share_of_ones(load_policy(changed)) == other
        for source in (run, kept):
            assert share_of_ones(load_policy(source)) == own
            assert share_of_ones(load_policy(source), sample=run is greedy) == other
            assert share_of_ones(load_policy(source, sample=run is greedy)) == other


@pytest.mark.parametrize(
    ("source", "sample", "expected"),
    [(True, None, DRAWN), (False, None, BEST), (True, False, BEST), (False, True, DRAWN)],
)
def test_a_frozen_team_keeps_its_mode(marl, tmp_path, source, sample, expected):
    frozen = {"frozen": {"run": str(made_run(tmp_path / "first", source)), "sample": sample}}
    made = rig(
        "ippo", Coins, trial={"teams": {"red": {}, "blue": frozen}, "resources": {"envs": 99}}
    )
    assert round(made.collector.collect().episodes.returns[:, 1].mean().item()) == expected[0]
    later = made_run(tmp_path / "later", expected == BEST, blue=frozen)
    assert earnings(marl, later) == [DRAWN if expected == BEST else BEST, expected]


def test_a_run_of_the_first_format_takes_its_mode_from_its_settings(tmp_path):
    run = shutil.copytree(SAMPLES / "release-0.2/sampled-run", tmp_path / "run")
    for source in (run, run / "trials/seed-0/policy"):
        assert [it.mode for it in open_saved(source, None, "best").policies.values()] == ["sampled"]
    assert not open_saved(SAMPLES / "run-format-1", None, "best").policies["team"].sampled
    for cut_short in ((run / "config.yaml").read_text().partition("  sample:")[0], ""):
        (run / "config.yaml").write_text(cut_short)
        with pytest.warns(UserWarning, match="whether this policy is sampled"):
            open_saved(run, None, "best")


def test_an_empty_config_does_not_block_an_export(marl, tmp_path, sampled):
    (sampled / "config.yaml").write_text("")
    assert marl("export", sampled, "--out", tmp_path / "bundle")[0] == 0
    assert described(tmp_path / "bundle")["teams"]["red"]["sample"]


@pytest.mark.slow
def test_a_graph_draws_as_often_as_its_policy(tmp_path, sampled):
    write_files("deploying.md", tmp_path)
    export_bundle(str(sampled), tmp_path / "bundle", onnx=True)
    team = runpy.run_path(str(tmp_path / "onnx_team.py"))["Team"](tmp_path / "bundle", "red")
    drawn = [team.act(SEEN, {})["red_0"] for _ in range(4_000)]
    assert np.mean(drawn) == pytest.approx(ODDS, abs=0.04)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "continuous"),
    [
        ("iql", False),
        ("mfq", False),
        ("mat", False),
        ("ippo", True),
        ("iddpg", True),
        ("isac", True),
    ],
)
def test_every_head_samples_in_a_graph(tmp_path, algorithm, continuous):
    trial, kwargs = {"evaluation": {"sample": True}}, {"continuous": continuous}
    saved = save(tmp_path / "saved", algorithm, Cue, kwargs, trial)
    write_files("deploying.md", tmp_path)
    export_bundle(str(saved), tmp_path / "bundle", onnx=True)
    team = runpy.run_path(str(tmp_path / "onnx_team.py"))["Team"](tmp_path / "bundle", "team")
    policy, seen, draws = load_policy(saved), {"a_0": [0, 1, 0], "a_1": [1, 0, 0]}, []
    for act in (policy.act, team.act):
        draws.append([])
        for _ in range(2_000):
            policy.reset(), team.reset()
            draws[-1].append(np.ravel(list(act(seen, {}).values())))
    expected, found = np.array(draws)
    assert expected.std(0).min() > 0
    np.testing.assert_allclose(found.mean(0), expected.mean(0), atol=0.15 * expected.std(0).max())
    np.testing.assert_allclose(found.std(0), expected.std(0), rtol=0.25)


@pytest.mark.parametrize(("limit", "cut"), [(19, 3), (20, 0)])
def test_a_cut_score_is_never_silent(marl, tmp_path, sampled, greedy, limit, cut):
    options = ["--episodes", 3, "--set", f"evaluation.max_episode_steps={limit}"]
    tournament = ["tournament", sampled, greedy, "--out", tmp_path / "games"]
    assert json.loads(marl("evaluate", sampled, *options, "--json")[1])["episodes_cut"] == cut
    assert json.loads(marl(*tournament, *options, "--json")[1])["episodes_cut"] == [[cut] * 2] * 2
    for command in (["evaluate", sampled], tournament):
        assert ("episodes were cut" in marl(*command, *options)[1]) == bool(cut)
    assert marl("render", sampled, "--out", tmp_path / "it.gif", *options)[1].count("(cut)") == cut


@pytest.mark.parametrize(("in_training", "cut"), [({}, 0), ({"evaluation/cut_fraction": 1}, 2)])
def test_episodes_that_training_played_whole_are_scored_whole(
    marl, monkeypatch, sampled, in_training, cut
):
    monkeypatch.setattr("marl_rllib.play.scores.MOST_EPISODE_STEPS", 10)
    row = {"env_steps": 100, "evaluation/episode_steps": 20, **in_training}
    Run(sampled).trial().write_metrics([row])
    assert (
        json.loads(marl("evaluate", sampled, "--episodes", 2, "--json")[1])["episodes_cut"] == cut
    )


def test_where_nobody_wins_no_score_says_so(marl, tmp_path, sampled, greedy):
    options = ["--set", "env.win_by=nobody", "--episodes", 1_000, "--json"]
    assert "win_rate" not in marl("evaluate", sampled, *options)[1]
    found = json.loads(marl("tournament", sampled, greedy, "--out", tmp_path / "out", *options)[1])
    ((name, matrix),) = found["matrices"].items()
    means = [cell["mean"] for row in matrix for cell in row]
    assert name == "return" and means == pytest.approx([5, 2.5, 2.5, 0], abs=0.2)


def test_a_report_keeps_each_mode_and_names_no_winner_where_there_is_none(marl, tmp_path):
    runs = [made_run(tmp_path / name, name == "ippo", name, "nobody") for name in ("ippo", "iql")]
    status, _, errors = marl("report", *runs, "--out", tmp_path / "out", "--episodes", 2_000)
    assert status == 0, errors
    with (tmp_path / "out/cross-play.csv").open() as file:
        rows = list(csv.DictReader(file))
    found = {(row["player"], round(float(row["return"])), row["win_rate"]) for row in rows}
    assert found == {("ippo", 5, ""), ("iql", 0, "")}
