"""--set reaches into lists, and no error about a setting shows a secret."""

import pytest

from marl_rllib import InputError, redaction
from marl_rllib.experiment.reader import parse_change, read_experiment
from marl_rllib.launch import sweeps

FILE = """\
env:
  id: batched/simple_spread
  wrappers: [{w.py:Noisy: {scale: 1, bias: 2}}, flatten_v0]
  kwargs: {table: {0: 5}, sizes: [[1, 2], [3]]}
algorithm: {name: iql, hidden: [8, 8]}
stages:
  - {step: 10, env: {kwargs: {N: 4, password: hush0}}}
  - {step: 90, env: {kwargs: {N: 5}}}
"""


@pytest.fixture(autouse=True)
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(redaction, "_met", {})

    def read(*changes, text=FILE):
        (tmp_path / "it.yaml").write_text(text)
        return read_experiment(tmp_path / "it.yaml", map(parse_change, changes))

    return read


def test_an_item_changes_and_all_else_stays(read, tmp_path):
    first, second = read("stages.0.step=50", "stages[1].env.kwargs.N=6").stages
    assert (first.step, first.env) == (50, {"kwargs": {"N": 4, "password": "hush0"}})
    assert (second.step, second.env) == (90, {"kwargs": {"N": 6}})
    last = read("stages.-1.env=mine.py:Env").stages[1]
    assert last.env == {"id": f"{tmp_path}/mine.py:Env", "kwargs": {"N": 5}}
    assert read("algorithm.hidden.1=4").algorithm["hidden"] == [8, 4]
    kwargs = read("env.kwargs.table.0=6", "env.kwargs.sizes.0.1=7").env.kwargs
    assert kwargs == {"table": {0: 6}, "sizes": [[1, 7], [3]]}
    only = "{env: batched/two_step, algorithm: iql, stages: {step: 5, algorithm: {lr: 1}}}"
    assert read("stages.0.step=7", text=only).stages[0].step == 7


def test_a_wrapper_is_changed_or_replaced_and_never_doubled(read, tmp_path):
    noisy = {f"{tmp_path}/w.py:Noisy": {"scale": 3, "bias": 2}}
    assert read("env.wrappers.0.w.py:Noisy.scale=3").env.wrappers == (noisy, "flatten_v0")
    other = read("env.wrappers.0={dtype_v0: {dtype: float32}}").env.wrappers
    assert other == ({"dtype_v0": {"dtype": "float32"}}, "flatten_v0")


def test_a_sweep_may_search_a_stage(read):
    space = "tune: {space: {stages.0.step: [20, 30], stages.1.env: [batched/ising]}}"
    sweep = read(text=FILE + space)
    found = [sweeps.of_setting(sweep, params).stages for params in sweeps.drawn(sweep)]
    assert [(a.step, b.env["id"]) for a, b in found] == [(n, "batched/ising") for n in (20, 30)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("stages.2.step=50", "the last is stages.1"),
        ("stages.step=50", "as in stages.0"),
        ("callbacks.0=a:B", "no list is given"),
        ("stages.0.env.kwargs.password.x=1", "no keys inside"),
        ("env.kwargs.password:hush1", "KEY=VALUE"),
        ("env.kwargs.password=!hush1", "needs quotes"),
        ("env.kwargs.password=!!int hush1", "cannot be read"),
        (f"env.kwargs=[{{db_token: hush{'1' * 99}}}]", "should be a section"),
    ],
)
def test_an_error_names_its_cause_and_no_secret(read, change, message):
    with pytest.raises(InputError, match=message) as raised:
        read(change)
    assert "hush" not in str(raised.value)


def test_a_setting_that_lacks_its_flag_shows_no_secret(marl):
    status, _, errors = marl("train", "it.yaml", "env.kwargs.password=hush2")
    assert status == 2 and "env.kwargs.password" in errors and "hush" not in errors
