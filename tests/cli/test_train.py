"""`marl train` as users run it, with a Ray of its own."""

import ipaddress
import json
import os
import re
import shutil
import signal
import subprocess

import psutil
import pytest
import ray
import yaml
from mpe2 import simple_spread_v4

from marl_rllib import load_policy
from marl_rllib.policy.store import SavedPolicy
from marl_rllib.runs.folder import Run
from tests.support.command import running
from tests.support.paths import ENVS

EXPERIMENT = """
env: {id: batched/simple_spread, kwargs: {N: 2, max_cycles: 10}}
algorithm: {name: qmix, hidden: [16], memory: gru, batch_steps: 50}
steps: 3k
resources: {envs: 10}
evaluation: {every: 500}
checkpoint: {keep: 2}
callbacks: watch.py:Watch
"""
WATCH = """
from marl_rllib import MARLCallback

class Watch(MARLCallback):
    def on_after_update(self, *, update, metrics_logger, **kwargs):
        metrics_logger.log_value("agents", update.agent_values.shape[-1], reduce="max")

    def on_algorithm_init(self, **kwargs):
        print("hello from", open("watch.py").name)
"""
ENDLESS = ["train", "--algo", "vdn", "--env", "batched/two_step", "--steps", "1B", "--out", "run"]


def listening(processes):
    return {
        connection.laddr.ip.removeprefix("::ffff:")
        for process in processes
        if process.is_running()
        for connection in process.net_connections("inet")
        if connection.status == psutil.CONN_LISTEN
    }


def is_loopback(address):
    return ipaddress.ip_address(address).is_loopback


@pytest.fixture(scope="module")
def trained(tmp_path_factory, shared_ray):
    """One run, beside another Ray, from a git repository with a space in its path."""
    folder = tmp_path_factory.mktemp("my project")
    (folder / "spread.yaml").write_text(EXPERIMENT)
    (folder / "watch.py").write_text(WATCH)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
        subprocess.run([*git, *arguments], cwd=folder, check=True)
    run, home = folder / "the [run]", tmp_path_factory.mktemp("home")
    with running(
        "train", "spread.yaml", "--out", run.name, cwd=folder, env={"HOME": str(home)}
    ) as marl:
        marl.wait_for(lambda: (run / "run.json").exists() and Run(run).trial().state == "running")
        during = {"status": Run(run).status(), "listening": listening(marl.processes())}
        status, output, errors = marl.finish()
        after = {"left": marl.processes(), "home": list(home.iterdir())}
    assert status == 0, errors
    return {"run": run, "output": output, "errors": errors, **during, **after}


def test_it_shows_plain_progress_and_says_what_to_type_next(trained):
    assert "3k/3k steps" in trained["output"] and "\x1b" not in trained["output"]
    assert "marl evaluate 'the [run]'" in trained["output"]
    assert trained["errors"] == ""


def test_it_stays_local_and_leaves_nothing_behind(trained):
    assert trained["listening"] and all(map(is_loopback, trained["listening"]))
    assert trained["left"] == trained["home"] == []
    assert ray.get(ray.remote(lambda: 7).remote()) == 7  # the other Ray still works


def test_status_during_and_after(trained, marl):
    assert trained["status"][0]["state"] == "running"
    (row,) = json.loads(marl("status", trained["run"], "--json")[1])
    assert (row["state"], row["env_steps"]) == ("done", 3000)


def test_the_run_folder(trained):
    run = Run(trained["run"])
    config = yaml.safe_load((run.path / "config.yaml").read_text())
    assert (config["algorithm"]["warmup_steps"], config["rollout"]["steps"]) == (60, 10)
    assert run.manifest["versions"]["ray"] == ray.__version__
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=run.path, text=True)
    assert run.manifest["git"] == {"commit": head.strip(), "modified": False}
    assert (run.path / "output.log").read_text() == "hello from watch.py\n"

    rows = list(run.trial().metrics())
    assert rows[-1]["custom/agents"] == 2
    scores = {row["env_steps"]: row.get("evaluation/return/mean") for row in rows}
    scores = {step: score for step, score in scores.items() if score is not None}
    assert list(scores) == [500, 1000, 1500, 2000, 2500, 3000]
    folder = run.trial().policy_folder
    names = {file.stem for file in folder.iterdir()}
    assert names == {"policy", "best", "last", "step-2500", "step-3000"}
    steps = [SavedPolicy.open(folder, which).env_steps for which in ("best", "last", 2500)]
    assert steps == [max(scores, key=scores.get), 3000, 2500]


def test_a_policy_trained_on_the_twin_scores_on_mpe2_as_a_plain_loop_finds(
    trained, marl, monkeypatch
):
    seeds, reset = [], simple_spread_v4.raw_env.reset

    def spy(env, seed=None, options=None):
        seeds.append(seed)
        reset(env, seed, options)

    monkeypatch.setattr(simple_spread_v4.raw_env, "reset", spy)
    arguments = ["--env", "mpe2.simple_spread_v4", "--episodes", 2, "--json"]
    result = json.loads(marl("evaluate", trained["run"], *arguments)[1])
    env, policy = simple_spread_v4.parallel_env(N=2, max_cycles=10), load_policy(trained["run"])
    returns = []
    for seed in list(filter(None, seeds))[-2:]:  # the earlier ones were a probe's
        observations, infos = env.reset(seed=seed)
        policy.reset()
        returns.append(0)
        while env.agents:
            observations, rewards, _, _, infos = env.step(policy.act(observations, infos))
            returns[-1] += sum(rewards.values()) / 2
    low, high = sorted(returns)
    half = 12.7062 * (high - low) / 2  # Student's t with one degree of freedom
    stats = result["return"]
    assert [stats["min"], stats["max"]] == pytest.approx([low, high], rel=1e-5)
    assert stats["interval"] == pytest.approx(
        [stats["mean"] - half, stats["mean"] + half], abs=1e-3
    )


