"""Following a run whose rows the test writes, through outages, kills and bad videos."""

import os
import time
from contextlib import ExitStack, contextmanager

import psutil
import pytest
import wandb

from marl_rllib.runs.folder import Run
from marl_rllib.tracking import videos, wandb_internals
from marl_rllib.tracking.follower import RunFollower
from marl_rllib.tracking.settings import WandbSettings
from marl_rllib.tracking.tracker import Assignment
from tests.support.wandb import KEY, offline_logs, wandb_server

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    monkeypatch.setattr("marl_rllib.tracking.follower.SECONDS_BETWEEN_READS", 0.05)
    monkeypatch.setattr("marl_rllib.tracking.follower.SECONDS_BETWEEN_VIDEOS", 0)
    wandb.teardown()  # so that it reads this test's environment
    with Run.create(tmp_path / "run", "{name: made, steps: 100}", ["seed-0"], "test") as run:
        run.trial().set_state("running")
        yield run
    wandb.teardown()


def reach(run, step):
    rows = [{"env_steps": each, "return/mean": each / 2} for each in range(1, step + 1)]
    run.trial().write_metrics(rows)


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def followed(run, mode, camera=None):
    """Gives what it says. The trial is done when the block is."""
    said, settings = [], WandbSettings(videos=4 if camera else 0)
    assignment = Assignment(run, settings, mode, export=None)
    follower = RunFollower(assignment, run.trial(), camera, said.append)
    follower.start()
    try:
        yield said
    finally:
        follower.end("done")
        follower.join()


def port():
    return int(os.environ["WANDB_BASE_URL"].rpartition(":")[2])


def test_a_server_that_comes_late_gets_every_row(run, monkeypatch):
    monkeypatch.setattr("marl_rllib.tracking.follower.SECONDS_TO_CONNECT", 3)
    monkeypatch.setattr("marl_rllib.tracking.follower.SECONDS_BETWEEN_TRIES", 0.1)
    reach(run, 5)
    with ExitStack() as later, followed(run, "online") as said:
        wait_for(lambda: said)
        server = later.enter_context(wandb_server(port()))
        wait_for(lambda: any(line.startswith("http") for line in said))
        reach(run, 9)
    assert said[0].startswith("no connection")
    assert [row["env_steps"] for row in server.history(f"{run.id}-seed-0")] == list(range(1, 10))


def test_a_server_that_was_lost_is_caught_up_with_no_row_twice(run, monkeypatch):
    monkeypatch.setattr("marl_rllib.tracking.follower.SECONDS_TO_UPLOAD", 2)
    reach(run, 5)
    with followed(run, "online") as said:
        with wandb_server(port()) as before:
            wait_for(lambda: before.lines.get(f"{run.id}-seed-0"))
        reach(run, 9)
    assert "marl resume" in said[-1]
    with wandb_server(port()) as server:
        server.lines = before.lines
        with followed(run, "online"):
            pass
    assert [row["env_steps"] for row in server.history(f"{run.id}-seed-0")] == list(range(1, 10))


def test_rows_that_a_kill_cut_from_an_offline_log_are_sent_again(run):
    reach(run, 2_000)  # several blocks of the log
    with followed(run, "offline"):
        pass
    (log,) = offline_logs(run.path / "wandb")
    os.truncate(log.file, 70_000)
    assert 0 < wandb_internals.last_step(run.path / "wandb", log.run.run_id) < 2_000
    with followed(run, "offline"):
        pass
    steps = [step for log in offline_logs(run.path / "wandb") for step in log.history]
    assert sorted(steps) == list(range(1, 2_001))


def test_videos_are_spread_out_until_one_fails(run):
    class VideoMaker:
        asked = []

        def film(self, trial, file):
            self.asked.append(int(file.stem))
            if len(self.asked) == 2:
                raise videos.NoVideo("the lens cracked")
            file.write_bytes(b"frames")
            return file

    reach(run, 30)
    with followed(run, "offline", VideoMaker()) as said:
        wait_for(lambda: VideoMaker.asked)
        reach(run, 60)
        wait_for(lambda: "no video: the lens cracked" in said)
        reach(run, 100)
    (log,) = offline_logs(run.path / "wandb")
    assert VideoMaker.asked == [30, 60] and list(log.history) == list(range(1, 101))
    assert sum("evaluation/video/path" in row for row in log.history.values()) == 1


def test_filming_is_ended_at_its_time_limit(run, monkeypatch, tmp_path):
    monkeypatch.setattr(videos, "SECONDS_PER_VIDEO", 0)
    before = psutil.Process().children()
    with pytest.raises(videos.NoVideo, match="too long"):
        videos.VideoMaker(run).film(run.trial(), tmp_path / "it.mp4")
    assert psutil.Process().children() == before
