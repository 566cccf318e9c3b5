"""The metrics' names: in TensorBoard as in the file, and each defined in the manual."""

import re

import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from marl_rllib.launch.job import Job
from marl_rllib.launch.trial import Training
from marl_rllib.runs.trial import Trial
from marl_rllib.storage import locate
from marl_rllib.tracking.events import EventFile
from tests.support.cluster import s3_server
from tests.support.envs import Cue
from tests.support.making import VARIANTS, losses, rig
from tests.support.paths import ENVS, ROOT
from tests.support.tuning import created, experiment_of

STATISTICS = ("mean", "std", "min", "max")


def undefined(names):
    """Those that are in the first column of none of the manual's tables."""
    cells = re.findall(r"^\| (`.*?) \|", (ROOT / "docs" / "metrics.md").read_text(), re.M)
    listed = "|".join(name for cell in cells for name in re.findall(r"`(.*?)`", cell))
    pattern = listed.replace("STAT", f"({'|'.join(STATISTICS)}|per_step)")
    pattern = re.sub(r"[A-Z]{4,}", "[^/]+", pattern)
    return {name for name in names if not re.fullmatch(f"(evaluation/)?({pattern})", name)}


def curves(folder):
    read = EventAccumulator(str(folder), size_guidance={"tensors": 0}).Reload()
    return {
        name: [(each.step, each.tensor_proto.float_val[0]) for each in read.Tensors(name)]
        for name in read.Tags()["tensors"]
    }


@pytest.fixture(scope="module")
def trial(tmp_path_factory, shared_ray):
    """Two teams whose agents die. It loses three iterations after a checkpoint, and is restored."""
    folder = tmp_path_factory.mktemp("metrics")
    experiment = experiment_of(
        folder,
        env={"id": f"{ENVS}:Skirmish", "kwargs": {"teams": ["red", "blue"]}},
        teams={"the reds": {"agents": ["red_*"]}},
        algorithm={"name": "ippo", "hidden": [8], "batch_steps": 20, "epochs": 1},
        resources={"envs": 2},
        evaluation={"every": 100, "episodes": 2},
        steps=200,
    )
    with created(experiment, folder / "run") as run, pytest.MonkeyPatch.context() as patch:
        patch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", str(folder / "logs"))
        lost = Training(Job(experiment, run.path, None), "seed-0", {})
        for iteration in range(5):
            lost.step()
            if iteration == 1:
                lost.save()
        lost.algorithm.stop()
        restored = Training(Job(experiment, run.path, None), "seed-0", {})
        while not restored.step()["done"]:
            pass
        restored.algorithm.stop()
    return run.trial()


def test_tensorboard_shows_the_metrics_file_also_after_a_restore(trial):
    rows = list(trial.metrics())
    assert curves(trial.path) == {
        name: [(row["env_steps"], pytest.approx(row[name])) for row in rows if name in row]
        for name in trial.latest()
    }


def test_returns_come_per_team_and_agent_and_timings_add_up(trial):
    last = list(trial.metrics())[-1]
    for whose in ("teams/the reds", "agents/blue_1"):
        assert {f"evaluation/return/{whose}/{each}" for each in STATISTICS} <= set(last)
    sampling, learning = last["system/sample_seconds"], last["system/learn_seconds"]
    assert last["system/sample_fraction"] == pytest.approx(sampling / (sampling + learning))
    assert last["system/evaluate_seconds"] > 0


def test_the_manual_defines_all_that_a_trial_writes(trial):
    assert undefined([*trial.latest(), "system/new"]) == {"system/new"}


def test_the_manual_defines_every_algorithms_losses():
    names = set()
    for algorithm, continuous in dict(reversed(VARIANTS)).items():
        made = rig(algorithm, Cue, {"continuous": continuous})
        for phase, loss in losses(made.method, made.batch()).items():
            names |= {f"loss/team/{phase}/{name}" for name in loss.metrics}
    assert "loss/team/q/td_error" in names and undefined(names) == set()


@pytest.mark.slow
def test_an_event_file_in_an_object_store_is_whole(tmp_path):
    with s3_server() as uri:
        trial = Trial.of(locate(uri("run")), "seed-0")
        events = EventFile(trial.path, 0)
        for step in (10, 20):
            events.add({"env_steps": step, "return/mean": step / 2})
            events.flush()
        for file in trial.path.iterdir():
            (tmp_path / file.name).write_bytes(file.read_bytes())
    assert curves(tmp_path)["return/mean"] == [(10, 5), (20, 10)]
