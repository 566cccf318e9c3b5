"""Every speed and memory target, as medians with their range. Run it on a quiet machine.

Usage: python benchmarks/speed.py [PART...]
The first run installs BenchMARL and VMAS from PyPI into runs/peers.
"""

import sys

import latency
import memory
import throughput
from common import Table

PARTS = {
    "tensor": throughput.tensor,
    "mpe2": throughput.mpe2,
    "runners": throughput.runners,
    "answers": latency.answers,
    "start": latency.start,
    "learning": latency.learning,
    "memory": memory.growth,
}


def main() -> None:
    if strange := set(sys.argv[1:]) - PARTS.keys():
        sys.exit(f"No part is called {', '.join(strange)}. Choose from: {', '.join(PARTS)}")
    table = Table("Measure", "Median", "Range", "Detail", "Target")
    for part in sys.argv[1:] or PARTS:
        for measure in PARTS[part]():
            table.add(*measure.cells(), met=measure.met)
    table.exit()


if __name__ == "__main__":
    main()
