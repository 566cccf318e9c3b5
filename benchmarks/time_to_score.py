"""How much sooner our MAPPO reaches the score at which another trainer ends, on the same core.

Usage: python benchmarks/time_to_score.py [all | NAME...], where a name is like smax-2s3z/pqn/5.
It runs each named rival that has no file yet, and rewrites the table in docs/results.md. Our side
is the row's files from results.py. A rival's steps are chosen to take up to ten times our time.
"""

import json
import subprocess
import sys
from dataclasses import dataclass
from statistics import fmean, median
from tempfile import TemporaryDirectory

import numpy as np
from common import clock, number, processor
from peers import jaxmarl, with_benchmarl
from racing import Command, start
from results import MISSED, markdown, rewrite
from scored import ROWS
from seeds import Figures, measured

from marl_rllib.report.curves import spaced
from marl_rllib.report.result_files import MOST_POINTS

Curve = list[list[float]]  # the steps, the seconds and the score of the latest training episodes
NAMES = {"mappo": "JaxMARL's MAPPO", "pqn": "JaxMARL's PQN-VDN", "benchmarl": "BenchMARL's MAPPO"}
WINDOW = 3  # points are averaged, so that one lucky batch reaches nothing
TARGET = 5


def smoothed(curve: Curve) -> Curve:
    windows = (curve[end - WINDOW : end] for end in range(WINDOW, len(curve) + 1))
    return [[*each[-1][:2], fmean(score for *_, score in each)] for each in windows]


def seconds_to(score: float, curve: Curve) -> float:
    return next((seconds for _, seconds, got in smoothed(curve) if got >= score), np.inf)


@dataclass(frozen=True)
class Rival:
    task: str
    trainer: str
    steps: int

    @property
    def name(self) -> str:
        return f"{self.task}/{self.trainer}"

    def command(self, seed: int, folder: str) -> Command:
        scenario = self.task.partition("-")[2]
        if self.trainer == "benchmarl":
            return with_benchmarl("peer_benchmarl_defaults", scenario, self.steps, seed, folder)
        command = jaxmarl("learn", self.trainer, scenario, str(self.steps), str(seed))
        return command or sys.exit("Set JAXMARL_COMMAND, as benchmarks/peers.py describes.")

    def measure(self, seed: int) -> Figures:
        with TemporaryDirectory() as folder:
            peer = start(self.command(seed, folder), stdout=subprocess.PIPE)
            lines = peer.communicate()[0].splitlines()
        if peer.returncode:
            sys.exit(peer.returncode)
        points = np.array([json.loads(line) for line in lines if line.startswith("[")])
        return {"processor": processor(), "curve": spaced(points, MOST_POINTS).round(4).tolist()}

    def cells(self, figures: Figures) -> dict[str, str]:
        (row,) = (it for it in ROWS if it.name == f"{self.task}/mappo")
        key = "return/mean" if row.metric == "return" else row.metric
        alike = [it for it in row.results() if it["made_with"]["processor"] == figures["processor"]]
        if not alike:
            sys.exit(f"No seed of {row.name} ran on the processor of {self.name}.")
        steps, seconds, score = smoothed(figures["curve"])[-1]
        theirs = seconds_to(score, figures["curve"])
        ours = median(seconds_to(score, it["curves"][key]) for it in alike)
        return {
            "Task": self.task,
            "Rival": NAMES[self.trainer],
            "Its run": f"{steps / 1e6:.1f}M in {clock(seconds)}",
            "Its score": number(row.scale * score),
            "Its time": clock(theirs),
            "Ours": clock(ours) if ours < np.inf else "never",
            "Ratio": f"{theirs / ours:.1f}" + MISSED * (theirs / ours < TARGET),
        }


RIVALS = [
    Rival("smax-2s3z", "mappo", 3_000_000),
    Rival("smax-2s3z", "pqn", 410_000),
    Rival("smax-3s_vs_5z", "mappo", 4_000_000),
    Rival("smax-3s_vs_5z", "pqn", 610_000),
    Rival("vmas-navigation", "benchmarl", 600_000),
    Rival("vmas-balance", "benchmarl", 900_000),
]


def main() -> None:
    found = measured("rivals", {rival.name: rival.measure for rival in RIVALS})
    table = markdown([rival.cells(each) for rival in RIVALS for each in found[rival.name]])
    rewrite("rivals", table)
    sys.exit(MISSED in table)


if __name__ == "__main__":
    main()
