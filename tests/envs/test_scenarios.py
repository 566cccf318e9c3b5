"""Training across scenarios, and scoring held-out ones one by one."""

import json
from contextlib import closing

import pytest
import torch

from marl_rllib import InputError
from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.experiment.reader import read_experiment
from marl_rllib.rllib.checkpoint import capture, restore
from tests.report.making import env, made_run, read_csv
from tests.support.making import config, finish, rig, same, weights
from tests.support.roads import Road, Tolls

RATES = [{"rate": rate} for rate in (1, 2, 3, 4, 5)]


def rates_played(copies, episodes, processes=0):
    settings = EnvSettings(id="tests.support.roads:Tolls", scenarios=RATES, metrics=["toll"])
    with closing(make_env(settings, copies, processes=processes)) as made:
        made.seed(0)
        found = []
        for _ in range(episodes):
            made.reset()
            found.append(made.step(torch.ones(copies, 2, dtype=torch.long)).info["toll"])
    return torch.stack(found, 1).tolist()


def test_with_enough_copies_each_keeps_its_scenario():
    assert rates_played(7, 2) == [[rate] * 2 for rate in (1, 2, 3, 4, 5, 1, 2)]


def test_fewer_copies_go_through_them_all_and_repeat_under_a_seed():
    first, second = found = rates_played(2, 6)
    assert sorted(first) == [1, 1, 3, 3, 5, 5] and sorted(second) == [2, 2, 2, 4, 4, 4]
    assert rates_played(2, 6, processes=1) == found


def test_a_batched_environments_copies_are_shared_out_and_resume_exactly(build):
    units = [{"unit": 1}, {"unit": 10}]
    section = {"id": Road, "scenarios": units, "shaping": {"cost": 0}}
    assert rig("iql", trial={"env": section}).batch().info("cost").amax((1, 2)).tolist() == [
        1,
        1,
        1,
        10,
        10,
    ]
    made = config("ippo", Road, steps=200, hidden=[8], batch_steps=20, epochs=1).environment(
        scenarios=units
    )
    whole, resumed = (build(made.env_runners(envs=3, rollout_fragment_length=7)) for _ in range(2))
    whole.train()
    restore(resumed, capture(whole, replay=True))
    finish(whole), finish(resumed)
    assert same(weights(whole), weights(resumed))


@pytest.mark.parametrize(
    ("section", "trial", "message"),
    [
        (
            {"scenarios": [{}, {"bots": 3}]},
            {},
            "env.scenarios.1: it should have the first one's agents",
        ),
        ({"scenarios": [{}] * 70 + [{"rat": 3}]}, {}, "Did you mean 'rate'"),
        ({"scenarios": RATES, "kwargs": {"rate": 7}}, {}, "kwargs.rate would have no effect"),
        ({}, {"evaluation": {"env": [{}, {"bots": 3}]}}, "evaluation.env.1 has the agents"),
        ({}, {"evaluation": {"env": [1, 2]}}, "should be a section, or a list"),
        ({"id": Road, "scenarios": [{}] * 6}, {}, "each of the 6 scenarios .* a runner has 5"),
        ({"id": Road, "scenarios": [{}] * 3}, {"evaluation": {"episodes": 2}}, "needs an episode"),
    ],
)
def test_mistakes_are_refused_before_training(section, trial, message):
    with pytest.raises(InputError, match=message):
        rig("iql", trial={"env": {"id": Tolls, **section}, **trial})


def test_a_file_keeps_the_case_of_arguments(tmp_path):
    text = "env: {id: mpe2.simple_spread_v4, kwargs: {N: 3}, scenarios: [{Wind: 1}]}\n"
    (file := tmp_path / "it.yaml").write_text(
        text + "evaluation: {env: [{N: 4}, {kwargs: {N: 5}}]}"
    )
    experiment = read_experiment(file)
    assert (
        experiment.env.scenarios == ({"Wind": 1},) and experiment.evaluation_env == experiment.env
    )
    assert [each.kwargs for each in experiment.scored_env.each_scenario()] == [{"N": 4}, {"N": 5}]


def test_held_out_ones_are_scored_one_by_one(marl, tmp_path):
    held_out = {"env": [{"scale": 10}, {"scale": 100}]}
    narrow = made_run(tmp_path / "a", [1, 3], evaluation=held_out).path
    across = env() | {"scenarios": [{"scale": 1}, {"scale": 2}]}
    broad = made_run(tmp_path / "b", [4], env=across, evaluation=held_out).path
    found = json.loads(marl("evaluate", broad, "--json", "--episodes", 3, "--against", narrow)[1])
    scores = [
        (it["kwargs"], it["return"]["mean"], it["against"]["return"]["mean"])
        for it in found["scenarios"]
    ]
    assert scores == [({"scale": 10}, 40, 10), ({"scale": 100}, 400, 100)]
    assert (found["episodes"], found["return"]["mean"]) == (6, 220)
    assert "scale=100" in marl("evaluate", broad)[1]
    out = tmp_path / "out"
    for runs in ((f"Narrow={narrow}", f"Broad={broad}"), (out / "results",)):
        status, said, errors = marl("report", *runs, "--out", out)
        assert status == 0 and "each held-out scenario" in said, errors
        assert [it["mean"] for it in read_csv(out / "scores.csv")] == ["220", "110"]
        assert (out / "index.html").read_text().count("<td>scale=100</td>") == 2
        assert [
            (it["scenario"], it["method"], it["mean"]) for it in read_csv(out / "scenarios.csv")
        ] == [
            ("scale=10", "Broad", "40"),
            ("scale=10", "Narrow", "20"),
            ("scale=100", "Broad", "400"),
            ("scale=100", "Narrow", "200"),
        ]


def test_a_secret_in_a_scenario_is_never_shown(marl, tmp_path):
    held_out = {"env": [{"tag": "https://me:hunter2secret@host/x"}]}
    run = made_run(tmp_path / "a", [1], evaluation=held_out).path
    said = marl("evaluate", run)[1] + marl("report", run, "--out", tmp_path / "out")[1]
    files = (it.read_bytes() for it in (tmp_path / "out").rglob("*") if it.is_file())
    assert "tag=" in said and "hunter2" not in said and not any(b"hunter2" in it for it in files)


def test_by_default_every_scenario_is_trained_in_and_evaluated():
    trial = {"env": {"id": Road, "scenarios": [{}] * 130}, "resources": {}, "steps": 10_000}
    plan = rig("ippo", trial=trial).plan
    assert plan.copies == plan.evaluation_copies == plan.evaluation_episodes == 130
