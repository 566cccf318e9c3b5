"""`marl render`"""

import json
import os
import signal

import numpy as np
import psutil
import pytest
import yaml
from PIL import Image, ImageSequence

from marl_rllib.storage import locate
from tests.support.cluster import s3_server
from tests.support.command import running, succeeds
from tests.support.filming import frames, untrained_run
from tests.support.manual import write_files
from tests.support.paths import EXPERIMENTS, SAMPLES

HERE = "tests.support.filming"
TWO_STEP = SAMPLES / "run-format-1"


@pytest.fixture(autouse=True)
def no_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
        monkeypatch.setenv(name, "")  # so that the test's end undoes what the command sets
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def lamp(tmp_path_factory):
    return untrained_run(tmp_path_factory.mktemp("lamp") / "run", f"{HERE}:Lamp")


def steps_shown(video):
    return (frames(video)[:, 50, 50, 0] / 40).round().tolist()


@pytest.mark.parametrize("name", ["a.gif", "-new folder/a: 100%d.MP4"])
def test_each_episode_is_shown_from_start_to_end_and_then_held(marl, lamp, tmp_path, name):
    status, output, _ = marl("render", lamp, "--out", tmp_path / name, "--episodes", 2)
    assert status == 0 and "264 by 168, 5.0 s" in output
    assert steps_shown(tmp_path / name) == [0, 1, 2, 3, 3] * 2
    assert len(list((tmp_path / name).parent.iterdir())) == 1


def test_fps_and_the_limit_on_steps(marl, lamp, tmp_path):
    limit = "evaluation.max_episode_steps=2"
    marl("render", lamp, "--out", tmp_path / "a.gif", "--fps", 4, "--set", limit)
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.info["loop"] == 0
        assert [each.info["duration"] for each in ImageSequence.Iterator(gif)] == [250] * 5


@pytest.mark.parametrize(
    "change",
    [
        f"env.id={HERE}:passes_arguments_on",
        f"env.id={HERE}:takes_a_mode",
        f"env.id={HERE}:OldLamp",
        "env.processes=true",
        "env.kwargs.fault=floats",
        "env.kwargs.fault=alpha",
        "env.kwargs.fault=larger",
    ],
)
def test_each_way_to_draw(marl, lamp, tmp_path, change):
    assert marl("render", lamp, "--out", tmp_path / "a.mp4", "--set", change)[0] == 0
    assert steps_shown(tmp_path / "a.mp4") == [0, 1, 2, 3, 3]


def test_a_batched_environment_draws_itself_at_an_odd_size(marl, tmp_path):
    for page in ("extending.md", "videos.md"):
        write_files(page, tmp_path)
    run = untrained_run(tmp_path / "run", f"{tmp_path}/guess.py:Guess")
    status, _, errors = marl("render", run, "--out", tmp_path / "a.mp4")
    assert status == 2 and "needs a render()" in errors
    drawn = f"{tmp_path}/drawn.py:Drawn"
    assert "301 by 101" in marl("render", run, "--out", tmp_path / "a.mp4", "--env", drawn)[1]
    video = frames(tmp_path / "a.mp4")
    assert video.shape[1:3] == (102, 302) and np.ptp(video[0, :100, :300]) > 200


