"""What the benchmarks share: the real command, and a table that says which targets were met."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

EXPERIMENTS = Path(__file__).parents[1] / "experiments"
RESULTS = Path(__file__).parent / "results"
MINUS = "\N{MINUS SIGN}"
MARL = [sys.executable, "-m", "marl_rllib"]


def number(value: float) -> str:
    text = f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:#.3g}".rstrip(".")
    return text.replace("-", MINUS)


def clock(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))


def processor() -> str:
    facts = Path("/proc/cpuinfo").read_text()
    keys = "model name", "cpu family", "model"
    name, family, model = (re.findall(rf"^{key}\s*: (.*)", facts, re.M)[0] for key in keys)
    return f"{name}, family {family}, model {model}"


def runs_folder() -> Path:
    """A new folder under runs/, which is kept so that the results can be looked into."""
    Path("runs").mkdir(exist_ok=True)
    return Path(tempfile.mkdtemp(prefix="benchmark-", dir="runs"))


def train(out: Path, *arguments: object) -> Path:
    command = [*MARL, "train", *map(str, arguments), "--out", str(out)]
    if os.environ.get("ONE_PROCESS"):  # the same weights, for less CPU than a Tune trial per seed
        command.append("--debug")
    subprocess.run(command, check=True, stdout=sys.stderr)
    return out


def finished(run: Path, line: str) -> Path:
    """Trains `marl train LINE`, or as much of it as `run` lacks. Files are in experiments/."""
    if not run.exists():
        train(run, *(EXPERIMENTS / it if it.endswith(".yaml") else it for it in line.split()))
    elif any(trial["state"] != "done" for trial in ask("status", run)):
        debug = ["--debug"] * bool(os.environ.get("ONE_PROCESS"))
        subprocess.run([*MARL, "resume", run, *debug], check=True, stdout=sys.stderr)
    return run


def ask(command: str, run: Path, *arguments: object) -> Any:
    """The JSON of `marl status` or `marl evaluate`."""
    line = [*MARL, command, str(run), *map(str, arguments), "--json"]
    return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)


def rows(run: Path) -> list[dict[str, float]]:
    texts = (file.read_text() for file in run.glob("trials/*/metrics.jsonl"))
    return [json.loads(line) for text in texts for line in text.split("\n")[:-1]]


class Table:
    """Markdown, printed row by row. The exit status is 1 if any target is missed."""

    def __init__(self, *headers: str) -> None:
        self._missed = False
        self._print([*headers, "Met"])
        self._print(["---"] * (len(headers) + 1))

    @staticmethod
    def _print(cells: Iterable[object]) -> None:
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    def add(self, *cells: object, met: bool | None) -> None:
        """`met` is None for a figure that has no target."""
        self._missed |= met is not None and not met
        self._print([*cells, "" if met is None else "yes" if met else "NO"])

    def exit(self) -> None:
        sys.exit(int(self._missed))


@dataclass(frozen=True)
class Measure:
    """Repeated readings, whose median should be at `least`, or at `most`, a target."""

    name: str
    readings: list[float]
    unit: str
    detail: str = ""
    least: float | None = None
    most: float | None = None

    @property
    def met(self) -> bool | None:
        median = statistics.median(self.readings)
        if self.least is not None:
            return median >= self.least
        return None if self.most is None else median <= self.most

    def cells(self) -> list[str]:
        median, low, high = (f"{of(self.readings):.3g}" for of in (statistics.median, min, max))
        bounds = {"at least": self.least, "at most": self.most}
        target = "".join(f"{word} {n:g}{self.unit}" for word, n in bounds.items() if n is not None)
        return [self.name, median + self.unit, f"{low} to {high}", self.detail, target]
