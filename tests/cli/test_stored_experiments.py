"""A run's config.yaml is whole or is refused, and only its own experiment continues the run."""

import json
import shutil

import pytest

from marl_rllib import InputError
from marl_rllib.experiment import resuming
from marl_rllib.experiment.reader import parse_change, read_experiment, read_stored
from marl_rllib.experiment.resolution import resolve
from marl_rllib.launch import sweeps
from marl_rllib.runs.folder import Run
from tests.report.making import env, made_run
from tests.support.paths import SAMPLES

ENV = """\
from tests.report.making import Dial

def make(*, copies, device, **kwargs):
    return Dial(copies=copies, device=device, tag="table.txt")
"""


def assert_every_cut_is_refused(file, read):
    lines = file.read_text().splitlines(keepends=True)
    read(file)
    for count in range(len(lines)):
        for rest in ("", lines[count][: len(lines[count]) // 2]):
            file.write_text("".join(lines[:count]) + rest)
            with pytest.raises(InputError):
                read(file)


@pytest.mark.parametrize("sample", ["run-format-1", "release-0.2/sampled-run"])
def test_a_released_config_that_is_cut_anywhere_is_refused(tmp_path, sample):
    run = shutil.copytree(SAMPLES / sample, tmp_path / "run")
    assert_every_cut_is_refused(run / "config.yaml", read_stored)


def test_a_sweeps_files_that_are_cut_anywhere_are_refused(tmp_path):
    callbacks = ["marl_rllib:MARLCallback"] * 2
    tune = {"space": {"algorithm.lr": [0.1]}}
    run = made_run(tmp_path / "run", [1], tune=tune, callbacks=callbacks, teams={"a": None})
    sweeps.conclude(read_stored(run.path / "config.yaml"), run)
    for file in (run.path / "best.yaml", run.path / "config.yaml", run.config_of(run.trial())):
        assert_every_cut_is_refused(file, read_experiment)


def test_each_command_names_a_cut_config_and_an_edited_one_is_taken(marl, tmp_path):
    run = made_run(tmp_path / "run", [2], env=env(scale=4)).path
    text = (run / "config.yaml").read_text()
    (run / "config.yaml").write_text(text.replace("scale: 4", "scale: 5"))
    assert json.loads(marl("evaluate", run, "--json")[1])["return"]["mean"] == 10
    (run / "config.yaml").write_text(text.partition("resources:")[0])
    for command in (["evaluate"], ["resume"], ["report", "--out", tmp_path / "out"]):
        status, _, errors = marl(*command, run)
        assert status == 2 and "cut short" in errors
    (row,) = json.loads(marl("status", run, "--json")[1])
    assert row["resume_step"] is None and "cut short" in row["skipped"][0]


def test_status_tells_of_a_stage_that_was_never_reached(marl, tmp_path):
    run = made_run(tmp_path / "run", [1], stages=[{"score": 999, "env": {"kwargs": {"scale": 2}}}])
    _, printed, errors = marl("status", run.path)
    assert "done in stage 0 of 1" in printed and "never reached stage 1" in errors


def project(folder, table="1"):
    folder.mkdir()
    (folder / "env.py").write_text(ENV)
    (folder / "table.txt").write_text(table)
    (folder / "it.yaml").write_text("{env: 'env.py:make', algorithm: iql, steps: 300}")
    return folder


def begun(path, code, *changes, with_checksum=True):
    experiment = read_experiment(code / "it.yaml", map(parse_change, changes))
    facts = {"origin": resuming.checksum(experiment, code)} if with_checksum else {}
    config = resolve(experiment)[0].to_yaml()
    with Run.create(path, config, ["seed-0"], "test", code=str(code), **facts) as run:
        run.trial().set_state("done")
    return path


def resumes(marl, run, code, *changes):
    flags = [f"--set={change}" for change in changes]
    status, printed, errors = marl("train", code / "it.yaml", *flags, "--out", run, "--resume")
    assert "has finished" in printed or (status == 2 and "Another experiment" in errors), errors
    assert "hush" not in errors
    return status == 0


@pytest.mark.parametrize("with_checksum", [True, False])
@pytest.mark.parametrize(
    ("key", "first", "second"),
    [
        ("env.kwargs.table", "/easy/table.txt", "/hard/table.txt"),
        ("env.kwargs.key_position", "near", "far"),
        ("env.kwargs.servers", "[{password: hush1}]", "[{password: hush2}]"),
        ("env.metrics", "{keys_collected: sum}", "{keys_collected: last}"),
        ("env.kwargs.N", "2", "4"),
        ("algorithm.lr", "1e-3", "1e-2"),
    ],
)
def test_only_the_same_settings_continue_a_run(marl, tmp_path, key, first, second, with_checksum):
    code = project(tmp_path / "code")
    run = begun(tmp_path / "run", code, f"{key}={first}", with_checksum=with_checksum)
    assert resumes(marl, run, code, f"{key}={first}")
    assert not resumes(marl, run, code, f"{key}={second}")


def test_the_same_code_continues_a_run_from_another_folder(marl, tmp_path):
    run = begun(tmp_path / "run", project(tmp_path / "first"))
    assert not resumes(marl, run, project(tmp_path / "harder", table="2"))
    assert resumes(marl, run, project(tmp_path / "copy"))
    shutil.rmtree(tmp_path / "first")
    assert resumes(marl, run, tmp_path / "copy")


def test_a_stored_runs_frozen_team_keeps_its_mode(tmp_path):
    source = made_run(tmp_path / "source", [(1, 1)], env=env("Duel"), evaluation={"sample": True})
    teams = {"red": None, "blue": {"frozen": str(source.path)}}
    config = made_run(tmp_path / "run", [(1, 1)], env=env("Duel"), teams=teams).path / "config.yaml"
    assert read_stored(config).teams["blue"].frozen.sample is True
    as_0_2_wrote_it = config.read_text().replace("      sample: true\n", "")
    config.write_text(as_0_2_wrote_it.replace("format: 3", "format: 1"))
    assert read_stored(config).teams["blue"].frozen.sample is False
    unresolved = read_experiment(None, {"env": env(), "algorithm": "iql", "teams": teams}.items())
    config.write_text(unresolved.to_yaml())
    assert read_stored(config).teams["blue"].frozen.sample is None
