"""No two live copies have the same worker_index and vector_index."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from marl_rllib import IQLConfig
from marl_rllib.envs.loading.lookup import Seat
from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.loading.reservations import reserved
from tests.support.quirks import Dice, planned, settings


class Exclusive(Dice):
    """Each copy holds a file that is named by its indices, and fails if another has it."""

    def __init__(self, config):
        self.file = Path(config["folder"], f"{config.worker_index}-{config.vector_index}")
        self.file.touch(exist_ok=False)

    def close(self):
        self.file.unlink()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Locks are kept apart from those of whatever else runs on this machine."""
    monkeypatch.setattr("marl_rllib.envs.loading.reservations.gettempdir", lambda: str(tmp_path))
    (tmp_path / "held").mkdir()
    return tmp_path / "held"


def held(folder):
    return sorted(file.name for file in folder.iterdir())


@pytest.mark.parametrize("processes", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_second_instance_takes_the_next_free_index_until_the_first_is_closed(folder, processes):
    section = settings(
        "tests.envs.test_copy_indices:Exclusive", kwargs={"folder": folder}, processes=processes
    )
    with closing(make_env(section, 2)), closing(make_env(section, 1)):
        assert held(folder) == ["0-0", "0-1", "2-0"]
    with closing(make_env(section, 1)):
        assert held(folder) == ["0-0"]


def test_a_probe_beside_live_copies_meets_none_of_them(folder):
    with closing(make_env(settings(Exclusive, kwargs={"folder": folder}), 2)):
        assert not planned(Exclusive, kwargs={"folder": folder}).env.processes


def test_a_failed_start_frees_its_index(folder):
    with pytest.raises(FileNotFoundError):
        make_env(settings(Exclusive, kwargs={"folder": folder / "missing"}), 1)
    with closing(make_env(settings(Exclusive, kwargs={"folder": folder}), 1)):
        assert held(folder) == ["0-0"]


@pytest.mark.slow
def test_another_process_holds_an_index_for_as_long_as_it_lives(tmp_path):
    script = (
        "from marl_rllib.envs.loading.reservations import Seat, reserved\n"
        f"with reserved(Seat(1, 2), {str(tmp_path)!r}): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as other:
        other.stdout.readline()
        with reserved(Seat(1, 2), str(tmp_path)) as seat, reserved(seat, "another") as unrelated:
            assert seat == unrelated == Seat(4, 2)
        other.kill()
    with reserved(Seat(1, 2), str(tmp_path)) as seat:
        assert seat == Seat(1, 2)


@pytest.mark.parametrize("runners", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_training_and_evaluation_copies_live_side_by_side(build, folder, runners):
    config = IQLConfig().environment(
        "tests.envs.test_copy_indices:Exclusive", env_config={"folder": folder}
    )
    config.training(hidden=[4]).env_runners(envs=2, num_env_runners=runners)
    build(config.evaluation(episodes=2)).evaluate()
    assert len(held(folder)) == 4
