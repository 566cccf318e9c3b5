"""Which errors have Tune start a trial again, and which end it."""

import os
from types import SimpleNamespace

import pytest
import ray
from ray.rllib.env.env_runner_group import EnvRunnerGroup

from marl_rllib import InputError
from marl_rllib.data.replicas import LostPeer
from marl_rllib.launch.tuner import Trainable
from marl_rllib.storage import StorageError, locate, remove_tree
from tests.support.cluster import s3_server


@pytest.fixture
def is_retried(tmp_path, monkeypatch):
    """Tune restarts a trial whose step raises."""
    monkeypatch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", str(tmp_path))

    def is_retried(step):
        monkeypatch.setattr(Trainable, "_started", lambda self: SimpleNamespace(step=step))
        trainable = Trainable({})
        try:
            result = trainable.step()
        except Exception:
            return True
        assert result["ending"] == "failed"
        return False

    return is_retried


@pytest.mark.parametrize(
    ("error", "retried"),
    [
        (LostPeer("gone"), True),
        (StorageError("away"), True),
        (RuntimeError("my gloomy simulator: Connection reset by peer"), False),
        (IndexError("my own list"), False),
        (OSError("AWS Error in my own code"), False),
    ],
)
def test_the_type_decides_here_and_in_a_worker(shared_ray, is_retried, error, retried):
    def fail():
        raise error

    assert is_retried(fail) == retried
    assert is_retried(lambda: ray.get(ray.remote(fail).remote())) == retried


@pytest.mark.parametrize("starts", [True, False])
def test_a_dead_worker_is_retried_unless_it_could_not_start(shared_ray, is_retried, starts):
    @ray.remote
    class Worker:
        def __init__(self):
            if not starts:
                raise ValueError("a typo")

        def die(self):
            os._exit(1)

    worker = Worker.remote()
    assert is_retried(lambda: ray.get(worker.die.remote())) == starts


def test_an_error_in_handling_a_workers_death_is_retried(is_retried):
    def fail():
        try:
            raise ray.exceptions.RayActorError
        except ray.exceptions.RayActorError:
            raise TypeError from None

    assert is_retried(fail)


@pytest.mark.slow
def test_an_outage_of_the_store_is_no_missing_or_damaged_file():
    with s3_server() as uri:
        file = locate(uri("run/file"))
        with pytest.raises(FileNotFoundError):
            file.read_bytes()
    uses = [file.read_bytes, file.unlink, file.iterdir, lambda: file.write_bytes(b"")]
    for use in (*uses, lambda: remove_tree(file)):
        with pytest.raises(StorageError, match="cannot be reached") as caught:
            use()
        assert not isinstance(caught.value, ValueError)  # which readers take for damage
    with pytest.raises(InputError) as caught:
        file.exists()
    assert isinstance(caught.value, StorageError)


def test_a_runner_that_dies_while_rllib_asks_for_its_spaces_is_retried(is_retried):
    """RLlib leaves a dead runner's answer out of the list."""
    group = SimpleNamespace(
        _worker_manager=SimpleNamespace(actor_ids=lambda: [1]),
        foreach_env_runner=lambda *_, **__: [],
    )
    assert is_retried(lambda: EnvRunnerGroup.get_spaces(group))
