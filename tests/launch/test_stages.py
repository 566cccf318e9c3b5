import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from marl_rllib import load_policy
from marl_rllib.errors import InputError
from marl_rllib.experiment.reader import read_stored
from marl_rllib.launch import sweeps
from marl_rllib.launch.job import Job
from marl_rllib.launch.trial import Training
from marl_rllib.report.curves import curve_of
from marl_rllib.report.records import read_records
from marl_rllib.report.tasks import tasks_of
from marl_rllib.runs.folder import Run
from marl_rllib.runs.layout import CONFIG
from tests.report.making import env, made_run
from tests.support.command import succeeds
from tests.support.crowds import FREE, market
from tests.support.making import same, weights
from tests.support.paths import SAMPLES
from tests.support.tuning import created, experiment_of

SPREAD = {"id": "batched/simple_spread", "kwargs": {"N": 2, "max_cycles": 5}}
STAGES = [{"step": 90, "algorithm": {"lr": 0.01}}, {"step": 210, "env": {"kwargs": {"N": 4}}}]


def keys(algorithm="qmix", **more):
    small = {"hidden": [8], "attention_width": 8, "batch_steps": 30}
    base = {"env": SPREAD, "algorithm": {"name": algorithm, **FREE, **small}, "steps": 330}
    base |= {"resources": {"envs": 6}, "evaluation": {"every": 60, "episodes": 2}}
    return base | {"stages": STAGES} | more


def file_of(folder, content):
    (folder / "it.yaml").write_text(yaml.safe_dump(content))
    return folder / "it.yaml"


@pytest.mark.parametrize("algorithm", ["qmix", "mappo"])
def test_a_curriculum_resumes_exactly_from_any_step(build, tmp_path, algorithm):
    experiment = experiment_of(tmp_path, **keys(algorithm))

    def outcome(name, stops):
        with created(experiment, tmp_path / name) as run:
            for stop in (*stops, 330):
                training = Training(Job(experiment, run.path, None), "seed-0", {})
                while training.step()["env_steps"] < stop:
                    pass
                training.save()
                found = weights(training.algorithm)
                training.algorithm.stop()
        rows = run.trial().metrics()
        return found, [(row["env_steps"], row["stage"], row["return/mean"]) for row in rows]

    whole, in_pieces = outcome("whole", ()), outcome("pieces", (60, 90, 210, 240))
    assert same(whole[0], in_pieces[0]) and whole[1] == in_pieces[1]
    assert [stage for _, stage, _ in whole[1]] == [0] * 3 + [1] * 4 + [2] * 4


def test_the_command_names_the_stages_that_were_not_reached(marl_on_shared_ray, tmp_path):
    stages = [
        STAGES[0],
        {"score": 7, "algorithm": {"lr": 0.02}},
        {"score": 8, "algorithm": {"lr": 0.03}},
    ]
    file = file_of(tmp_path, keys(stages=stages, steps=120))
    status, said, errors = marl_on_shared_ray("train", file, "--debug", "--out", tmp_path / "run")
    assert status == 0 and "Done" not in said and "Out of steps before the last stage" in said
    assert "seed-0 ended in stage 1, and never reached stages 2 to 3." in errors
    assert "Stage 2 starts when evaluation/return/mean reaches 7." in errors


def test_through_the_command(marl_on_shared_ray, tmp_path):
    marl, run = marl_on_shared_ray, tmp_path / "run"
    stages = [{"score": -100, "env": {"kwargs": {"N": 3}}}, {"score": 1, **STAGES[1]}]
    held_out = {"every": 60, "episodes": 2, "env": {"kwargs": {"max_cycles": 4}}}
    file = file_of(tmp_path, keys(stages=stages, evaluation=held_out))
    status, said, errors = marl("train", file, "--debug", "--out", run)
    assert status == 0, errors
    assert "never reached" not in errors and "\nDone. " in said
    assert "Stage 1 starts at step 60" in said and "start afresh: mixer, state norm" in said
    scores = json.loads(marl("evaluate", run, "--episodes", 2, "--json")[1])
    assert len(scores["agents"]) == 4 and scores["env_steps"] > 210
    smaller = ["--set", "env.kwargs.N=2", "--checkpoint", 60, "--episodes", 2, "--json"]
    assert len(json.loads(marl("evaluate", run, *smaller)[1])["agents"]) == 2
    (task,) = tasks_of(read_records([Run(run)]))
    assert curve_of(task.methods[0], "return/mean").stage_starts == (60, 210)

    onward = keys(
        "qmix",
        stages=[],
        init_from=str(run),
        steps=60,
        evaluation={"env": {"kwargs": {"N": 5}}, "episodes": 2},
    )
    status, said, _ = marl("train", file_of(tmp_path, onward), "--debug", "--out", tmp_path / "on")
    assert status == 0 and "start afresh: mixer" in said
    assert "evaluation/return/agents/agent_4/mean" in Run(tmp_path / "on").trial().latest()


