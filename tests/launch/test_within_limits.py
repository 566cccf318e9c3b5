"""Only policies within their limits are ranked."""

import json

import pytest

from marl_rllib.cli.ending import print_ending
from marl_rllib.launch import searchers, sweeps
from marl_rllib.launch.job import Job
from marl_rllib.launch.trial import Training
from marl_rllib.policy.store import SavedPolicy
from marl_rllib.runs.cut_scores import OVER_LIMIT, SCORE
from marl_rllib.runs.repair import repair_best
from tests.report.making import Duel, env, made_run, read_csv
from tests.support.tuning import created, experiment_of

ROAD = {"env": "tests.support.roads:Road", "algorithm": "ippo", "constraints": {"cost": 4}}


def row(step, score, over):
    return {"env_steps": step, SCORE: score} | ({OVER_LIMIT: over} if over else {})


@pytest.mark.parametrize(
    ("scores", "best", "said"),
    [
        ([(1, 0), (2, 0), (9, 0.1)], 1, "The last policy of seed-0 is over a limit"),
        ([(9, 0.5), (1, 0.1), (5, 0.2)], 1, "No evaluated policy of seed-0 kept within"),
        ([(9, 0.5), (3, 0), (1, 0)], 1, ""),
    ],
)
def test_the_best_policy_also_across_a_resume(build, tmp_path, capsys, scores, best, said):
    keys = {"steps": 30, "resources": {"envs": 1}, "rollout": {"steps": 10}}
    experiment = experiment_of(tmp_path, **ROAD, **keys, evaluation={"episodes": 0})
    with created(experiment, tmp_path / "run") as run:
        for index, score in enumerate(scores):
            training = Training(Job(experiment, run.path, None), "seed-0", {})
            training.begin().add(training.algorithm.train() | row(10 * (index + 1), *score))
            training.save()
            training.algorithm.stop()
    folder = run.trial().policy_folder
    assert SavedPolicy.open(folder, "best").env_steps == 10 * (best + 1)
    (folder / "best.safetensors").write_text("damaged")
    repair_best(run.trial(), by_score=True)
    assert SavedPolicy.open(folder, "best").env_steps == 10 * (best + 1)
    print_ending(run, experiment, [], interrupted=False)
    errors = capsys.readouterr().err
    assert said in errors and bool(said) == ("limit" in errors)


@pytest.mark.parametrize(
    ("overs", "order"), [((0.1, 0, 0), [1, 2, 0]), ((0.3, 0.1, 0.2), [1, 2, 0])]
)
def test_a_sweep(tmp_path, capsys, overs, order):
    tune = {"space": {"algorithm.lr": [0.1, 0.2, 0.3]}, "scheduler": "asha", "interval": 300}
    experiment = experiment_of(tmp_path, **ROAD, steps=900, tune=tune)
    with created(experiment, tmp_path / "run") as run:
        for trial, score, over in zip(run.trials, (9, 5, 3), overs, strict=True):
            searchers.Proposals(experiment, run).params(trial)
            trial.set_state("done")
            trial.write_metrics([row(300, score, over)])
        ranking, asha = sweeps.conclude(experiment, run), searchers.scheduler(experiment, run, 900)
    assert [int(each["setting"]) for each in ranking] == order
    asha.on_trial_add(None, "another")
    result = {"env_steps": 300, "objective": 99, searchers.CUT: False, searchers.OVER: 0.5}
    assert asha.on_trial_result(None, "another", result) == "STOP"
    print_ending(run, experiment, ranking, interrupted=False)
    said = capsys.readouterr().out
    assert "000 (over the limit)" in said and ("No setting kept" in said) == all(overs)
    assert (run.path / "best.yaml").exists() == ("best.yaml" in said) == (not all(overs))


def test_evaluate_and_report(marl, tmp_path):
    keys = {"env": env("Counted", scale=-1), "algorithm": "ippo", "constraints": {"misses": 5}}
    keys["evaluation"] = {"sample": False}
    rash, safe = (
        made_run(tmp_path / name, it, **keys).path for name, it in (("a", [1, 6]), ("b", [7, 8]))
    )
    found = json.loads(marl("evaluate", rash, "--json")[1])
    assert (found["costs"]["misses"]["mean"], found["within_limits"]) == (8, False)
    assert "over" in marl("evaluate", rash)[1].split("misses")[-1]
    assert "'ty.po' was 0 throughout" in marl("evaluate", rash, "--set", "constraints.ty.po=1")[2]
    out = tmp_path / "out"
    for runs in ((f"Rash={rash}", f"Safe one={safe}"), (out / "results",)):
        status, said, errors = marl("report", *runs, "--out", out, "--episodes", 100)
        assert status == 0 and "Over a limit in some seed" in said and "No method" not in said, (
            errors
        )
        rows = [
            (it["method"], it["mean"], it["cost/misses"], it["over_limit"])
            for it in read_csv(out / "scores.csv")
        ]
        assert rows == [("Safe one", "-7.5", "1.5", ""), ("Rash", "-3.5", "5.5", "yes")]
    assert "No method kept within the limits" in marl("report", rash, "--out", tmp_path / "none")[1]


class Sides(Duel):
    def advance(self, action):
        self.paid = action.float()
        return super().advance(action)

    def info(self):
        return {"cost": self.paid}


def test_every_learning_team_must_be_within_the_limit(marl, tmp_path):
    keys = {"algorithm": "ippo", "constraints": {"cost": 5}, "evaluation": {"sample": False}}
    run = made_run(tmp_path / "a", [(1, 8)], env=f"{__name__}:Sides", **keys).path
    alone, against = (
        json.loads(marl("evaluate", run, "--json", *it)[1]) for it in ([], ["--against", run])
    )
    assert (alone["costs"]["cost"]["mean"], against["costs"]["cost"]["mean"]) == (8, 1)
