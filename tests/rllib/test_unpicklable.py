"""A function that cannot be pickled trains in its own process, and is refused elsewhere."""

import gc
import pickle
import threading

import pytest

from marl_rllib import InputError, IQLConfig
from marl_rllib.envs.loading.make import make_env
from tests.support.quirks import Dice, settings


def locking(function):
    lock = threading.Lock()

    def locked(*args):
        with lock:
            return function(*args)

    return locked


class Maker:
    def __init__(self):
        self.lock = threading.Lock()

    def __call__(self, sides=6):
        assert sides == 8
        return Dice()


def config(env, **section):
    return IQLConfig().environment(env, **section).training(steps=100, hidden=[4])


def test_it_trains_and_is_saved_and_restored(build, tmp_path):
    wrappers = [locking(lambda env: env)]
    algorithm = build(config(Maker(), env_config={"sides": "8"}, wrappers=wrappers))
    steps = algorithm.train()["env_steps"]
    saved = algorithm.save_to_path(tmp_path / "saved")
    other = build(config(locking(Dice)))
    other.restore_from_path(saved)
    assert other.env_steps == steps > 0 and other.train()["env_steps"] > steps


@pytest.mark.parametrize(
    "made",
    [
        lambda: config(locking(Dice)).env_runners(num_env_runners=1),
        lambda: config(Dice, wrappers=locking(Dice), processes=True),
        lambda: config(Dice, env_config={"lock": threading.Lock()}),
        lambda: config(Dice).callbacks(on_train_result=locking(print)),
    ],
)
def test_what_has_to_reach_another_process_is_refused_with_the_cause(made):
    with pytest.raises(InputError, match=r"cannot pickle '_thread\.lock' object"):
        made().build_algo()


def test_away_from_its_function_it_names_the_cause():
    stored = pickle.dumps(config(locking(Dice)).env)
    gc.collect()
    with pytest.raises(InputError, match=r"locked cannot be pickled .*_thread\.lock"):
        make_env(settings(pickle.loads(stored)), 1)
