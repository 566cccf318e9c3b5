"""A score of episodes that were cut short is never ranked as if it were whole."""

import pytest

from marl_rllib.cli.ending import _print_ranking
from marl_rllib.launch import searchers, sweeps
from marl_rllib.launch.job import Job
from marl_rllib.launch.trial import Training
from marl_rllib.policy.store import SavedPolicy
from marl_rllib.runs.cut_scores import CUT_FRACTION
from marl_rllib.runs.repair import repair_best
from tests.support.tuning import created, experiment_of

SCORE = "evaluation/return/mean"


def row(step, score):
    """A score in a list is cut."""
    if isinstance(score, list):
        return {"env_steps": step, SCORE: score[0], CUT_FRACTION: 0.5}
    return {"env_steps": step, SCORE: score}


def sweep(folder, settings, **tune):
    space = {"algorithm.lr": [0.1 * (n + 1) for n in range(settings)]}
    keys = {"env": "batched/matrix", "algorithm": "vdn", "steps": 900}
    return experiment_of(folder, **keys, tune={"space": space, **tune})


@pytest.mark.parametrize(
    ("scores", "best"),
    [
        ([-9, [-1], [0]], 0),
        ([[0], -9, [-1]], 1),
        ([[-3], [-1], [-2]], 1),
        ([5, [3], 4], 0),
        ([5, [90], 6], 1),  # it outlives the evaluation
    ],
)
def test_the_best_policy_also_across_a_resume(build, tmp_path, scores, best):
    experiment = experiment_of(
        tmp_path,
        env="batched/two_step",
        algorithm="vdn",
        steps=30,
        resources={"envs": 5},
        evaluation={"episodes": 0},
    )
    with created(experiment, tmp_path / "run") as run:
        for index, score in enumerate(scores):
            training = Training(Job(experiment, run.path, None), "seed-0", {})
            recorder = training.begin()
            recorder.add(training.algorithm.train() | row(10 * (index + 1), score))
            training.save()
            training.algorithm.stop()
    assert SavedPolicy.open(run.trial().policy_folder, "best").env_steps == 10 * (best + 1)
    (run.trial().policy_folder / "best.safetensors").write_text("damaged")
    repair_best(run.trial(), by_score=True)
    assert SavedPolicy.open(run.trial().policy_folder, "best").env_steps == 10 * (best + 1)


@pytest.mark.parametrize(
    ("mode", "scores", "order"),
    [
        ("max", [[0], -9, [-1], -5], [3, 1, 0, 2]),
        ("max", [[-2], [-1], [-3]], [1, 0, 2]),
        ("max", [5, [90], [4], 2], [1, 0, 3, 2]),
        ("min", [[1], 9, 5], [2, 1, 0]),
    ],
)
def test_a_sweeps_ranking(tmp_path, capsys, mode, scores, order):
    experiment = sweep(tmp_path, len(scores), mode=mode)
    with created(experiment, tmp_path / "run") as run:
        for trial, score in zip(run.trials, scores, strict=True):
            searchers.Proposals(experiment, run).params(trial)
            trial.set_state("done")
            trial.write_metrics([row(300, [0]), row(900, score)])  # only the last one counts
        ranking = sweeps.conclude(experiment, run)
    assert [int(each["setting"]) for each in ranking] == order
    _print_ranking(run, ranking, SCORE)
    said = capsys.readouterr().out
    assert [f"{n:03} (cut)" in said for n in order] == [isinstance(scores[n], list) for n in order]


def test_asha_stops_a_cut_score_that_only_looks_better(tmp_path):
    experiment = sweep(tmp_path, 2, scheduler="asha", interval=300)
    with created(experiment, tmp_path / "run") as run:
        run.trials[0].set_state("done")
        run.trials[0].write_metrics([row(300, -9)])
        for cut, decision in ((True, "STOP"), (False, "CONTINUE")):
            asha, result = searchers.scheduler(experiment, run, 900), {"env_steps": 300}
            result |= {"objective": -1, searchers.CUT: cut}
            assert asha.on_trial_result(None, run.trials[1].name, result) == decision
