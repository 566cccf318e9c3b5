"""Peak memory of a `marl train` command, over all its processes, Ray's included. Linux only.

Usage: python benchmarks/memory.py [LIMIT_GIB ARGUMENT...]
Without arguments it measures the default run against 3 GiB.
"""

import subprocess
import sys
import time
from contextlib import suppress

import psutil
from common import MARL, Table, runs_folder

DEFAULT = ["3", "--algo", "qmix", "--env", "mpe2.simple_spread_v4", "--steps", "500k"]


def peak_gib(arguments: list[str]) -> float:
    """The largest sum of proportional set sizes, which counts shared pages once."""
    command = [*MARL, "train", *arguments, "--out", str(runs_folder() / "run")]
    process, peak = psutil.Popen(command, stdout=sys.stderr), 0
    while process.poll() is None:
        total = 0
        with suppress(psutil.NoSuchProcess):
            for each in (process, *process.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    total += each.memory_full_info().pss
        peak = max(peak, total)
        time.sleep(2)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak / 2**30


def main() -> None:
    limit, *arguments = sys.argv[1:] or DEFAULT
    peak = peak_gib(arguments)
    table = Table("marl train", "Peak, GiB", "Limit")
    table.add(" ".join(arguments), f"{peak:.2f}", limit, met=peak < float(limit))
    table.exit()


if __name__ == "__main__":
    main()