def test_it_films_the_episode_that_evaluate_scores(marl, tmp_path):
    env = {"id": "batched/simple_adversary", "kwargs": {"max_cycles": 6}}
    run = untrained_run(tmp_path / "run", env)
    options = ("--episodes", 1, "--seed", 3, "--team", "agent", "--against", "random", "--sample")
    teams = json.loads(marl("evaluate", run, *options, "--json")[1])["teams"]
    returns = [f"{each['return']['mean']:.2f}" for each in teams.values()]
    output = marl("render", run, *options, "--out", tmp_path / "a.mp4")[1]
    assert ["1", "6", *returns] in [line.split() for line in output.splitlines()]
    assert any(map(float, returns))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "a.avi"], "ends in .gif or .mp4"),
        (["--out", "s3://bucket/a.gif"], "a local file"),
        (["--out", "old.gif/a.gif"], "cannot be written"),
        (["--out", f"{'a' * 300}.gif"], "cannot be written"),
        (["--out", "folder.gif"], "is a folder"),
        (["--checkpoint", "bets"], "Did you mean 'best'?"),
        (["--against", "random"], "there is one team"),
        (["--set", "steps=5"], "only env keys"),
        (["--env", "batched/matrix"], "agent"),
        (["--set", "env.kwargs.fault=raise"], "raised KeyError: 'the lamp broke'"),
        (["--set", "env.kwargs.fault=text"], "(got 'a lamp')"),
        (["--set", "env.kwargs.fault=channels first"], "(got shape [3, 21, 33])"),
    ],
)
def test_a_failure_leaves_nothing_behind(marl, lamp, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.gif").write_text("old")
    (tmp_path / "folder.gif").mkdir()
    before = psutil.Process().children()
    status, _, errors = marl("render", lamp, "--out", "old.gif", *arguments)
    assert status == 2 and message in errors, errors
    assert sorted(each.name for each in tmp_path.iterdir()) == ["folder.gif", "old.gif"]
    assert (tmp_path / "old.gif").read_text() == "old"
    assert set(psutil.Process().children()) <= set(before)


def test_a_failure_of_ffmpeg_is_reported(marl, lamp, tmp_path, monkeypatch):
    ffmpeg = tmp_path / "ffmpeg"
    ffmpeg.write_text("#!/bin/sh\necho Unknown encoder; exit 1")
    ffmpeg.chmod(0o755)
    monkeypatch.setenv("IMAGEIO_FFMPEG_EXE", str(ffmpeg))
    status, _, errors = marl("render", lamp, "--out", tmp_path / "a.mp4")
    assert status == 2 and "Unknown encoder" in errors
    assert list(tmp_path.iterdir()) == [ffmpeg]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_long_film_keeps_no_frames_and_can_be_interrupted(tmp_path, number):
    run = untrained_run(tmp_path / "run", "mpe2.simple_spread_v4")
    arguments = ("render", run, "--out", "a.gif", "--episodes", 10_000)
    with running(*arguments, cwd=tmp_path) as command:

        def memory_once_written(gigabytes):
            process = psutil.Process(command.process.pid)
            command.wait_for(lambda: process.io_counters().write_chars > gigabytes * 1e9)
            return sum(each.memory_info().rss for each in command.processes())

        early = memory_once_written(0.1)
        assert memory_once_written(0.4) - early < 0.1e9
        os.kill(command.process.pid, number)
        assert command.finish()[0] == 130 and not command.processes()
    assert list(tmp_path.iterdir()) == [run]


@pytest.mark.slow
def test_filming_imports_no_ray_and_training_no_drawing(tmp_path):
    film = (
        "import sys; from marl_rllib.cli.main import app;"
        "import marl_rllib.play.scores, marl_rllib.training.collector;"
        "assert not {'PIL', 'imageio_ffmpeg'} & set(sys.modules);"
        "app(sys.argv[1:], standalone_mode=False); assert 'ray' not in sys.modules"
    )
    output = succeeds("render", TWO_STEP, "--out", "a.gif", python=["-c", film], cwd=tmp_path)
    assert "8.00" in output


@pytest.mark.slow
def test_a_run_in_an_object_store(marl, tmp_path):
    with s3_server() as s3:
        for file in filter(lambda each: each.is_file(), TWO_STEP.rglob("*")):
            (locate(s3("run")) / str(file.relative_to(TWO_STEP))).write_bytes(file.read_bytes())
        assert "8.00" in marl("render", s3("run"), "--out", tmp_path / "a.gif")[1]


def suite(name):
    return yaml.safe_load(next(EXPERIMENTS.glob(f"*/{name}.yaml")).read_text())["env"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["spread_qmix_real", "tictactoe", "pistonball", "pursuit", "battle", "highway"]
)
def test_public_suites_draw_without_a_display(marl, tmp_path, name):
    run = untrained_run(tmp_path / "run", suite(name))
    short = ("--sample", "--set", "evaluation.max_episode_steps=4")
    assert marl("render", run, "--out", tmp_path / "a.mp4", *short)[0] == 0
    video = frames(tmp_path / "a.mp4")
    assert np.abs(video[-1] - video[0]).max() > 80


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lbf", "rware"])
def test_suites_that_need_a_window_say_so(marl, tmp_path, name):
    run = untrained_run(tmp_path / "run", suite(name))
    status, _, errors = marl("render", run, "--out", tmp_path / "a.mp4")
    assert status == 2 and "needs a display" in errors
