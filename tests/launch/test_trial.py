"""Which checkpoint a trial goes on from."""

from marl_rllib.launch.job import Job
from marl_rllib.launch.trial import Training
from tests.support.tuning import created, experiment_of


def test_an_offer_from_pbt_is_taken_once_and_never_over_the_trials_own_progress(build, tmp_path):
    tune = {"space": {"algorithm.lr": [0.1, 0.2]}}
    experiment = experiment_of(
        tmp_path,
        env="batched/two_step",
        algorithm="vdn",
        steps=1_000,
        resources={"envs": 5},
        tune=tune,
    )

    def saved_after(iterations, trial, offered=None):
        training = Training(Job(experiment, run.path, None), run.trials[trial].name, {})
        training.begin(offered)
        for _ in range(iterations):
            training.step()
        checkpoint = training.save()
        training.algorithm.stop()
        return checkpoint

    with created(experiment, tmp_path / "run") as run:
        donated, _ = saved_after(2, trial=0), saved_after(5, trial=1)
        paused = saved_after(1, 1, donated)
        assert paused.facts["env_steps"] == 30
        assert saved_after(1, 1, donated).facts["env_steps"] == 40
        assert saved_after(1, 1, paused).facts["env_steps"] == 50
    assert [row["env_steps"] for row in run.trials[1].metrics()] == [10, 20, 30, 40, 50]