def test_evaluate_beside_random_play(trained, marl):
    status, output, _ = marl("evaluate", trained["run"], "--against", "random")
    assert status == 0 and "agent_1" in output and "\nrandom " in output


@pytest.mark.slow
def test_seeds_with_remote_runners_and_an_environment_file(tmp_path):
    shutil.copy(ENVS, tmp_path / "my env.py")
    arguments = ["--algo", "iql", "--env", "my env.py:Skirmish", "--steps", "1k", "--seed", "0,1"]
    with running("train", *arguments, "--set", "resources.env_runners=2", cwd=tmp_path) as marl:
        assert marl.finish()[0] == 0
        assert marl.processes() == []
    (run,) = (tmp_path / "runs").iterdir()
    first, second = Run(run).status()
    assert (first["state"], second["state"]) == ("done", "done")
    assert first["return"] != second["return"]


@pytest.mark.slow
def test_debug_trains_the_same_policy_in_this_process(trained, tmp_path):
    arguments = ["train", trained["run"] / "config.yaml", "--debug", "--out", tmp_path / "run"]
    with running(*arguments, cwd=trained["run"].parent) as marl:
        status, output, _ = marl.finish()
    assert status == 0 and "hello from watch.py" in output
    assert Run(tmp_path / "run").status()[0]["return"] == Run(trained["run"]).status()[0]["return"]


@pytest.mark.slow
@pytest.mark.parametrize("runners", [0, 1])
def test_an_error_in_the_environment_stops_the_run_with_its_traceback(tmp_path, runners):
    arguments = [
        "--algo",
        "vdn",
        "--env",
        f"{ENVS}:Faulty",
        "--set",
        f"resources.env_runners={runners}",
    ]
    with running("train", *arguments, "--out", "run", cwd=tmp_path) as marl:
        status, _, errors = marl.finish()
        assert marl.processes() == []
    assert status == 1
    assert 'raise KeyError("the simulator broke")' in errors and "site-packages/ray" not in errors
    assert Run(tmp_path / "run").status()[0]["state"] == "failed"


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_exits_130_and_keeps_the_policy(tmp_path, stop):
    with running(*ENDLESS, cwd=tmp_path) as marl:
        marl.wait_for((tmp_path / "run/trials/seed-0/metrics.jsonl").exists)
        (os.killpg if stop == signal.SIGINT else os.kill)(marl.process.pid, stop)
        status, output, errors = marl.finish()
        assert marl.processes() == []
    assert (status, errors) == (130, "") and "Interrupted" in output
    assert Run(tmp_path / "run").status()[0]["state"] == "interrupted"
    assert set(load_policy(tmp_path / "run").act({"agent_0": [1, 0, 0]})) == {"agent_0"}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize(
    ("python", "workers"),
    [
        (("-m", "marl_rllib"), "{}"),
        (("-m", "marl_rllib"), "{env_runners: 1, learners: 2}"),
        (("script.py",), "{}"),
    ],
    ids=["command", "workers", "python"],
)
def test_no_process_binds_or_calls_anything_but_loopback(tmp_path, python, workers):
    (tmp_path / "script.py").write_text(
        "import ray, marl_rllib\n"
        "config = marl_rllib.VDNConfig().environment('batched/two_step')\n"
        "config.learners(num_learners=1).build_algo().train()\n"
    )
    trace = ["strace", "-fqq", "--seccomp-bpf", "-e", "connect,bind,sendto,sendmmsg", "-o", "trace"]
    options = {"python": python, "prefix": trace, "env": {"HOME": str(tmp_path)}}
    changes = ["--steps", "1k", "--set", f"resources={workers}"]
    with running(*ENDLESS, *changes, cwd=tmp_path, **options) as marl:
        status, _, errors = marl.finish()
    # With only loopback, Ray's search for its outside address warns before it opens a socket.
    assert status == 0 and "external connectivity" not in errors
    text = (tmp_path / "trace").read_text()
    calls = re.findall(
        r'(\w+)\(\d+.*?_port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"', text
    )
    outside = {call for call in calls if not is_loopback(call[2].removeprefix("::ffff:"))}
    assert calls and outside == set()


def test_resume_continues_only_the_experiment_that_began_the_run(marl_on_shared_ray, tmp_path):
    (tmp_path / "mine.py").write_text("from tests.support.envs import Cue")
    (tmp_path / "it.yaml").write_text("{env: 'mine.py:Cue', algorithm: vdn, steps: 50}")
    train = ["train", tmp_path / "it.yaml", "--out", tmp_path / "run", "--resume", "--debug"]
    assert "Done" in marl_on_shared_ray(*train)[1]
    assert "has finished" in marl_on_shared_ray(*train)[1]
    assert "Another experiment" in marl_on_shared_ray(*train, "--steps", 60)[2]
    (tmp_path / "helper.py").write_text("SIZE = 2")
    assert marl_on_shared_ray(*train)[0] == 2
