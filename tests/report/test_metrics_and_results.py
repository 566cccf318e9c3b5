"""`--metric`, and result files in place of runs."""

import json
import shutil
import subprocess

import pytest

from marl_rllib.report.records import read_records
from marl_rllib.report.tasks import tasks_of
from marl_rllib.runs.folder import Run
from tests.report.making import env, made_run, read_csv
from tests.support.paths import SAMPLES

COUNTED = env("Counted")


def means(out):
    return [(row["method"], float(row["mean"])) for row in read_csv(out / "scores.csv")]


@pytest.fixture
def two(tmp_path):
    actions = {"iql": [1, 2, 3], "vdn": [6, 7, 8]}
    return [made_run(tmp_path / k, v, algorithm=k, env=COUNTED).path for k, v in actions.items()]


def test_a_metric_gives_the_ranks_and_the_curves_and_every_file_has_the_others(report, two):
    out, _ = report(*two, "--metric", "evaluation/info/misses")
    assert means(out) == [("iql", 7), ("vdn", 2)]
    point, trial = read_csv(out / "curves.csv")[0], read_csv(out / "trials.csv")[0]
    assert (point["metric"], point["mean"]) == ("evaluation/info/misses", "98")
    assert (point["return"], point["info/misses"]) == ("102", "98")
    assert (trial["score"], trial["return"], trial["info/misses"]) == ("8", "1", "8")
    (methods,) = json.loads((out / "marl-eval.json").read_text())["tests"].values()
    first = methods["iql"]["run_1"]
    assert first["step_1"] == {"step_count": 100, "return": [101], "info/misses": [99]}
    assert set(first["absolute_metrics"]["info/misses"]) == {8}


def test_a_lower_score_may_be_the_better(report, two):
    out, _ = report(*two, "--metric", "info/misses", "--mode", "min")
    assert means(out) == [("vdn", 2), ("iql", 7)]
    (row,) = read_csv(out / "improvement.csv")
    assert (row["method"], row["probability"]) == ("vdn", "1")


def test_a_metric_that_playing_does_not_give_is_the_last_logged(report, tmp_path):
    rows = [{"env_steps": n, "seconds": n, "loss/team/q/loss": 10 - n} for n in (1, 2)]
    out, printed = report(
        made_run(tmp_path / "run", [1], rows).path, "--metric", "loss/team/q/loss"
    )
    assert means(out) == [("iql", 8)] and "its last value in training" in printed


def test_smax_is_ranked_by_wins_unless_a_metric_is_named(two):
    records = read_records([Run(two[0])])
    for each in records:
        battle = each.config.env.model_copy(update={"id": "smax/3m"})
        each.experiment = each.config.model_copy(update={"env": battle})
    assert tasks_of(records)[0].metric == "info/won"
    assert tasks_of(records, "return")[0].metric == "return"


def test_unequal_budgets_get_a_warning(report, two, tmp_path):
    assert "unequal budgets" not in report(*two)[1]
    rows = [{"env_steps": 900, "seconds": 1, "return/mean": 0}]
    longer = made_run(tmp_path / "long", [9], rows, algorithm="qmix", env=COUNTED)
    assert "from 300 steps for vdn to 900 for qmix" in report(*two, longer.path)[1]


def test_result_files_give_the_same_report_without_the_runs(report, two):
    first, _ = report(*two, "--checkpoint", "last")
    for run in two:
        shutil.rmtree(run)
    second, printed = report(first / "results")
    for name in ("scores.csv", "curves.csv", "improvement.csv"):
        assert (second / name).read_text() == (first / name).read_text()
    before, after = (json.loads((each / "marl-eval.json").read_text()) for each in (first, second))
    assert before == after
    assert "scored with --episodes 100 --checkpoint last" in printed
    assert means(report(first / "results", "--metric", "info/misses")[0])[0] == ("iql", 7)


def test_a_run_stands_beside_result_files_and_is_never_pooled_with_them(report, two):
    stored = report(*two, "--checkpoint", "last")[0] / "results"
    out, printed = report(two[0], stored)
    assert means(out) == [("vdn (stored)", 7), ("iql", 2), ("iql (stored)", 2)]
    assert "Not all were scored in the same way" in printed


def test_a_result_file_holds_no_secret_or_folder_and_none_of_its_code_is_run(report, tmp_path):
    tag = "https://me:hunter2hunter2@example.test /home/me/maps/city.map"
    run = made_run(tmp_path / "run", [4], env=env(tag=tag), wandb={"project": "private"})
    (file,) = (report(run.path)[0] / "results").iterdir()
    assert not any(word in file.read_text() for word in ("hunter2", "/home/me", "private"))
    (tmp_path / "trap.py").write_text("raise SystemExit(9)")
    content = json.loads(file.read_text())
    content["experiment"]["env"]["id"] = f"{tmp_path}/trap.py:make"
    content["experiment"]["algorithm"]["name"] = f"{tmp_path}/trap.py:Method"
    file.write_text(json.dumps(content))
    assert means(report(file)[0]) == [("Method", 4)]


def test_a_damaged_result_file_loses_only_itself_and_none_is_scored_again(marl, report, two):
    stored = report(two[0])[0] / "results"
    first, second, _ = sorted(stored.iterdir())
    first.write_text(first.read_text()[:99])
    second.write_text(json.dumps(json.loads(second.read_text()) | {"episodes": {"return": "x"}}))
    out, printed = report(stored)
    assert means(out) == [("iql", 3)] and "not JSON" in printed and "at `episodes`" in printed
    status, _, errors = marl("report", stored, "--out", out, "--sample")
    assert status == 2 and "hold no policy" in errors


@pytest.mark.parametrize("version", [1, 2])
def test_a_result_file_of_each_format_opens(report, version):
    out, _ = report(SAMPLES / f"format-{version}.result.json")
    assert means(out) == [("qmix", 8)]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_compiles_the_tables(report, tmp_path):
    odd = "50% & #1_{x} ~^\\ [a] <b|c> $"
    runs = [
        made_run(tmp_path / f"{name}-{tag[0]}", [1, 2, 4], algorithm=name, env=env(tag=tag)).path
        for name in ("iql", "vdn")
        for tag in (odd, "plain")
    ]
    out, _ = report(*runs)
    tables = "".join(rf"\input{{{file.name}}}\par " for file in out.glob("*.tex"))
    assert tables.count("input") == 3
    (out / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{tables}\end{{document}}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=out, check=True)
    assert (out / "paper.pdf").stat().st_size


def test_the_metric_of_a_team_that_is_replaced_is_refused(marl, report, tmp_path):
    run = made_run(tmp_path / "run", [(3, 1)], env=env("Duel"), teams={"red": None, "blue": None})
    status, _, errors = marl(
        "report", run.path, "--metric", "return/teams/blue/mean", "--out", tmp_path / "out"
    )
    assert status == 2 and "marl tournament" in errors
    stored = report(run.path, "--against", run.path)[0] / "results"
    out, printed = report(run.path, stored)
    assert {row["against"] for row in read_csv(out / "scores.csv")} == {"random", "run"}
    assert "against the same one" not in printed


def test_stored_curves_are_drawn_beside_a_run_without_evaluations(report, two, tmp_path):
    stored = report(two[0])[0] / "results"
    silent = made_run(tmp_path / "silent", [1], env=COUNTED, evaluation={"episodes": 0})
    curves = read_csv(report(silent.path, stored)[0] / "curves.csv")
    assert {row["method"] for row in curves} == {"iql", "iql (stored)"}
