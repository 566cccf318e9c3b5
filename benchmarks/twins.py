"""How much faster the twins of LBF and RWARE step, in 256 copies, than the real packages.

Usage: python benchmarks/twins.py
Both sides take random actions and pay for resets, uncompiled, on one core and in turns.
"""

import time
from collections.abc import Callable

import gymnasium
import torch
from common import Measure, Table

from marl_rllib.envs.make import make_env
from marl_rllib.envs.settings import EnvSettings

COPIES, ROUNDS, SECONDS = 256, 5, 1.0
TASKS = {
    "lbf-2s-8x8-2p-2f-coop": "lbforaging:Foraging-2s-8x8-2p-2f-coop-v3",
    "lbf-10x10-3p-3f": "lbforaging:Foraging-10x10-3p-3f-v3",
    "lbf-15x15-4p-4f": "lbforaging:Foraging-15x15-4p-4f-v3",
    "rware-tiny-2ag": "rware:rware-tiny-2ag-v2",
    "rware-tiny-4ag": "rware:rware-tiny-4ag-v2",
}


def twin(name: str) -> Callable[[], int]:
    env = make_env(EnvSettings(id=f"batched/{name}"), COPIES)
    env.reset()
    env.time = torch.randint(env.length, (COPIES,))  # so that episodes end apart, as in training

    def step() -> int:
        over = env.step(torch.randint(env.spec.action_size, (COPIES, env.spec.size))).terminated
        if over.any():
            env.reset(over)
        return COPIES

    return step


def real(name: str) -> Callable[[], int]:
    env = gymnasium.make(name, disable_env_checker=True).unwrapped
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(1_000)]

    def step() -> int:
        actions.append(actions.pop(0))
        if env.step(actions[0])[2]:
            env.reset()
        return 1

    return step


def rate(step: Callable[[], int]) -> float:
    began, steps = time.perf_counter(), 0
    while (spent := time.perf_counter() - began) < SECONDS:
        steps += step()
    return steps / spent


def main() -> None:
    torch.set_num_threads(1)
    table = Table("Twin", "Times as fast", "Range", "Steps/s", "Target")
    for name, original in TASKS.items():
        sides = twin(name), real(original)
        rates = [[rate(side) for side in sides] for _ in range(ROUNDS)]
        detail = "{:,.0f} against {:,.0f}".format(*torch.tensor(rates).median(0).values)
        measure = Measure(name, [ours / theirs for ours, theirs in rates], "", detail, least=50)
        table.add(*measure.cells(), met=measure.met)
    table.exit()


if __name__ == "__main__":
    main()
