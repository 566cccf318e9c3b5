"""How much faster the twins of LBF and RWARE step, in 256 copies, than the real packages.

Usage: python benchmarks/twins.py
Both sides take random actions and pay for resets, on one core and in turns.
"""

import time
from collections.abc import Callable

import gymnasium
import torch
from common import Measure, Table

from marl_rllib.compiling.compiled import Speedups
from marl_rllib.envs.loading.make import make_env
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.games.stepper import Stepper
from marl_rllib.policy.joint import JointPolicy
from marl_rllib.policy.weightless import (
    RandomPolicy,
)

COPIES, ROUNDS, SECONDS = 256, 5, 0.5
TASKS = {
    "lbf-2s-8x8-2p-2f-coop": "lbforaging:Foraging-2s-8x8-2p-2f-coop-v3",
    "lbf-10x10-3p-3f": "lbforaging:Foraging-10x10-3p-3f-v3",
    "lbf-15x15-4p-4f": "lbforaging:Foraging-15x15-4p-4f-v3",
    "rware-tiny-2ag": "rware:rware-tiny-2ag-v2",
    "rware-tiny-4ag": "rware:rware-tiny-4ag-v2",
}


def twin(name: str, compiled: bool) -> Callable[[], int]:
    """Stepped as a run does it, with a random policy."""
    env = make_env(EnvSettings(id=f"batched/{name}"), COPIES)
    policy = JointPolicy(env.spec, {"team": RandomPolicy(env.spec)}, COPIES, torch.Generator())
    stepper = Stepper(env, policy)
    stepper.speed_up(Speedups(compile=compiled))
    seen = stepper.reset(None)[1]
    env.time = torch.randint(env.length, (COPIES,))  # so that episodes end apart, as in training

    def step() -> int:
        nonlocal seen
        _, moved, seen = stepper.step(seen, True)
        if moved.terminated.any():
            seen = stepper.reset(moved.terminated)[1]
        return COPIES

    step()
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
        sides = real(original), twin(name, compiled=True), twin(name, compiled=False)
        theirs, *ours = torch.tensor([[rate(side) for side in sides] for _ in range(ROUNDS)]).T
        for rates, label, least in zip(ours, (", compiled", ""), (50, None), strict=True):
            detail = f"{rates.median():,.0f} against {theirs.median():,.0f}"
            measure = Measure(name + label, (rates / theirs).tolist(), "", detail, least)
            table.add(*measure.cells(), met=measure.met)
    table.exit()


if __name__ == "__main__":
    main()
