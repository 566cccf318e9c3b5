"""What counts as the same task or method, and what a report must not lose or mix."""

import json
import shutil

import numpy as np
import pytest
from gymnasium import spaces

from marl_rllib.report import hidden
from tests.report.making import env, made_run, read_csv
from tests.support.paths import SAMPLES

TABLES = """\
from pathlib import Path
from tests.report.making import Dial

def make(*, copies, device, table="", **others):
    file = Path(table) if table else Path(__file__).parent / "table.txt"
    return Dial(copies=copies, device=device, scale=int(file.read_text()))
"""


@pytest.fixture
def run(tmp_path):
    paths = (tmp_path / f"run-{number}" for number in range(99))
    return lambda *args, **keys: made_run(next(paths), *args, **keys).path


@pytest.fixture
def tables(tmp_path):
    """Gives an `env` section. Each folder has the same code, and a table with its scale."""
    for name, scale in {"easy": 1, "hard": 100, "copy": 1}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "env.py").write_text(TABLES)
        (tmp_path / name / "table.txt").write_text(str(scale))

    def section(code="easy", table=None, **kwargs):
        kwargs |= {"table": str(tmp_path / table / "table.txt")} if table else {}
        return {"id": f"{tmp_path / code}/env.py:make", "kwargs": kwargs}

    return section


def by_task(out):
    found = {}
    for row in read_csv(out / "scores.csv"):
        found.setdefault(row["task"], []).append((int(row["seeds"]), float(row["mean"])))
    return list(found.values())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second", "scale"),
    [
        ({"table": "easy"}, {"table": "hard"}, 100),
        ({"code": "easy"}, {"code": "hard"}, 100),
        ({"key_position": "near"}, {"key_position": "far"}, 1),
        ({"password": "hush1"}, {"password": "hush2"}, 1),
        ({"h": {"name": "Cookie", "value": "hush1"}}, {"h": {"name": "Cookie", "value": "x"}}, 1),
        ({"sizes": {"/easy/a": 1}}, {"sizes": {"/hard/a": 1}}, 1),
    ],
)
def test_what_looks_the_same_is_kept_apart(report, run, tables, first, second, scale):
    one, other = run([1], env=tables(**first)), run([2], seed=1, env=tables(**second))
    stored = [report(each)[0] / "results" for each in (one, other)]
    assert by_task(report(*stored)[0]) == [[(1, 1)], [(1, 2 * scale)]]
    out, printed = report(one, other, stored[1])
    assert by_task(out) == [[(1, 1)], [(1, 2 * scale)] * 2]
    again = report(run([3], seed=2, env=tables(**first)))[0] / "results"
    assert by_task(report(stored[0], again)[0]) == [[(2, 2)]]
    texts = [printed, (out / "index.html").read_text()]
    results = [file.read_text() for file in stored[0].iterdir()]
    assert not any("hush1" in it for it in texts + results) and "/easy" not in results[0]


@pytest.mark.slow
def test_another_user_can_match_files_by_their_contents_and_cannot_test_a_secret(
    report, run, tables, tmp_path, monkeypatch
):
    secret = run([1], env=tables(password="hush"))
    stored = report(run([1], env=tables(table="easy")), secret)[0] / "results"
    monkeypatch.setattr(hidden, "_private_key", lambda: b"another user's")
    moved = run([2], env=tables("copy", "copy"))
    assert by_task(report(moved, secret, stored)[0]) == [[(1, 2), (1, 1)], [(1, 1)], [(1, 1)]]


def test_a_file_that_is_named_like_a_secret_gets_no_checksum(tmp_path):
    for name in ("password.txt", "table.txt"):
        (tmp_path / name).write_text("1234")
    assert hidden.hidden("env.kwargs.file", str(tmp_path / "table.txt")).contents
    assert not hidden.hidden("env.kwargs.file", str(tmp_path / "password.txt")).contents


def test_an_edited_data_file_is_played_again_and_is_another_task(report, run, tables, tmp_path):
    made = run([2], env=tables())
    out, _ = report(made)
    before = shutil.copytree(out / "results", tmp_path / "before")
    (tmp_path / "easy" / "table.txt").write_text("7")
    assert by_task(report(made, out=out)[0]) == [[(1, 14)]]
    assert by_task(report(made, before)[0]) == [[(1, 14)], [(1, 2)]]


@pytest.mark.slow
def test_spellings_of_one_argument_are_one_task(report, run):
    spellings = [env(scale="1"), env(scale=1), env(scale=1.0), env()]
    runs = [run([2], seed=seed, env=each) for seed, each in enumerate(spellings)]
    assert by_task(report(*runs)[0]) == [[(4, 2)]]
    assert by_task(report(*(report(each)[0] / "results" for each in runs))[0]) == [[(4, 2)]]
    assert len(by_task(report(run([1], env=env(tag="3")), run([1], env=env(tag=3)))[0])) == 2


def test_a_method_has_one_name_across_tasks_though_another_looks_the_same(report, run):
    rates = {"low": 0.010001, "high": 0.010002}
    order = [(1, "low", 1), (1, "high", 9), (2, "high", 9), (2, "low", 1)]
    runs = [
        run([action], env=env(scale=scale), algorithm={"name": "iql", "lr": rates[rate]})
        for scale, rate, action in order
    ]
    assert [row["mean"] for row in read_csv(report(*runs)[0] / "aggregate.csv")] == ["1", "0"]


