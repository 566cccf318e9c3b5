"""Simulators that crash, hang or raise in their processes."""

import json
import subprocess
import sys
import time
from contextlib import closing, suppress

import psutil
import pytest
import torch

from marl_rllib.envs.faults import gathered_warnings
from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.python import reliability
from marl_rllib.envs.python.reliability import Reliability, SimulatorFailed
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.planning.findings import Needs
from marl_rllib.planning.planner import findings_for
from marl_rllib.planning.settings import Resources, TrialSettings
from marl_rllib.play.scores import scoring_env
from tests.support.command import running
from tests.support.fragile import LENGTH
from tests.support.paths import ROOT

FRAGILE = ROOT / "tests/support/fragile.py"
CAUSES = {"segfault": "ended by SIGSEGV", "exit": "ended with status 3", "hang": "for 2 seconds"}
slow = pytest.mark.slow
in_either_interpreter = pytest.mark.parametrize(
    "python", [None, sys.executable], ids=["ours", "another"]
)


def fragile(folder, fault, within, at, *, times=1, child=False, **env):
    kwargs = {"fault": fault, "within": within, "at": at, "times": times, "child": child}
    kwargs["folder"] = str(folder)
    return {"id": f"{FRAGILE}:Fragile", "kwargs": kwargs, "processes": True, "timeout": 2, **env}


def opened(section, copies=1, processes=0):
    return closing(make_env(EnvSettings.parse(section), copies, processes=processes))


def endings(env, steps):
    """For each copy, the lengths of its episodes, with None for one that was lost."""
    found, lengths = [[] for _ in range(env.copies)], torch.zeros(env.copies, dtype=int)
    env.seed(0)
    env.reset()
    for _ in range(steps):
        step = env.step(torch.zeros(env.copies, 2, dtype=int))
        ended, lengths = step.terminated | step.truncated, lengths + 1
        for copy in ended.nonzero()[:, 0]:
            is_lost = step.lost is not None and step.lost[copy]
            found[copy].append(None if is_lost else int(lengths[copy]))
        lengths[ended] = 0
        if ended.any():
            env.reset(ended)
    return found


def survivors(folder, seconds=5):
    deadline = time.monotonic() + seconds
    while True:
        alive = []
        for file in folder.glob("*.pid"):
            with suppress(psutil.NoSuchProcess):
                if psutil.Process(int(file.stem)).status() != psutil.STATUS_ZOMBIE:
                    alive.append(file.stem)
        if not alive or time.monotonic() > deadline:
            return alive
        time.sleep(0.1)


@in_either_interpreter
@pytest.mark.parametrize(
    "fault", ["segfault", *(pytest.param(it, marks=slow) for it in ("exit", "hang"))]
)
def test_a_fault_in_a_step_loses_one_episode_and_leaves_no_process(tmp_path, fault, python):
    section = fragile(tmp_path, fault, "step", LENGTH + 2, child=True, python=python)
    with gathered_warnings() as warnings, opened(section, copies=2) as env:
        found = endings(env, 3 * LENGTH)
        assert env.lost_episodes == 1
    assert sorted(found, key=str) == [[LENGTH] * 3, [LENGTH, None, LENGTH]]
    assert any(CAUSES[fault] in text for text in warnings)
    assert not survivors(tmp_path)


@slow
@in_either_interpreter
@pytest.mark.parametrize("fault", CAUSES)
def test_a_fault_in_a_reset_is_followed_by_a_whole_episode(tmp_path, fault, python):
    section = fragile(tmp_path, fault, "reset", 3, child=True, python=python)
    with gathered_warnings() as warnings, opened(section) as env:
        assert endings(env, 3 * LENGTH) == [[LENGTH] * 3]
        assert env.lost_episodes == 1
    assert any(CAUSES[fault] in text for text in warnings)
    assert not survivors(tmp_path)


def test_a_crash_in_the_probe_is_survived_and_changes_no_finding(tmp_path):
    def probed(times):
        (folder := tmp_path / str(times)).mkdir()
        env = fragile(folder, "segfault", "step", 6, times=times, processes=None)
        trial = TrialSettings.parse({"env": env, "resources": {"envs": 2, "processes": 2}})
        return findings_for(trial, Needs(), ())

    whole, crashed = probed(0), probed(1)
    assert any("SIGSEGV" in each for each in crashed.warnings)
    assert crashed.env.reseed == whole.env.reseed


def test_a_run_with_processes_is_scored_in_them_with_no_more_copies(tmp_path):
    env = EnvSettings.parse(fragile(tmp_path, "segfault", "step", 1, times=0, processes=None))
    with opened(env.model_dump()) as one:
        spec = one.spec
    with closing(scoring_env(env, Resources(envs=2, processes=1), spec, episodes=10)) as made:
        assert [group.is_process for group in made.groups] == [True, True]


def test_copies_that_share_a_process_all_lose_their_episodes(tmp_path):
    section = fragile(tmp_path, "exit", "step", 2, processes=None)
    with gathered_warnings(), opened(section, copies=2, processes=1) as env:
        assert endings(env, 2 + LENGTH) == [[None, LENGTH]] * 2
        assert env.lost_episodes == 2


