"""What the benchmarks share: the real command, and a table that says which targets were met."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

EXPERIMENTS = Path(__file__).parents[1] / "experiments"
MARL = [sys.executable, "-m", "marl_rllib"]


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


def ask(command: str, run: Path, *arguments: object) -> Any:
    """The JSON of `marl status` or `marl evaluate`."""
    line = [*MARL, command, str(run), *map(str, arguments), "--json"]
    return json.loads(subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout)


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