def test_a_sum_is_not_ranked_against_a_last_value(report, run):
    counted = env("Counted", steps=2)
    runs = [
        run([1], seed=seed, env=counted | {"metrics": {"misses": how}})
        for seed, how in enumerate(("sum", "last"))
    ]
    assert by_task(report(*runs, "--metric", "info/misses")[0]) == [[(1, 16)], [(1, 8)]]
    out, printed = report(*runs)
    assert by_task(out) == [[(2, 2)]] and "info/misses is not compared" in printed
    assert "info/misses" not in read_csv(out / "curves.csv")[0]
    assert by_task(report(out / "results", "--metric", "info/misses")[0]) == [[(1, 16)], [(1, 8)]]


def test_a_metric_with_a_name_like_a_secrets_is_read_back(report, run):
    made = run([1], env=env() | {"metrics": ["keys_collected", "secret"]})
    assert by_task(report(report(made)[0] / "results")[0]) == [[(1, 1)]]


def test_files_of_the_first_format_open_and_stay_apart_as_their_names_say(report, tmp_path):
    content = json.loads((SAMPLES / "format-1.result.json").read_text())
    content["experiment"]["env"] |= {"metrics": {"keys_collected": "<withheld>"}}
    content["experiment"]["env"] |= {"kwargs": {"table": "table.txt"}}
    (folder := tmp_path / "results").mkdir()
    for seed, number in enumerate(("", "", "-2")):
        file = folder / f"two_step-table-table-txt{number}-qmix-seed-{seed}.result.json"
        file.write_text(json.dumps(content | {"seed": seed}))
    assert sorted(by_task(report(folder)[0])) == [[(1, 8)], [(2, 8)]]


@pytest.mark.slow
def test_a_result_file_is_replaced_only_by_its_own_trials(report, run):
    first, second = run([1]), run([2], algorithm={"name": "iql", "lr": 0.5})
    out, _ = report(first)
    (kept,) = (out / "results").iterdir()
    text = kept.read_text()
    shutil.rmtree(first)
    for runs in ([second], [second, run([3], algorithm="vdn")], [second], [out / "results"]):
        report(*runs, out=out)
    assert kept.read_text() == text and by_task(out) == [[(1, 3), (1, 2), (1, 1)]]
    assert len(list((out / "results").iterdir())) == 3


def test_every_seed_of_a_curriculum_is_scored_on_its_last_stage(report, run):
    stages = [{"score": 5, "env": {"kwargs": {"scale": 10}}}]
    made = run([9, 1], [{"env_steps": 9, "seconds": 1, "stage": 0}], stages=stages)
    (made / "trials/seed-0/metrics.jsonl").write_text('{"env_steps": 9, "seconds": 1, "stage": 1}')
    out, printed = report(made)
    assert by_task(out) == [[(2, 50)]] and f"last stage: {made} seed-1." in printed
    out, printed = report(out / "results")
    assert by_task(out) == [[(2, 50)]] and printed.count("seed-1.result.json.") == 1


@pytest.mark.slow
def test_each_policy_is_scored_in_its_own_mode_unless_a_flag_says_otherwise(report, run):
    runs = [run([9], algorithm="ippo", evaluation={"sample": it}) for it in (False, True)]

    def scored(*arguments):
        out, printed = report(*arguments)
        assert "Not all were scored" not in printed
        return [(it["actions"], it["mean"] == "9") for it in read_csv(out / "scores.csv")], out

    own, out = scored(*runs)
    assert own == [("greedy", True), ("sampled", False)] == scored(out / "results")[0]
    assert sorted(scored(*runs, out / "results")[0]) == sorted(own * 2)
    assert scored(*runs, "--greedy")[0] == [("greedy", True)] * 2
    assert scored(*runs, "--sample")[0] == [("sampled", False)] * 2


class Lingering:
    """Each step pays 1, and an episode lasts as many steps as the action says."""

    possible_agents = ("a_0",)

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(10)

    def reset(self, seed=None, options=None):
        self.agents, self.steps = ["a_0"], 0
        return {"a_0": np.ones(1, np.float32)}, {"a_0": {}}

    def step(self, actions):
        self.steps += 1
        over = bool(self.steps >= actions["a_0"])
        self.agents = [] if over else ["a_0"]
        values = (np.ones(1, np.float32), 1.0, over, False, {})
        return tuple({"a_0": each} for each in values)


def test_a_cut_score_is_marked_and_ranked_against_no_whole_one(report, run):
    keys = {"env": f"{__name__}:Lingering", "evaluation": {"max_episode_steps": 5}}
    actions = {"ippo": 9, "iql": 5, "pqn": 2}
    out, printed = report(*(run([it], algorithm=name, **keys) for name, it in actions.items()))
    for folder in (out, report(out / "results")[0]):
        rows = read_csv(folder / "scores.csv")
        assert [(it["method"], it["mean"], it["cut_fraction"]) for it in rows] == [
            ("iql", "5", ""),
            ("pqn", "2", ""),
            ("ippo", "5", "1"),
        ]
        for name in ("improvement.csv", "marl-eval.json"):
            assert "ippo" not in (folder / name).read_text()
    assert "Episodes of ippo were cut" in printed
