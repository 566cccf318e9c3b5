"""Training progress: a bar per trial on a terminal, and plain lines anywhere else."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from types import TracebackType
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

SECONDS_BETWEEN_LINES = 10.0


def short(count: float) -> str:
    """1234567 as 1.23M."""
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= 0.9995 * size:
            return f"{count / size:.3g}{suffix}"
    return f"{count:.0f}"


def clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{seconds:02}" if hours else f"{minutes}:{seconds:02}"


@dataclass
class _Line:
    task: TaskID
    printed: float = -SECONDS_BETWEEN_LINES
    score: str = ""
    evaluation: str = ""


class TrainingProgress:
    def __init__(self, console: Console, steps: int, trials: int) -> None:
        self._console, self._steps, self._named = console, steps, trials > 1
        self._lines: dict[str, _Line] = {}
        self._bars = Progress(
            BarColumn(bar_width=None),
            TextColumn("{task.description}", markup=False),
            console=console,
            refresh_per_second=4,
            disable=not console.is_interactive,
        )
        self._starting: TaskID | None = self._bars.add_task("starting", total=None)

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._bars.start()
        return self

    def __exit__(self, kind: Any, error: Any, trace: TracebackType | None) -> None:
        self._stop_waiting()
        if self._console.is_interactive:
            self._bars.stop()

    def _stop_waiting(self) -> None:
        if self._starting is not None:
            self._bars.remove_task(self._starting)
            self._starting = None

    def report(self, trial: str, result: Mapping[str, Any]) -> None:
        self._stop_waiting()
        if trial not in self._lines:
            self._lines[trial] = _Line(self._bars.add_task("", total=self._steps))
        line, done = self._lines[trial], result["env_steps"]
        if "return/mean" in result:
            line.score = f"return {result['return/mean']:.4g}"
        if "evaluation/return/mean" in result:
            line.evaluation = f"greedy {result['evaluation/return/mean']:.4g}"
        rate = done / result["time_total_s"]
        parts = [
            trial * self._named,
            f"{short(done)}/{short(self._steps)} steps",
            f"{short(rate)}/s",
            line.score,
            line.evaluation,
            f"{clock(max(self._steps - done, 0) / rate)} left",
        ]
        text = "  ".join(filter(None, parts))
        self._bars.update(line.task, completed=done, description=text)
        due = time.monotonic() - line.printed >= SECONDS_BETWEEN_LINES or result["done"]
        if due and not self._console.is_interactive:
            line.printed = time.monotonic()
            self._console.print(text)
