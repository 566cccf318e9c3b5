"""Replay's memory and speed, for 3,000 steps of 3,000 observed values. Linux only.

Usage: python benchmarks/replay.py
"""

import time
import zlib

import psutil
import torch

from marl_rllib.data.batch import Batch
from marl_rllib.data.replay import Replay
from marl_rllib.runs.packing import pack, unpack
from marl_rllib.training.allocator import keep_freed_memory

ROWS, STEPS, VALUES, COLLECTIONS, CAPACITY = 12, 25, 3_000, 10, 8_000


def collection() -> Batch:
    frames, steps = (ROWS, STEPS + 1), torch.ones(ROWS, STEPS, dtype=torch.bool)
    present = torch.ones(*frames, 1, dtype=torch.bool)
    return Batch(
        obs=torch.rand(*frames, 1, VALUES),
        state=torch.zeros(*frames, 0),
        legal=present.unsqueeze(-1),
        alive=present,
        acting=present,
        last_action=torch.zeros(*frames, 1, 0),
        action=torch.zeros(ROWS, STEPS, 1, dtype=torch.long),
        reward=torch.rand(ROWS, STEPS, 1),
        terminated=~steps,
        truncated=~steps,
        valid=steps,
        played=steps,
        history=torch.zeros(ROWS, 0, 1, VALUES),
        memory=torch.zeros(ROWS, 1, 0),
    )


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    keep_freed_memory()
    first, start, clock = collection(), psutil.Process().memory_info().rss, time.process_time()

    def show(what: str) -> None:
        nonlocal clock
        grown = (psutil.Process().memory_info().rss - start) / 2**20
        print(f"{what:32}{grown:8,.0f} MiB in all{time.process_time() - clock:8.2f} s of CPU")
        clock = time.process_time()

    replay = Replay(first, CAPACITY, STEPS, torch.Generator().manual_seed(0))
    for _ in range(COLLECTIONS):
        replay.add(collection())
    show(f"Storing {replay.bytes / 2**20:.0f} MiB")
    for _ in range(1_000):
        drawn = replay.sample_steps(128)
    show(f"1,000 draws (last: {zlib.crc32(drawn.obs.numpy().tobytes()):08x})")
    starts = range(0, replay.added, ROWS)
    saved = [pack(replay.numbered(range(start, start + ROWS))) for start in starts]
    show("Saving")
    replay = Replay(first, CAPACITY, STEPS, torch.Generator())
    for piece in saved:
        replay.put_back(unpack(piece, torch.device("cpu"), Batch=Batch))
    show(f"Restoring {replay.steps:,} steps")


if __name__ == "__main__":
    main()
