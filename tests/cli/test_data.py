"""`marl record`, `marl check` and `marl train --data`, through the command."""

import csv
import json
import signal

import pyarrow.parquet as pq
import pytest

from marl_rllib import load_policy
from marl_rllib.policy.weight_files import saved_steps
from marl_rllib.runs.folder import Run
from tests.support.cluster import CREDENTIALS, s3_server
from tests.support.command import running, succeeds
from tests.support.logs import cue_rows, opened, parquet, sheet
from tests.support.making import config, finish, same, weights
from tests.support.paths import ROOT
from tests.support.wandb import offline_logs

CUES, REPEAT = "tests.support.cues:Cues", "tests.support.logs:repeat"
SPREAD = "batched/simple_spread"
SHORT = ["--set", "data.updates=80", "--set", "algorithm.lr=0.02"]


@pytest.fixture
def logs(tmp_path):
    return sheet(tmp_path / "logs.csv", cue_rows(100, skill=0.8))


def said(marl, *arguments):
    status, output, errors = marl(*arguments)
    assert status == 0, errors
    return json.loads(output) if "--json" in arguments else output


def test_a_recording_holds_whole_episodes_as_a_plain_table(marl, tmp_path):
    made = said(
        marl, "record", "random", "--env", SPREAD, "--steps", 990, "--out", tmp_path / "d", "--json"
    )
    rows = pq.read_table(tmp_path / "d").to_pandas()
    steps = rows[rows.action.notna()]
    assert (made["steps"], made["episodes"], len(steps), len(rows)) == (1000, 40, 3000, 3120)
    assert steps.truncated.equals(steps.step == 24) and not steps.terminated.any()
    assert steps.reward.sum() / 120 == pytest.approx(made["return"]["mean"], rel=1e-4)
    found = said(marl, "check", tmp_path / "d", "--json")
    assert found["return"]["mean"] == pytest.approx(made["return"]["mean"], rel=1e-4)
    assert found["agents"]["agent_0"]["action_shares"] == pytest.approx([0.2] * 5, abs=0.05)
    assert (
        "never overwritten" in marl("record", "random", "--env", SPREAD, "--out", tmp_path / "d")[2]
    )


def test_a_recording_is_written_as_it_goes(marl, tmp_path, monkeypatch):
    monkeypatch.setattr("marl_rllib.datasets.writer.FILE_BYTES", 100_000)
    env = "tests.support.envs:Skirmish"
    made = said(
        marl, "record", "random", "--env", env, "--steps", 600, "--out", tmp_path / "d", "--json"
    )
    dataset = opened(tmp_path / "d")
    assert made["files"] > 3 and 600 <= made["steps"] == dataset.steps < 630
    assert dataset.with_state and dataset.episodes == made["episodes"]


def test_without_an_environment_there_are_held_out_losses_and_no_score(
    marl_on_shared_ray, tmp_path, logs
):
    marl, run = marl_on_shared_ray, tmp_path / "run"
    assert "inferred" in said(marl, "check", logs)
    line = ["train", "--algo", "cql", "--data", logs, *SHORT]
    output = said(marl, *line, "--out", run, "--debug")
    assert "no score" in output
    assert "cql for bot_0" in said(marl, "train", "--data", logs, "--dry-run")
    rows = list(Run(run).trial().metrics())
    assert rows[-1]["data_updates"] == 80 and rows[-1]["env_steps"] == 0
    assert rows[-1]["held_out/imitation"] < 0.75  # guessing would give log 3, which is 1.1
    assert "held_out/team/q/loss" in rows[-1]
    assert said(marl, "status", run, "--json")[0]["return"] is None
    assert "Name an environment with --env" in marl("evaluate", run)[2]
    assert said(marl, "evaluate", run, "--env", CUES, "--json")["return"]["mean"] == 4
    said(marl, "export", run, "--out", tmp_path / "bundle")
    assert load_policy(tmp_path / "bundle").act({"bot_0": [0, 0, 1]}) == {"bot_0": 2}


def test_a_policy_from_a_bare_table_plays_in_its_true_spaces(marl_on_shared_ray, tmp_path):
    """The table numbers the agents, and shows a part of their range of actions."""
    marl, run, env = marl_on_shared_ray, tmp_path / "run", "tests.support.logs:Dials"
    rows = [
        {"episode": episode, "step": 0, "agent": agent, "observation": [episode / 99]}
        | {"action": [1 + episode / 99], "reward": 0, "terminated": True, "truncated": False}
        for episode in range(100)
        for agent in range(2)
    ]
    line = ["train", "--algo", "bc", "--data", sheet(tmp_path / "it.csv", rows), *SHORT, "--debug"]
    said(marl, *line, "--out", run)
    assert said(marl, "evaluate", run, "--env", env, "--json")["return"]["mean"] > -0.1
    said(marl, "report", run, "random", "--env", env, "--out", tmp_path / "report")
    scores = csv.DictReader((tmp_path / "report/scores.csv").read_text().splitlines())
    assert min(float(row["mean"]) for row in scores) < -2  # random play has the whole range
    assert "inferred" in marl("export", run, "--env", env, "--out", tmp_path / "bundle")[2]


