"""The share of the steps in the learner's minibatches that are not valid, without burn-in."""

import statistics
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout

from common import Measure
from racing import CONTENDERS, rounds

ITERATION_STEPS = 4_096
UNEVEN = f"{CONTENDERS / 'uneven.py'}:Uneven"
CASES = [
    ("mappo", "batched/simple_spread", "spread"),
    ("mappo", UNEVEN, "episodes of 20 to 60 steps"),
    ("qmix", UNEVEN, "episodes of 20 to 60 steps"),
    ("mappo", "smax/2s3z", "SMAX 2s3z"),
]


def _iterations(algorithm: str, env: str) -> Iterator[tuple[float, float]]:
    """Each one's percentage and mean episode length, once copies have drifted apart."""
    from marl_rllib import MARLCallback, config_class

    masks = []

    class Count(MARLCallback):
        def on_before_update(self, *, update, **kwargs):
            masks.append(update.batch.valid.clone())

    config = config_class(algorithm)().environment(env).callbacks(Count).debugging(seed=0)
    config.training(steps=100 * ITERATION_STEPS, memory="gru", hidden=[8])
    config.env_runners(burn_in=0).evaluation(episodes=0).resources(compile=False)
    trainer = config.build_algo()
    try:
        while trainer.env_steps < 2 * ITERATION_STEPS:
            trainer.train()
        for _ in range(rounds(5)):
            masks.clear()
            while not masks:
                result = trainer.train()
            valid = sum(int(mask.sum()) for mask in masks) / sum(mask.numel() for mask in masks)
            yield 100 * (1 - valid), result["episode_steps"]
    finally:
        trainer.stop()


def invalid_steps() -> Iterator[Measure]:
    for algorithm, env, title in CASES:
        with redirect_stdout(sys.stderr):
            shares, lengths = zip(*_iterations(algorithm, env), strict=True)
        name = f"Steps that are not valid, for recurrent {algorithm.upper()} on {title}"
        detail = f"episodes last {statistics.mean(lengths):.0f} steps on average"
        yield Measure(name, list(shares), "%", detail, most=6)
