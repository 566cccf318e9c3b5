import pytest

from marl_rllib.launch.tuner import _local_cpus
from marl_rllib.planning import footprint
from tests.support.paths import ENVS
from tests.support.tuning import experiment_of


@pytest.fixture
def dry_run(marl, monkeypatch):
    monkeypatch.setattr("marl_rllib.planning.limits.machine_bytes", lambda: 16 * 2**30)

    def dry_run(algorithm, *changes, more=()):
        sets = (part for change in changes for part in ("--set", change))
        return marl("train", "--algo", algorithm, "--env", f"{ENVS}:Cue", *sets, *more, "--dry-run")

    return dry_run


@pytest.mark.parametrize(
    ("arguments", "limit"),
    [
        (["mappo", "algorithm.epochs=1e12"], "10000000"),
        (["ia2c", "algorithm.epochs=1e12"], "10000000"),
        (["mappo", "algorithm.epochs=5e6"], "10,000,000"),
        (["mappo", "tune.space={algorithm.epochs: [1, 1e12]}"], "10000000"),
        (["qmix", "algorithm.steps_per_update=1e-12"], "0.0000001"),
        (["maddpg", "algorithm.steps_per_update=1e-12"], "0.0000001"),
        (["qmix", "algorithm.steps_per_update=1e-6"], "10,000,000"),
        (
            ["iql", f"env={ENVS}:Skirmish", "env.processes=true", "resources.envs=5000"],
            "the most here is 819",
        ),
        (["iql", "resources.env_runners=5000"], "5,001 processes"),
        (["iql", "tune={space: {steps: [1k]}, samples: 900, concurrency: 900}"], "900 processes"),
        (["iql", "tune.reduction=1.000000001"], "1.0001"),
    ],
)
def test_what_could_never_run_is_refused_with_the_limit(dry_run, arguments, limit):
    status, _, errors = dry_run(*arguments)
    assert status == 2 and limit in errors, errors


def test_what_is_only_large_is_allowed(dry_run):
    status, _, errors = dry_run("mappo", "algorithm={epochs: 2k, minibatches: 1e12}")
    assert status == 0 and "2,000 times" in errors, errors
    assert dry_run("iql", "resources.env_runners=500", more=["--address", "auto"])[0] == 0


def test_a_local_ray_is_sized_for_the_trials_that_there_are(tmp_path):
    keys = {"env": "batched/two_step", "algorithm": "iql", "tune": {"concurrency": 10**12}}
    assert _local_cpus(experiment_of(tmp_path, **keys)) is None


@pytest.mark.parametrize(
    ("own", "limited"),
    [
        ("0::/slurm/job_7/step_0\n", "slurm/job_7/memory.max"),
        ("3:cpu:/other\n2:memory:/slurm/job_7\n", "memory/slurm/job_7/memory.limit_in_bytes"),
        ("0::/as/the/host/names/it\n", "memory.max"),  # a container sees its own as the root
    ],
)
def test_the_memory_limit_is_that_of_the_job_or_the_container(tmp_path, monkeypatch, own, limited):
    files = {"own": own, "slurm/job_7/step_0/memory.max": "max\n", limited: "12345\n"}
    for name, text in (files | {"slurm/job_8/memory.max": "1\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(footprint, "GROUPS", tmp_path)
    monkeypatch.setattr(footprint, "OWN_GROUPS", tmp_path / "own")
    assert footprint.machine_bytes() == 12_345