def test_a_change_of_settings_keeps_replay_and_takes_effect(build, tmp_path):
    experiment = experiment_of(tmp_path, **keys())
    with created(experiment, tmp_path / "run") as run:
        training = Training(Job(experiment, run.path, None), "seed-0", {})
        while training.step()["env_steps"] < 90:
            pass
        updater = training.algorithm.on_learner(lambda learner: learner.updaters["team"])
        training.algorithm.stop()
    assert updater.buffer.replay.steps == 90 and updater.updates
    assert updater.optimizers["q"].param_groups[0]["lr"] == pytest.approx(
        0.01 * (1 - 0.98 * 90 / 330)
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stages": [{"env": "batched/matrix"}]}, "needs the `step` or the `score`"),
        ({"stages": [{"step": 5}]}, "changes nothing"),
        ({"stages": STAGES[::-1]}, "stages.1.step: should come after step 210"),
        ({"steps": 200}, "stages.1: the run ends at step 200"),
        ({"stages": [{"step": 5, "algorithm": {"lrr": 1}}]}, "stages.0: algorithm: unknown key"),
        ({"stages": [{"step": 5, "algorithm": {"activation": "tanh"}}]}, "network cannot change"),
        ({"stages": [{"step": 5, "algorithm": {"name": "vdn"}}]}, "name cannot change"),
        ({"algorithm": {"name": "qmix", "encoder": "mlp"}}, "train with encoder: attention"),
        ({"env": market()}, "stages.1: env.kwargs: unknown argument 'N'"),
    ],
)
def test_a_curriculum_that_cannot_run_is_refused_at_once(marl, tmp_path, changes, message):
    status, _, errors = marl("train", file_of(tmp_path, keys() | changes), "--dry-run")
    assert status == 2 and message in errors


@pytest.mark.slow
def test_workers_are_replaced_at_each_stage(tmp_path):
    workers = {"envs": 6, "env_runners": 1, "learners": 1}
    file = file_of(tmp_path, keys(resources=workers))
    succeeds("train", file, "--out", "run", cwd=tmp_path)
    assert Run(tmp_path / "run").trial().latest()["stage"] == 2


def rows(stages, score):
    scores = {"return/mean": score, "evaluation/return/mean": score}
    return [
        {"env_steps": 100 * n, "seconds": 2.0 * n, "stage": stage, **scores}
        for n, stage in enumerate(stages, 1)
    ]


def test_a_report_knows_the_opponents_of_a_curriculum(tmp_path):
    stages = [{"step": 100, "algorithm": {"lr": 0.01}}]
    plain = made_run(tmp_path / "plain", [(9, 1)], env=env("Duel"))
    staged = made_run(tmp_path / "staged", [(9, 1)], env=env("Duel"), stages=stages)
    (expected,), (found,) = (tasks_of(read_records([run])) for run in (plain, staged))
    assert expected.learning_opponents
    assert (found.side, found.learning_opponents) == (expected.side, expected.learning_opponents)


def test_a_stage_may_take_a_layer_from_the_critic(build, tmp_path):
    stages = [{"step": 60, "algorithm": {"critic_hidden": [64]}}]
    experiment = experiment_of(tmp_path, **keys("mappo", stages=stages))
    with created(experiment, tmp_path / "run") as run:
        training = Training(Job(experiment, run.path, None), "seed-0", {})
        try:
            while (result := training.step())["env_steps"] < 90:
                pass
        finally:
            training.algorithm.stop()
    assert result["stage"] == 1


def test_seeds_that_reached_different_stages_are_one_method(tmp_path):
    run = made_run(tmp_path / "a", [2, 4], stages=[{"score": 3, "algorithm": {"lr": 0.0123}}])
    run.trials[0].write_metrics(rows((0, 0, 0), 2))
    run.trials[1].write_metrics(rows((0, 1, 1), 4))
    (task,) = tasks_of(read_records([run]))
    assert [len(method.records) for method in task.methods] == [2]


def test_a_sweep_prefers_the_setting_that_got_further(tmp_path):
    stages = [{"score": 5, "env": {"kwargs": {"scale": 0.1}}}]
    tune = {"space": {"algorithm.lr": [0.1, 0.01]}}
    run = made_run(tmp_path / "a", [4, 9], seed=0, stages=stages, tune=tune)
    stuck, further = run.trials
    stuck.write_metrics(rows((0, 0, 0), 4))
    further.write_metrics(rows((0, 1, 1), 0.9))
    assert sweeps.ranking(read_stored(run.path / CONFIG), run)[0]["setting"] == further.setting


def test_a_scheduler_does_not_compare_scores_of_different_stages(tmp_path):
    tune = {"space": {"algorithm.lr": [0.1, 0.01]}, "scheduler": "asha"}
    with pytest.raises(InputError, match="Start each stage at a step"):
        experiment_of(tmp_path, **keys(stages=[{"score": 3, "algorithm": {"tau": 1}}], tune=tune))


def test_a_single_stage_finds_its_file_beside_the_experiment(tmp_path):
    (tmp_path / "harder.py").write_text("def make(): ...")
    stage = {"step": 5, "env": "harder.py:make"}
    experiment = experiment_of(tmp_path, env="batched/simple_spread", algorithm="iql", stages=stage)
    assert Path(experiment.stages[0].env["id"]).is_absolute()


def test_a_stored_curriculum_with_attention_acts_and_resumes(marl_on_shared_ray, tmp_path):
    sample = shutil.copytree(SAMPLES / "attention-stages-format-1", tmp_path / "sample")
    seen = {f"agent_{at}": np.sin(np.arange(24, dtype=np.float32) + at) for at in range(4)}
    for source in ("run", "bundle"):
        found = load_policy(sample / source).values(seen)["agent_3"]
        np.testing.assert_allclose(found, [-0.375, -0.1063, 0.6395, -0.3483, -0.0133], atol=1e-4)
    status, _, errors = marl_on_shared_ray("resume", sample / "run", "--steps", 150, "--debug")
    assert status == 0, errors
    later = [row for row in Run(sample / "run").trial().metrics() if row["env_steps"] > 120]
    assert {row["stage"] for row in later} == {1} and later[-1]["env_steps"] == 150