@in_either_interpreter
@pytest.mark.parametrize(
    ("fault", "within"),
    [
        ("error", "step"),
        pytest.param("error", "reset", marks=slow),
        pytest.param("interrupt", "step", marks=slow),
    ],
)
def test_an_exception_stops_at_once_with_its_traceback(tmp_path, fault, within, python):
    with opened(fragile(tmp_path, fault, within, 2, python=python)) as env:
        with pytest.raises(RuntimeError, match=rf"(?s)fragile.py.*in {within}.*: the lamp broke"):
            endings(env, LENGTH)
        assert env.lost_episodes == 0
    assert len(list(tmp_path.glob("*.pid"))) == 1


@slow
def test_a_crash_at_the_first_start_is_tried_again_but_not_for_ever(tmp_path):
    with gathered_warnings():
        with opened(fragile(tmp_path, "exit", "reset", 1)) as env:
            assert endings(env, LENGTH) == [[LENGTH]]
            assert env.lost_episodes == 0
        with pytest.raises(SimulatorFailed, match=r"status 3 as it started.*3 times"):
            opened(fragile(tmp_path, "exit", "reset", 1, times=99))


@pytest.mark.parametrize(("episodes", "survived"), [(1, 4), (25, 5), (100, 20)])
def test_losses_stop_the_run_past_the_rate_from_the_fifth_on(episodes, survived):
    counts = Reliability(EnvSettings(id="any", max_lost_fraction=0.2))
    counts.episodes = episodes
    with gathered_warnings():
        for _ in range(survived):
            counts.note_failure("crashed", 1, in_a_row=1)
    with pytest.raises(SimulatorFailed, match=rf"lost {survived + 1} of {episodes} .* allows 20%"):
        counts.note_failure("crashed", 1, in_a_row=1)


def test_the_default_timeout_follows_the_slowest_call_and_the_slowest_start():
    counts = Reliability(EnvSettings(id="any"))
    assert counts.patience(starting=False) == reliability.SECONDS_TO_START
    counts.note_start(2.0)
    counts.note_reply(0.01, played=True)
    assert counts.patience(starting=False) == 30
    counts.note_reply(5.0, played=True)
    assert (counts.patience(starting=False), counts.patience(starting=True)) == (100, 140)


def test_a_worker_imports_neither_torch_nor_ray(tmp_path):
    (file := tmp_path / "reports.py").write_text(
        "import sys\nfrom tests.support.fragile import Lamps\n"
        "class Reports(Lamps):\n"
        "    def get_obs(self):\n"
        "        return [[float(it in sys.modules) for it in ('numpy', 'torch', 'ray')]] * 2\n"
    )
    with opened({"id": f"{file}:Reports", "processes": True}) as env:
        env.reset()
        step = env.step(torch.zeros(1, 2, dtype=int))
    assert step.observation.obs[0, 0].tolist() == [1, 0, 0]


@slow
@in_either_interpreter
def test_a_simulator_that_hangs_does_not_outlive_a_killed_trainer(tmp_path, python):
    section = fragile(tmp_path, "hang", "step", 1, child=True, python=python, timeout=300)
    script = f"import {__name__} as it\nwith it.opened({section}) as env: it.endings(env, 1)"
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT) as trainer:
        while not (tmp_path / "0.fault").exists() and trainer.poll() is None:
            time.sleep(0.1)
        trainer.kill()
    assert (tmp_path / "0.fault").exists()
    assert not survivors(tmp_path, seconds=30)


def train(folder, env):
    """The exit status and all that was printed. The probes end before the faults come."""
    experiment = {"env": env, "steps": 4_000, "resources": {"envs": 2}}
    experiment |= {"algorithm": {"name": "ippo", "hidden": [8]}, "evaluation": {"episodes": 0}}
    (folder / "experiment.yaml").write_text(json.dumps(experiment))
    with running("train", "experiment.yaml", "--out", "run", cwd=folder) as command:
        status, output, errors = command.finish()
    assert not survivors(folder)
    return status, " ".join((output + errors).split())


@slow
@pytest.mark.parametrize(
    ("fault", "within", "at", "python"),
    [("segfault", "step", 600, None), ("hang", "reset", 150, sys.executable)],
)
def test_training_goes_on_and_counts_the_losses(tmp_path, fault, within, at, python):
    status, text = train(tmp_path, fragile(tmp_path, fault, within, at, times=2, python=python))
    assert status == 0, text
    assert CAUSES[fault] in text and "lost 2 of its episodes" in text


@slow
def test_training_stops_past_the_stated_rate(tmp_path):
    env = fragile(tmp_path, "exit", "step", 500, times=99, max_lost_fraction=0.001)
    status, text = train(tmp_path, env)
    assert status == 1 and "lost 5 of" in text and "env.max_lost_fraction allows 0.1%" in text


@slow
def test_training_stops_at_an_exception(tmp_path):
    status, text = train(tmp_path, fragile(tmp_path, "error", "step", 600))
    assert status == 1 and "ConnectionError: the lamp broke" in text and "fragile.py" in text
    assert "restarted" not in text
