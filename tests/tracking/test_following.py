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


def reach(run, step, stride=1):
    rows = [
        {"env_steps": each, "return/mean": each / 2} for each in range(stride, step + 1, stride)
    ]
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
        server.lines, server.summaries = before.lines, before.summaries
        with followed(run, "online"):
            pass
    assert [row["env_steps"] for row in server.history(f"{run.id}-seed-0")] == list(range(1, 10))


def sent(run, mode, server):
    """Each row's `_step` and `env_steps`."""
    if mode == "online":
        rows = server.history(f"{run.id}-seed-0")
    else:
        rows = [row for log in offline_logs(run.path / "wandb") for row in log.history.values()]
    return sorted((row["_step"], row["env_steps"]) for row in rows)


@pytest.mark.parametrize("mode", ["online", "offline"])
def test_wandbs_step_counts_rows_also_after_a_resume_with_other_collections(run, mode):
    with wandb_server(port()) as server:
        for stride, last in ((1_000, 3_000), (400, 4_000), (400, 4_000), (200, 4_400)):
            reach(run, last, stride)
            with followed(run, mode):
                time.sleep(1)  # an offline log's folder is named by the second
    steps = [1_000, 2_000, 3_000, 3_200, 3_600, 4_000, 4_200, 4_400]
    assert sent(run, mode, server) == list(enumerate(steps))


def test_rows_that_the_servers_summary_lacks_are_not_sent_twice(run):
    with wandb_server(port()) as server:
        for last in (200, 400, 500):
            reach(run, last, 100)
            with followed(run, "online"):
                pass
            server.summaries[f"{run.id}-seed-0"] = '{"_step": 0, "env_steps": 100}'
    assert sent(run, "online", server) == list(enumerate(range(100, 501, 100)))


@pytest.mark.parametrize("mode", ["online", "offline"])
def test_a_run_that_version_0_2_numbered_by_environment_steps_goes_on(run, mode):
    with wandb_server(port()) as server:
        with wandb.init(id=f"{run.id}-seed-0", mode=mode, dir=run.path) as old:
            for step in (1_000, 2_000):
                old.log({"env_steps": step}, step=step)
        for last in (2_000, 4_000, 4_000, 5_000):
            reach(run, last, 1_000)
            time.sleep(1)
            with followed(run, mode):
                pass
    numbers = [1_000, 2_000, 2_001, 2_002, 2_003]
    assert sent(run, mode, server) == list(zip(numbers, range(1_000, 5_001, 1_000), strict=True))


def test_rows_that_a_kill_cut_from_an_offline_log_are_sent_again(run):
    reach(run, 2_000)  # several blocks of the log
    with followed(run, "offline"):
        pass
    (log,) = offline_logs(run.path / "wandb")
    os.truncate(log.file, 70_000)
    assert 0 < wandb_internals.last_row(run.path / "wandb", log.run.run_id).env_steps < 2_000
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
