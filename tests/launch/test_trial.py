"""Which checkpoint a trial goes on from."""

import pytest

from marl_rllib.launch.job import Job
from marl_rllib.launch.trial import Training
from marl_rllib.runs.checkpoints import Checkpoint
from tests.support.paths import ENVS
from tests.support.tuning import created, experiment_of


def test_an_offer_from_pbt_is_taken_once_and_never_over_the_trials_own_progress(build, tmp_path):
    tune = {"space": {"algorithm.lr": [0.1, 0.2]}}
    experiment = experiment_of(
        tmp_path,
        env="batched/two_step",
        algorithm="vdn",
        steps=1_000,
        resources={"envs": 5},
        checkpoint={"retain": 1},
        tune=tune,
    )

    def saved_after(iterations, trial, offered=None):
        training = Training(Job(experiment, run.path, None), run.trials[trial].name, {})
        training.begin(offered)
        for _ in range(iterations):
            training.step()
        training.lend(folder := tmp_path / f"tune-{len(list(tmp_path.iterdir()))}")
        checkpoint = Checkpoint.read(folder)
        held = training.algorithm.on_learner(lambda it: it.updaters["team"].buffer.replay.steps)
        assert held == checkpoint.facts["env_steps"] and not (folder / "replay").exists()
        training.algorithm.stop()
        return checkpoint

    with created(experiment, tmp_path / "run") as run:
        donated, _ = saved_after(2, trial=0), saved_after(5, trial=1)
        saved_after(3, trial=0)  # the donor goes on before its checkpoint is taken
        paused = saved_after(1, 1, donated)
        assert paused.facts["env_steps"] == 30
        assert saved_after(1, 1, donated).facts["env_steps"] == 40
        assert saved_after(1, 1, paused).facts["env_steps"] == 50
    assert [row["env_steps"] for row in run.trials[1].metrics()] == [10, 20, 30, 40, 50]


def broken(*arguments, **options):
    raise ConnectionError("the simulator has gone")


@pytest.fixture
def start(build, tmp_path):
    """Gives a function that starts or resumes one trial, of two iterations."""
    keys = {"env": f"{ENVS}:Cue", "algorithm": "vdn", "steps": 50, "resources": {"envs": 5}}
    experiment, started = experiment_of(tmp_path, **keys), []

    def start():
        started.append(Training(Job(experiment, run.path, None), "seed-0", {}))
        return started[-1]

    with created(experiment, tmp_path / "run") as run:
        yield start
    for training in started:
        training.algorithm.stop()


def test_a_last_evaluation_that_a_stop_broke_off_is_made_after_the_resume(start, monkeypatch):
    (first := start()).step()
    first.algorithm.stop_request.asked = True
    monkeypatch.setattr(first.algorithm.env_runner.evaluator, "play", broken)
    assert first.step()["ending"] == "interrupted"
    result = start().step()
    assert (result["ending"], result["env_steps"]) == ("done", 75)
    assert "evaluation/return/mean" in result


@pytest.mark.parametrize("where", ["environment", "update"])
def test_only_a_stop_saves_after_an_error_and_never_half_an_update(
    start, tmp_path, monkeypatch, where
):
    monkeypatch.setattr("marl_rllib.launch.trial.SECONDS_TO_HEAR", 0)
    (training := start()).step()
    if where == "update":
        training.algorithm.stop_request.asked = True
        monkeypatch.setattr("marl_rllib.training.updater.Updater.learn", broken)
    else:
        monkeypatch.setattr(training.algorithm.env_runner, "sample", broken)
    with pytest.raises(ConnectionError):
        training.step()
    assert not list(tmp_path.rglob("checkpoint.json"))


@pytest.mark.parametrize("runners", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_rivals_found_in_training_keep_their_own_rewards_after_a_resume(build, tmp_path, runners):
    experiment = experiment_of(
        tmp_path,
        env={"id": "tests.support.cues:LateContest", "kwargs": {"free_episodes": 520}},
        algorithm={"name": "mappo", "hidden": [8]},
        steps="40k",
        rollout={"steps": 40},
        resources={"env_runners": runners, "envs": 2},
        evaluation={"episodes": 0},
    )
    with created(experiment, tmp_path / "run") as run:
        first = Training(Job(experiment, run.path, None), "seed-0", {})
        while "are rivals" not in (result := first.step())["notices"]:
            assert not result["done"]
        first.algorithm.stop()
        second = Training(Job(experiment, run.path, None), "seed-0", {})
        assert second.step()["env_steps"] > result["env_steps"] > 0
        second.algorithm.stop()
    assert second.algorithm.plan.teams["team"].settings.reward == "own"
