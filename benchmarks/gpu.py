"""MAPPO's steps per second on tensor spread, on one GPU, with each speed-up.

Usage: python benchmarks/gpu.py [COPIES]
"""

import statistics
import sys
import time

import torch
from common import Table

from marl_rllib import MAPPOConfig

AIM = 1_000_000  # on an H100
EPISODE_STEPS, WARM_UP, TIMED = 25, 3, 10
OPTIONS = [(), ("cuda_graphs",), ("compile", "cuda_graphs"), ("compile", "cuda_graphs", "bf16")]


def rates(copies: int, options: tuple[str, ...], gpus: int = 1) -> list[float]:
    config = MAPPOConfig().environment("batched/simple_spread").env_runners(envs=copies)
    config.training(steps="10B", batch_steps=copies * EPISODE_STEPS).evaluation(episodes=0)
    config.learners(num_gpus_per_learner=gpus).resources(**dict.fromkeys(options, True))
    trainer, found = config.build_algo(), []
    for _ in range(WARM_UP + TIMED):  # an iteration ends by reading its metrics, so the GPU is done
        before, began = trainer.env_steps, time.perf_counter()
        found.append((trainer.train()["env_steps"] - before) / (time.perf_counter() - began))
    trainer.stop()
    return found[WARM_UP:]


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU here.")
    copies = int(sys.argv[1]) if sys.argv[1:] else 8_192
    print(f"{torch.cuda.get_device_name()}, {copies:,} copies")
    table = Table("Options", "Median steps/s", "Range", "Aim")
    for options in OPTIONS:
        found = rates(copies, options)
        median, spread = statistics.median(found), f"{min(found):,.0f} to {max(found):,.0f}"
        met = median >= AIM if options == OPTIONS[-1] else None
        table.add(", ".join(options) or "none", f"{median:,.0f}", spread, f"{AIM:,}", met=met)
    table.exit()


if __name__ == "__main__":
    main()
