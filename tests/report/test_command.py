"""`marl report`, from runs to files."""

import json
import re
from html.parser import HTMLParser

import pytest

from marl_rllib.storage import locate
from tests.report.making import env, made_run, read_csv
from tests.support.cluster import s3_server
from tests.support.command import succeeds
from tests.support.paths import ENVS

MARKUP = "<script>alert(1)</script>$^$"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def figures(out):
    names = {file.stem for file in (out / "figures").iterdir()}
    for name in names:
        assert (out / "figures" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (out / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    return {name.removeprefix("tests-report-making-") for name in names}


def test_an_unfinished_run_gives_a_page_tables_and_figures(marl, tmp_path):
    run = made_run(tmp_path / "run", [1, 2, 6, None], name=MARKUP, env=env(tag=MARKUP))
    run.trials[2].set_state("failed")
    out, doubled = tmp_path / "out", env("Doubled")["id"]
    status, printed, _ = marl("report", run.path, "--out", out, "--env", doubled, "--episodes", 3)
    assert status == 0 and "6.00 [2.00, 12.00]" in printed and "no policy yet" in printed
    assert (out / "scores.csv").read_text().splitlines() == [
        "task,scored_on,against,method,seeds,unfinished,mean,mean_low,mean_high,"
        "iqm,iqm_low,iqm_high,env_steps,seconds,metric,actions,cut_fraction",
        f"{env()['id']},{doubled},,iql,3,1,6,2,12,6,2,12,300,6,return,greedy,",
    ]
    assert [row["score"] for row in read_csv(out / "trials.csv")] == ["2", "4", "12", ""]
    assert [row["mean"] for row in read_csv(out / "curves.csv")] == ["103"] * 3
    runs = json.loads((out / "marl-eval.json").read_text())["tests"][env()["id"].lower()]["iql"]
    assert list(runs) == ["run_1", "run_2", "run_3"] and runs["run_2"] == {
        **{f"step_{n}": {"step_count": 100 * n, "return": [102]} for n in (1, 2, 3)},
        "absolute_metrics": {"return": [4, 4, 4]},
    }
    assert figures(out) == {"Dial-steps", "Dial-time", "Dial-scores"}
    page = Page(out / "index.html")
    assert "script" not in page.tags and page.text.count(MARKUP) == 3
    assert "Scored before the end of training" in page.text and "url(" not in page.text
    assert all(re.match("data:|#", it) or (out / it).is_file() for it in page.addresses)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rum", "--out", "out"], "Did you mean 'run'"),
        (["run", "--out", "out", "--checkpoint", "lats"], "Did you mean 'last'"),
        (["run", "--out", "out", "--against", "randon"], "Did you mean 'random'"),
        (["run", "--out", "out", "--env", "batched/two_stop"], "batched/two_step"),
        (["run", "--out", "mine/index.html"], "is a file"),
        (["run", "--out", "mine/index.html/inside"], "Cannot make"),
        (["run", "--out", "mine"], "never overwritten"),
        (["run", "--out", "out", "--metric", "retrun"], "Did you mean 'return'"),
        (["run", "--out", "out", "--mode", "lowest"], "--mode"),
        (["pending", "--out", "out"], "No trial has logged anything"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(
    marl, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    made_run(tmp_path / "run", [1])
    made_run(tmp_path / "pending", [None])
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "index.html").write_text("mine")
    before = set(tmp_path.rglob("*"))
    status, _, errors = marl("report", *arguments)
    assert status == 2 and message in errors and set(tmp_path.rglob("*")) == before


@pytest.mark.slow
def test_tasks_a_sweep_and_opponents_and_then_fewer_runs_in_the_same_folder(marl, tmp_path):
    space = {"algorithm.lr": {"log_uniform": [1e-4, 1]}, "env.kwargs.tag": [MARKUP]}
    duel, teams = env("Duel"), {"red": None, "blue": None}
    for algorithm, actions in (("iql", [1, 2, 3]), ("vdn", [3, 4, 5])):
        made_run(tmp_path / f"dial-{algorithm}", actions, algorithm=algorithm)
        pairs = [(action, 0) for action in actions]
        made_run(tmp_path / f"duel-{algorithm}", pairs, algorithm=algorithm, env=duel, teams=teams)
    out = tmp_path / "out"
    assert marl("report", *sorted(tmp_path.iterdir()), "--out", out, "--against", "random")[0] == 0
    kinds = ("steps", "time", "scores", "improvement")
    assert figures(out) == {
        *(f"{task}-{kind}" for task in ("Dial", "Duel") for kind in kinds),
        *("Duel-cross-play", "all-scores", "all-profiles", "all-improvement"),
    }
    dial = read_csv(out / "improvement.csv")[1]
    assert (dial["method"], float(dial["probability"])) == ("vdn", pytest.approx(8.5 / 9))
    assert [row["method"] for row in read_csv(out / "aggregate.csv")] == ["vdn", "iql"]
    assert [row["return"] for row in read_csv(out / "cross-play.csv")] == ["4", "4", "2", "2"]
    baseline = read_csv(out / "scores.csv")[2]
    assert (baseline["method"], float(baseline["mean"])) == ("random", pytest.approx(4.5, abs=0.7))

    actions = [*range(10), *range(9), None]
    made_run(tmp_path / "lr", actions, seed=0, tune={"space": space, "samples": 20})
    status, printed, _ = marl("report", tmp_path / "lr", out, "--out", out)
    assert status == 0 and "Too few seeds" in printed and "019-seed-0 (it never began)" in printed
    assert figures(out) == {"lr-sweep", *(f"Dial-{kind}" for kind in kinds)}
    assert len(read_csv(out / "scores.csv")) == 19 and not (out / "aggregate.csv").exists()


@pytest.mark.slow
def test_a_real_run_in_an_object_store_is_reported_without_ray_or_wandb(tmp_path):
    unable = "import sys; sys.modules.update(ray=None, wandb=None); import marl_rllib.__main__"
    with s3_server() as uri:
        train = ["--algo", "vdn", "--env", f"{ENVS}:Cue", "--steps", "2k", "--seed", "0,1"]
        small = ["--set", "algorithm={batch_steps: 40, lr: 0.02}", "--set", "resources.envs=8"]
        succeeds("train", *train, *small, "--debug", "--out", uri("run"), cwd=tmp_path)
        succeeds("report", uri("run"), "--out", uri("out"), cwd=tmp_path, python=("-c", unable))
        (row,) = read_csv(locate(uri("out")) / "scores.csv")
    assert (row["task"], row["seeds"], row["mean"], row["mean_low"]) == (
        "envs.py:Cue",
        "2",
        "5",
        "",
    )
