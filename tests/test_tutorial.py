"""docs/tutorial.md, from the first command to the last, at a small size."""

import csv
import shutil

import pytest

from tests.support.command import succeeds
from tests.support.filming import frames
from tests.support.logs import opened
from tests.support.manual import commands, write_files

ALGORITHMS = ("ippo", "mappo", "qmix")
# The last of a repeated option counts. With --debug, fifteen trials need only three processes.
SMALLER = {"train": ["--steps", "4k", "--debug"], "report": ["--episodes", 4]}


@pytest.mark.slow
def test_from_training_to_a_report_a_video_and_a_deployed_policy(tmp_path):
    write_files("tutorial.md", tmp_path)
    said = {
        command: succeeds(command, *arguments, *SMALLER.get(command, []), cwd=tmp_path)
        for command, *arguments in commands("tutorial.md")
    }
    assert said["status"].count("done") == 5

    report = tmp_path / "report"
    scores = list(csv.DictReader((report / "scores.csv").read_text().splitlines()))
    assert sorted(row["method"] for row in scores) == list(ALGORITHMS)
    assert all((report / name).exists() for name in ("index.html", "scores.md", "scores.tex"))
    assert {each.suffix for each in (report / "figures").iterdir()} == {".png", ".pdf"}
    assert len((report / "trials.csv").read_text().splitlines()) == 1 + 3 * 5

    assert len(frames(tmp_path / "team.gif")) == 3 * (1 + 25 + 5)

    shutil.rmtree(tmp_path / "runs")
    assert -200 < float(succeeds(python=["deploy.py"], cwd=tmp_path).split()[-1]) < 0


@pytest.mark.slow
def test_from_a_rule_and_its_log_to_a_policy_that_beats_it(tmp_path):
    """docs/traffic.md as it stands, on the real SUMO."""
    write_files("traffic.md", tmp_path)
    lines = commands("traffic.md")
    assert len(lines) <= 10
    for line in lines:
        succeeds(*line, cwd=tmp_path)
    rows = csv.DictReader((tmp_path / "report/scores.csv").read_text().splitlines())
    scores = {row["method"]: float(row["mean"]) for row in rows}
    assert scores["iql"] > scores["traffic.py:LongestQueue"] > scores["random"]
    assert (tmp_path / "bundle/bundle.json").exists()
    assert len(set(opened(tmp_path / "logs").returns.sum(1))) > 25  # each has new traffic
