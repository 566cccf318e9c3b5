"""What `Algorithm.train()` costs over calling its runner and its learner directly.

Two identical algorithms take turns at the same steps, so that both meet the same machine.
"""

import statistics
import time
from typing import Any

import torch
from common import Table

from marl_rllib import QMIXConfig

MOST_OVERHEAD = 0.10
ITERATIONS = 30  # one alone can be off by 20%
# The environment, and the run's length, which sets an iteration's.
CASES = [("batched/simple_spread", "5M"), ("mpe2.simple_spread_v4", "500k")]


def directly(algorithm: Any, start: int, stop: int) -> None:
    runner, learner = algorithm.env_runner, algorithm.on_learner(lambda learner: learner)
    while start < stop:
        sample = runner.sample(weights=learner.acting_weights())
        start += sample.env_steps
        steps = {"num_env_steps_sampled": sample.env_steps, "num_env_steps_sampled_lifetime": start}
        learner.update(sample.batches, timesteps=steps)


def main() -> None:
    torch.set_num_threads(1)
    table = Table("Environment", "Direct, steps/s", "Through RLlib", "Overhead: median (quartiles)")
    for env, steps in CASES:
        config = QMIXConfig().environment(env).training(steps=steps, warmup_steps=0)
        config.evaluation(episodes=0).debugging(seed=0)
        layered, bare = config.build_algo(), config.build_algo()
        times = []
        for _ in range(ITERATIONS + 1):
            start, began = layered.env_steps, time.perf_counter()
            layered.train()
            middle = time.perf_counter()
            directly(bare, start, layered.env_steps)
            times.append((layered.env_steps - start, middle - began, time.perf_counter() - middle))
        done, through, direct = zip(*times[1:], strict=True)  # the first allocates replay
        costs = [a / b - 1 for a, b in zip(through, direct, strict=True)]
        low, median, high = statistics.quantiles(costs, method="inclusive")
        rates = (f"{sum(done) / sum(seconds):,.0f}" for seconds in (direct, through))
        table.add(
            env, *rates, f"{median:.1%} ({low:.1%} to {high:.1%})", met=median < MOST_OVERHEAD
        )
        layered.stop()
        bare.stop()
    table.exit()


if __name__ == "__main__":
    main()
