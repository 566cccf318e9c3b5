"""What each copy of an environment is given."""

import enum
import threading
from pathlib import Path
from typing import Literal

import pytest
from ray import tune

from marl_rllib.envs.loading.arguments import call
from marl_rllib.envs.loading.lookup import Seat
from marl_rllib.envs.loading.make import make_env
from tests.support.making import config
from tests.support.quirks import Dice, planned, settings

Level = enum.Enum("Level", ["EASY", "HARD"])


def typed(
    count: int = None,  # noqa: RUF013
    later: "tuple[int, str] | None" = None,
    name: str | None = "a",
    mode: Literal["1", "2"] = "1",
    folder: Path | None = None,
    level=Level.EASY,
    limit=10,
    size=(1, 1),
    flag=False,
    text="",
    bonus=None,
):
    return locals()


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("count", "3", 3),
        ("later", "(2, 'b')", (2, "b")),
        ("later", [2, "b"], (2, "b")),
        ("name", "None", None),
        ("mode", "2", "2"),
        ("folder", "maps", Path("maps")),
        ("level", "hard", Level.HARD),
        ("limit", "None", None),
        ("limit", 2e3, 2000),
        ("limit", "0.5", 0.5),
        ("size", "5,5", (5, 5)),
        ("size", [5, 5], (5, 5)),
        ("flag", "no", False),
        ("text", "None", "None"),
        ("bonus", "None", None),
        ("bonus", "(5,5)", (5, 5)),
        ("bonus", "3", "3"),
    ],
)
def test_a_value_arrives_as_its_parameter_calls_for(name, given, expected):
    found = call(typed, {name: given}, "env.kwargs")[name]
    assert (found, type(found)) == (expected, type(expected))


def test_text_that_cannot_be_read_is_passed_with_a_warning():
    (warning,) = planned(lambda size=3: Dice(), kwargs={"size": "large"}).warnings
    assert warning.startswith("env.kwargs.size is passed as text")


@pytest.mark.parametrize("env", [lambda config: Dice(), lambda **kwargs: Dice()])
def test_text_with_nothing_to_go_by_stays_text_with_a_warning(env):
    (warning,) = planned(env, kwargs={"bonus": "None"}).warnings
    assert warning.startswith("env.kwargs.bonus is passed as text. Write null")


@pytest.mark.parametrize("env", ["mpe2.simple_spread_v4", "batched/simple_spread"])
def test_a_number_in_quotes(env):
    assert make_env(settings(env, kwargs={"N": "2"}), 1).spec.size == 2


def test_supersuit_gets_a_tuple_for_a_list():
    pytest.importorskip("supersuit")
    env = make_env(settings(Dice, wrappers=[{"reshape_v0": {"shape": [1, 1]}}]), 1)
    assert env.spec.observation_spaces[0].shape == (1, 1)


def test_black_death_is_advised_against():
    pytest.importorskip("supersuit")
    (warning,) = planned(Dice, wrappers="black_death_v3").warnings
    assert "black_death_v3 is not needed" in warning


class Keeper(Dice):
    def __init__(self, config):
        self.config = config
        config["held"]["log"].append(config.vector_index)


@pytest.mark.parametrize("way", ["config", "keywords", "registry"])
def test_each_copy_has_its_own_arguments_and_index(way, shared_ray):
    def by_keywords(held):
        return Keeper(type("Config", (dict,), {"vector_index": 7})(held=held))

    tune.register_env("keeper", Keeper)
    held = {"log": [], "lock": threading.Lock()}
    env = {"config": Keeper, "keywords": by_keywords, "registry": "keeper"}[way]
    envs = make_env(settings(env, kwargs={"held": held}), 3, seat=Seat(2, 4)).envs
    logs = [each.config["held"]["log"] for each in envs]
    assert logs == ([[7]] * 3 if way == "keywords" else [[0], [1], [2]]) and not held["log"]
    assert envs[0].config["held"]["lock"] is held["lock"]
    assert way == "keywords" or (envs[2].config.worker_index, envs[2].config.num_workers) == (2, 4)


@pytest.mark.slow
def test_each_runner_tells_its_copies_where_they_are(build):
    class Placed(Dice):
        def __init__(self, config):
            self.place = config.worker_index, config.vector_index, config.num_workers

    algorithm = build(config("iql", Placed).env_runners(num_env_runners=2, envs=4))
    places = algorithm.env_runner_group.foreach_env_runner(
        lambda runner: [env.place for env in runner.env.envs], local_env_runner=False
    )
    assert places == [[(1, 0, 2), (1, 1, 2)], [(2, 0, 2), (2, 1, 2)]]
