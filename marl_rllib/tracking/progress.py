"""Training progress: on a terminal a bar per trial, or a sweep's table; plain lines elsewhere."""

import math
import sys
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any, Self

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from marl_rllib.messages import plain
from marl_rllib.redaction import without_secrets
from marl_rllib.runs.trial import DATA_UPDATES, HELD_OUT

SECONDS_BETWEEN_LINES = 10.0
Facts = dict[str, Any]  # a trial's state, and the latest value of each name in its results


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


def describe(params: Mapping[str, Any]) -> str:
    """A sweep's values in a line."""

    def shown(value: Any) -> str:
        return f"{value:.3g}" if isinstance(value, float) else str(value)

    params = without_secrets(params)
    return " ".join(f"{key.removeprefix('algorithm.')}={shown(v)}" for key, v in params.items())


def unequal_budgets(steps: Mapping[str, float]) -> str:
    """A warning, if some of those that are ranked trained over a tenth longer than others."""
    if not steps or max(steps.values()) <= 1.1 * min(steps.values()):
        return ""
    least, most = (pick(steps, key=steps.__getitem__) for pick in (min, max))
    return (
        f"These are ranked on unequal budgets: from {short(steps[least])} steps for {least} "
        f"to {short(steps[most])} for {most}."
    )


def _score(facts: Facts, name: str) -> str:
    return f"{facts[name]:.4g}" if name in facts else ""


def _pause(facts: Facts) -> str:
    """Nothing while steps come."""
    paused = facts["state"] == "running" and facts.get("idle", 0) >= SECONDS_BETWEEN_LINES
    return f"no step for {clock(facts['idle'])}" if paused else ""


def _counts(facts: Facts) -> tuple[int, int, str]:
    """How far it is, out of how many, of what."""
    if facts.get(DATA_UPDATES) and not facts["env_steps"]:
        return facts[DATA_UPDATES], facts["last_update"], "updates on the data"
    return facts["env_steps"], facts["last_step"], "steps"


def _line(facts: Facts) -> str:
    done, total, unit = _counts(facts)
    rate = done / max(facts.get("seconds", 0) - facts.get("seconds_on_data", 0), 1e-9)
    scores = {"return": "return/mean", "evaluation": "evaluation/return/mean", "held-out": HELD_OUT}
    parts = [f"{short(done)}/{short(total)} {unit}", f"{short(rate)}/s"]
    parts += [f"{label} {_score(facts, name)}" for label, name in scores.items() if name in facts]
    return "  ".join([*parts, _pause(facts) or f"{clock(max(total - done, 0) / rate)} left"])


class TrainingProgress:
    def __init__(self, console: Console, trials: int, ranked_by: tuple[str, bool] | None) -> None:
        """For a sweep, `ranked_by` is its metric's name, and whether more is better."""
        self._console, self._count, self._ranked_by = console, trials, ranked_by
        self._trials: dict[str, Facts] = {}
        self._printed: dict[str, float] = {}
        self._live = Live(
            console=console,
            get_renderable=self._render,
            transient=bool(ranked_by),
            redirect_stderr=sys.stderr.isatty(),
        )

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._live.stop()

    def report(self, name: str, result: Mapping[str, Any]) -> None:
        facts = self._trials.setdefault(name, {"state": "running"})
        if result.get("env_steps") and facts.get("env_steps") == 0:
            facts["seconds_on_data"] = facts.get("seconds", 0)
        facts.update({"idle": 0, **result})  # in one step, since two threads report
        if notices := result.get("notices"):
            self._console.print(f"{name}: {notices}")
        news = "env_steps" in result or ("env_steps" in facts and _pause(facts))
        if news and not self._console.is_interactive:
            silence = time.monotonic() - self._printed.get(name, -math.inf)
            if silence >= max(SECONDS_BETWEEN_LINES, facts["idle"] / 2) or result.get("done"):
                self._printed[name] = time.monotonic()
                parts = (self._labelled(name, facts), facts["params"])
                self._console.print("  ".join(filter(None, parts)))

    def _labelled(self, name: str, facts: Facts) -> str:
        return f"{name}  {_line(facts)}" if self._count > 1 else _line(facts)

    def _render(self) -> Table:
        trials = dict(self._trials)  # another thread draws
        return self._table(trials, *self._ranked_by) if self._ranked_by else self._bars(trials)

    def _bars(self, trials: dict[str, Facts]) -> Table:
        grid = Table.grid(padding=(0, 1), expand=True)
        grid.add_column(ratio=1)
        grid.add_column(no_wrap=True)
        for name, facts in trials.items():
            if "env_steps" in facts:
                done, total, _ = _counts(facts)
                bar = ProgressBar(total, done)
                grid.add_row(bar, Text(self._labelled(name, facts)))
        if not grid.rows:
            grid.add_row(
                ProgressBar(total=None), "  ".join(["starting", *map(_pause, trials.values())][:2])
            )
        return grid

    def _table(self, trials: dict[str, Facts], metric: str, rising: bool) -> Table:
        """The running trials, and then the best of the rest, as far as the screen goes."""

        def order(name: str) -> tuple[bool, float]:
            score = trials[name].get("objective")
            sign = -1 if rising else 1
            rank = math.inf if score is None else sign * score
            return trials[name]["state"] != "running", rank

        states = Counter(facts["state"] for facts in trials.values())
        states["pending"] += self._count - len(trials)
        summary = ", ".join(f"{count} {state}" for state, count in states.items() if count)
        table = Table(box=None, pad_edge=False, caption=summary, caption_justify="left")
        for header in ("trial", "state", "steps", metric, "values"):
            numeric = header in ("steps", metric)
            table.add_column(
                Text(plain(header)),
                justify="right" if numeric else "left",
                no_wrap=header != "values",
            )
        for name in sorted(trials, key=order)[: max(self._console.height - 6, 1)]:
            facts = trials[name]
            steps = short(facts.get("env_steps", 0))
            values = Text(plain(facts.get("params", "")), no_wrap=True)
            table.add_row(
                name, _pause(facts) or facts["state"], steps, _score(facts, "objective"), values
            )
        return table