def test_without_steps_files_are_named_for_updates(marl_on_shared_ray, tmp_path, logs):
    line = ["train", "--algo", "bc", "--env", CUES, "--data", logs, *SHORT, "--debug"]
    said(marl_on_shared_ray, *line, "--set", "checkpoint.every=16", "--out", tmp_path / "run")
    trial = Run(tmp_path / "run").trial()
    assert saved_steps(trial.policy_folder) == [16, 32, 48, 64, 80]
    assert {it.name for it in trial.path.glob("checkpoints/step-*")} == {"step-64", "step-80"}


def test_it_goes_on_online_in_the_same_run(marl_on_shared_ray, tmp_path, logs):
    line = ["train", "--algo", "ippo", "--env", CUES, "--data", logs, "--steps", 300, *SHORT]
    said(marl_on_shared_ray, *line, "--out", tmp_path / "run", "--debug")
    scored = [
        row for row in Run(tmp_path / "run").trial().metrics() if "evaluation/return/mean" in row
    ]
    assert (scored[0]["env_steps"], scored[0]["evaluation/return/mean"]) == (0, 4)
    assert scored[-1]["env_steps"] >= 300 and scored[-1]["data_updates"] == 80


def test_a_restored_algorithm_ends_with_the_same_weights(build, tmp_path, logs):
    def made():
        return build(config("cql", None, hidden=[8]).offline_data(logs, updates=40))

    first, second = made(), made()
    for _ in range(10):
        first.train()
    second.restore_from_path(first.save_to_path(tmp_path / "saved"))
    assert finish(first)["data_updates"] == finish(second)["data_updates"] == 40
    assert same(weights(first), weights(second))


@pytest.mark.slow
def test_an_interrupted_run_resumes_amid_its_data_and_is_tracked(tmp_path, logs):
    run, env = tmp_path / "run", {"WANDB_MODE": "offline"}
    line = ["train", "--algo", "bc", "--data", logs, "--set", "data.updates=8k", "--wandb", "p"]
    with running(*line, "--out", run, cwd=ROOT, env=env) as command:
        command.wait_for(lambda: any(run.glob("trials/*/metrics.jsonl")))
        command.process.send_signal(signal.SIGINT)
        assert command.finish()[0] == 130
    assert "It goes on from update" in succeeds("resume", run, cwd=ROOT, env=env)
    updates = [row["data_updates"] for row in Run(run).trial().metrics()]
    assert updates == list(range(200, 8_001, 200))
    logs = offline_logs(run / "wandb")
    assert [int(it.history[0]["data_updates"]) for it in logs][-1] == 8_000
    assert sum(len(it.of("history")) for it in logs) == len(updates)


@pytest.mark.slow
def test_a_sweep_is_ranked_by_its_held_out_loss(tmp_path, logs):
    space = "tune={space: {algorithm.lr: [1e-6, 0.02]}, scheduler: asha}"
    line = ["train", "--algo", "bc", "--data", logs, "--set", "data.updates=80", "--set", space]
    assert "held_out/imitation" in succeeds(*line, "--out", tmp_path / "run", cwd=ROOT)
    assert Run(tmp_path / "run").trial().params == {"algorithm.lr": 0.02}


@pytest.mark.slow
def test_two_learners_stream_their_shards_with_ray_data(tmp_path):
    (folder := tmp_path / "logs").mkdir()
    parquet(folder / "it.parquet", cue_rows(25_000, skill=0.8), row_group_size=10_000)
    line = ["train", "--algo", "bc", "--env", CUES, "--data", folder, *SHORT]
    small = ["--set", "data.memory_gib=0.001", "--set", "resources.learners=2"]
    succeeds(*line, *small, "--out", tmp_path / "run", cwd=ROOT)
    assert Run(tmp_path / "run").trial().latest()["evaluation/return/mean"] == 4


@pytest.mark.slow
def test_a_dataset_may_live_in_an_object_store(tmp_path, monkeypatch):
    for name, value in CREDENTIALS.items():
        monkeypatch.setenv(name, value)
    with s3_server() as store:
        uri = store("logs")
        succeeds("record", REPEAT, "--env", CUES, "--steps", 400, "--out", uri, cwd=ROOT)
        line = ["train", "--algo", "bc", "--env", CUES, "--data", uri, *SHORT, "--debug"]
        succeeds(*line, "--out", tmp_path / "run", cwd=ROOT)
    assert Run(tmp_path / "run").trial().latest()["evaluation/return/mean"] == 4


@pytest.mark.slow
def test_a_streamed_run_in_one_process_ends_cleanly(tmp_path):
    record = "record random --env batched/simple_spread --steps 40k --out data"
    train = "train --algo bc --data data --set data.updates=20 --set data.memory_gib=0.002 --debug"
    succeeds(*record.split(), cwd=tmp_path)
    assert "Done" in succeeds(*train.split(), cwd=tmp_path)
