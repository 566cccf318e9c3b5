import subprocess
import sys
from importlib.util import find_spec

import pytest

from marl_rllib.algorithms.registry import ALGORITHMS
from tests.support.paths import ENVS, SAMPLES

GOOD = ["train", "--algo", "qmix", "--env", "batched/two_step"]
SPREAD = ["--env", "mpe2.simple_spread_v4"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--algo", "qmx"], "Did you mean 'qmix'?"),
        (["--env", "batched/two_steps"], "Did you mean 'batched/two_step'?"),
        (["--env", "mpe2.simple_spread_v3"], "Did you mean 'mpe2.simple_spread_v4'?"),
        (["--env", "simple_spread_v4"], "Did you mean 'mpe2.simple_spread_v4'?"),
        (["--env", f"{ENVS}:Skirmsh"], "Did you mean 'Skirmish'?"),
        (["--env", f"{ENVS.with_name('env.py')}:Cue"], f"Did you mean '{ENVS}'?"),
        (["--env", "json"], "json has no parallel_env"),
        (["--env", "builtins:dict"], "which is not an environment"),
        ([*SPREAD, "--set", "env.kwargs.max_cycle=5"], "Did you mean 'max_cycles'?"),
        pytest.param(
            [*SPREAD, "--set", "env.wrappers=[frame_stack]"],
            "Did you mean 'frame_stack_v",
            marks=pytest.mark.skipif(not find_spec("supersuit"), reason="needs SuperSuit"),
        ),
        ([*SPREAD, "--set", "env.kwargs.continuous_actions=true"], "actions are continuous"),
        (["--set", "env.kwargs.payof=1"], "Did you mean 'payoff'?"),
        (["--set", "algorithm.gama=0.9"], "Did you mean 'gamma'?"),
        (["--set", "algorithm.epsilon.ende=0"], "algorithm.epsilon: unknown key 'ende'"),
        (["--set", "algorithm.memory=gur"], "Did you mean 'gru'?"),
        (["--set", "algorithm.lr=-1"], "algorithm.lr: should be greater than 0 (got -1)"),
        (["--set", "algorithm.lr=.nan"], "algorithm.lr: should be a finite number"),
        (["--set", "algorithm.reward=own"], "Choose from: team_mean, team_sum"),
        (["--set", "resource.envs=4"], "Did you mean 'resources'?"),
        (["--set", "lr=0.1"], "Did you mean 'algorithm.lr'?"),
        (["--set", "algorithm.lr"], "write KEY=VALUE"),
        (["--set", "callbacks=json:loads"], "is not a subclass"),
        (["--env", "pettingzoo.mpe.simple_spread_v3"], "Did you mean 'mpe2.simple_spread_v4'?"),
        ([*SPREAD, "--set", "env.kwargs.local_ratio=2"], "local_ratio is a proportion"),
        (["--set", "teams.team=randon"], "Did you mean 'random'?"),
        (["--set", "teams.team=vdn"], "no team would use qmix"),
        (["--algo", "mfq", "--set", "algorithm.neighborhood=nearest"], "infos[agent]['position']"),
        (["--algo", "mfq", "--set", "algorithm.neighborhood=radius"], "needs a `radius`"),
        (["--set", "algorithm.replay_steps=900B"], "GiB of memory (replay"),
        (["--env", "batched/ising", "--set", "env.kwargs.size=5000"], "from 3 to 200"),
        (["--steps", "lots"], "steps: should be a whole number"),
        (["--steps", "0"], "steps: should be at least 1"),
        (["--seed", "-1"], "seed"),
        (["nowhere.yaml"], "unknown file 'nowhere.yaml'"),
    ],
    ids=lambda value: value[-1][-30:] if isinstance(value, list) else "",
)
def test_bad_input_exits_2_with_the_cause_and_makes_no_run(marl, tmp_path, arguments, message):
    status, _, errors = marl(*GOOD, *arguments, "--out", tmp_path / "run")
    assert (status, message in errors) == (2, True), errors
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "algorithm.warmup_steps=5M"], "ends before its first update"),
        (["--set", "algorithm.target_period=50"], "no effect unless target_update is hard"),
        (["--algo", "mappo", "--set", "algorithm.batch_steps=2M"], "shorter than one batch"),
    ],
)
def test_what_is_probably_not_meant_is_warned_about(marl, arguments, message):
    status, _, errors = marl(*GOOD, *arguments, "--dry-run")
    assert status == 0 and message in errors


def test_an_existing_run_is_never_overwritten(marl, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    status, _, errors = marl(*GOOD, "--out", tmp_path)
    assert status == 2 and "never overwritten" in errors
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--trial", "5"], "unknown trial"),
        (["--checkpoint", "bset"], "Did you mean 'best'?"),
        (SPREAD, "the policy was trained for agent_0, agent_1"),
        (["--env", "batched/matrix"], "agent 'agent_0' has the space"),
    ],
)
def test_evaluate_refuses_what_does_not_fit(marl, arguments, message):
    status, output, errors = marl("evaluate", SAMPLES / "run-format-1", "--json", *arguments)
    assert (status, output, message in errors) == (2, "", True), errors


def test_list_shows_algorithms_settings_and_environments(marl):
    status, output, _ = marl("list")
    assert status == 0
    assert all(word in output for word in (*ALGORITHMS, "batched/two_step", "mixer_width"))
    assert "epsilon.anneal_steps" in marl("list", "VDN")[1]


@pytest.mark.parametrize(
    ("arguments", "status", "unloaded"),
    [
        (["--help"], 0, "ray torch pydantic"),
        ([*GOOD, "--algo", "qmx"], 2, "ray torch"),
        (["list"], 0, "ray torch"),
        (["list", "qmix"], 0, "ray torch"),
        ([*GOOD, "--set", "algorithm.lr=fast"], 2, "ray torch"),
        ([*GOOD, "--set", "algorithm.gama=1"], 2, "ray torch"),
        ([*GOOD, "--dry-run"], 0, "ray"),
    ],
)
def test_quick_answers_leave_heavy_libraries_unloaded(arguments, status, unloaded):
    command = [sys.executable, "-X", "importtime", "-m", "marl_rllib", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert done.returncode == status
    assert "typer" in loaded and not loaded & set(unloaded.split())
