"""One suite for every place that a run can be: a disk, S3 and GCS."""

import json
import shutil
from contextlib import nullcontext

import pytest

from marl_rllib import load_policy
from marl_rllib.files import write_atomically
from marl_rllib.runs.checkpoints import Checkpoint, Checkpoints
from marl_rllib.storage import locate, remove_tree
from tests.support.cluster import gcs_server, minio_server, s3_server
from tests.support.paths import ENVS
from tests.support.tuning import experiment_of

slow = pytest.mark.slow
with_minio = pytest.mark.skipif(not shutil.which("minio"), reason="needs minio")
SERVERS = {"gcs": gcs_server, "moto": s3_server, "minio": minio_server}


@pytest.fixture(
    scope="module",
    params=[
        "disk",
        "gcs",
        pytest.param("moto", marks=slow),
        pytest.param("minio", marks=[slow, with_minio]),
    ],
)
def uri(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("disk")
    on_disk = nullcontext(lambda key: str(folder / key))
    with SERVERS[request.param]() if request.param in SERVERS else on_disk as uri:
        yield uri


def written(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, "é")
    return file


def test_a_listing_has_each_file_and_folder_once(uri):
    top = locate(uri("listed"))
    for file in (top / "a" / "x", top / "a" / "y" / "z", top / "b é.txt", top.parent / "listed2"):
        written(file)
    assert sorted(each.name for each in top.iterdir()) == ["a", "b é.txt"]
    assert [each.read_text() for each in top.glob("*.txt")] == ["é"]
    assert (top / "a").is_dir() and not (top / "b é.txt").is_dir() and not (top / "c").exists()
    assert not list((top / "c").glob("*"))
    with pytest.raises(FileNotFoundError):
        (top / "c").read_bytes()


def test_removing_takes_only_what_is_named_and_may_find_nothing(uri):
    top = locate(uri("removed"))
    gone, kept = written(top / "step-1" / "deep" / "x"), written(top / "step-10" / "x")
    for _ in range(2):
        remove_tree(top / "step-1")
        (top / "nothing").unlink(missing_ok=True)
    assert kept.exists() and not gone.exists()


def test_checkpoints_are_found_and_only_the_latest_are_kept(uri):
    trial = locate(uri("trial"))
    for step in (9, 10, 200):
        Checkpoints(trial).add(Checkpoint({"env_steps": step}, {"learner-0": b"x" * step}), 2)
    newest, faults = Checkpoints(trial).newest()
    assert (newest.files, faults) == ({"learner-0": b"x" * 200}, [])
    assert {each.name for each in (trial / "checkpoints").iterdir()} == {"step-10", "step-200"}


@slow
def test_a_run_goes_on_from_its_checkpoint_and_every_command_reads_it(
    uri, marl_on_shared_ray, tmp_path
):
    marl, run = marl_on_shared_ray, uri("my runs/é")
    algorithm, tune = {"name": "vdn", "batch_steps": 40}, {"space": {"algorithm.lr": [0.02]}}
    keys = {"steps": "2k", "resources": {"envs": 8}, "evaluation": {"every": "1k"}, "tune": tune}
    experiment_of(tmp_path, env=f"{ENVS}:Cue", algorithm=algorithm, **keys)
    assert marl("train", tmp_path / "it.yaml", "--debug", "--out", run)[0] == 0
    assert "goes on from step 2,000" in marl("resume", run, "--steps", "3k", "--debug")[1]
    (row,) = json.loads(marl("status", run, "--json")[1])
    assert (row["state"], row["env_steps"], row["resume_step"]) == ("done", 3_000, 3_000)
    scores = json.loads(marl("evaluate", run, "--against", run, "--json")[1])
    assert scores["return"]["mean"] == scores["against"]["return"]["mean"] == 5
    assert load_policy(run).act({"a_0": [0, 1, 0]}) == {"a_0": 1}
    again = ["train", locate(run) / "best.yaml", "--set", f"init_from={run}", "--dry-run"]
    assert marl(*again)[0] == 0
    assert "never overwritten" in marl("train", tmp_path / "it.yaml", "--out", run)[2]
    assert "Did you mean" in marl("status", uri("my runs/e"))[2]
