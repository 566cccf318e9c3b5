"""One trial's part of a run folder: its state, its values and its metrics."""

import json
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, Literal, get_args

from marl_rllib.errors import InputError, first_few
from marl_rllib.files import (
    UNREADABLE,
    DamagedFile,
    naming,
    read_versioned,
    unreadable,
    write_atomically,
    write_json,
)
from marl_rllib.runs.layout import CONFIG, FORMAT, METRICS, config_fault
from marl_rllib.storage import Place, RemotePath

State = Literal["pending", "running", "done", "stopped", "failed", "interrupted"]
Row = dict[str, float]
DATA_UPDATES = "data_updates"  # in the rows of a run with a dataset
HELD_OUT = "held_out/imitation"  # and of one that has no environment to be scored in


def progress(row: Mapping[str, float]) -> int:
    """It rises from row to row, also while updates on a dataset take no steps."""
    return int(row["env_steps"] + row.get(DATA_UPDATES, 0))


def trial_name(seed: int, setting: int | None = None) -> str:
    """`setting` numbers a sweep's combinations of values."""
    return f"seed-{seed}" if setting is None else f"{setting:03}-seed-{seed}"


@dataclass(frozen=True)
class Trial:
    """What is damaged in its files is passed over, and `faults` tells of it."""

    path: Place

    @classmethod
    def of(cls, run: Place, name: str) -> "Trial":
        return cls(run / "trials" / name)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def seed(self) -> int:
        return int(self.name.rpartition("-")[2])

    @property
    def setting(self) -> str:
        """What a sweep's trials that differ only in their seed have in common."""
        return self.name.partition("seed-")[0].rstrip("-")

    @property
    def policy_folder(self) -> Place:
        return self.path / "policy"

    @property
    def error_file(self) -> Place:
        return self.path / "error.txt"

    @property
    def state(self) -> State:
        try:
            return self._stored("status", "state") or "pending"
        except DamagedFile:
            return "interrupted"

    def set_state(self, state: State) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        write_json(self.path / "status.json", {"format": FORMAT, "state": state})

    @property
    def seconds_since_step(self) -> float | None:
        with suppress(InputError, KeyError, TypeError):
            stepped: float = read_versioned(self.path / "stepped.json", FORMAT)["time"]
            return max(round(time.time() - stepped, 1), 0)
        return None

    def set_stepped(self, seconds_ago: float) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        content = {"format": FORMAT, "time": time.time() - seconds_ago}
        write_json(self.path / "stepped.json", content)

    @property
    def device(self) -> str | None:
        """Where it last learnt; None if it has not begun, or began before this was recorded."""
        with suppress(InputError, KeyError):
            return str(read_versioned(self.path / "device.json", FORMAT)["device"])
        return None

    def set_device(self, name: str) -> None:
        write_json(self.path / "device.json", {"format": FORMAT, "device": name})

    @property
    def params(self) -> dict[str, Any] | None:
        """A sweep's values, by key; None until they are chosen, and outside a sweep."""
        try:
            return self._stored("params", "params") if self.setting else None
        except DamagedFile:
            return None

    def _stored(self, name: str, key: str) -> Any:
        if not (file := self.path / f"{name}.json").exists():
            return None
        value = read_versioned(file, FORMAT).get(key)
        if not (value in get_args(State) if key == "state" else isinstance(value, dict)):
            raise unreadable(file, KeyError(key))
        return value

    def set_params(self, params: Mapping[str, Any]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        write_json(self.path / "params.json", {"format": FORMAT, "params": params})

    def write_metrics(self, rows: Sequence[Row], written: int = 0) -> None:
        """The file already holds the first `written` rows. An object has to be replaced whole."""
        file = self.path / METRICS
        if written and not isinstance(file, RemotePath):
            with naming(file), file.open("a", encoding="utf-8") as opened:
                opened.writelines(f"{json.dumps(row)}\n" for row in rows[written:])
        else:
            write_atomically(file, "".join(f"{json.dumps(row)}\n" for row in rows))

    def metrics(self) -> Iterator[Row]:
        """The rows so far, without one that is still being written."""
        return filter(None, map(_row, self._lines()))

    def metrics_after(self, step: int) -> list[Row]:
        """By their progress(). It parses no more of a long file than it has to."""
        rows = filter(None, map(_row, reversed(self._lines())))
        return list(takewhile(lambda row: progress(row) > step, rows))[::-1]

    def _lines(self) -> list[bytes]:
        try:
            return (self.path / METRICS).read_bytes().splitlines(keepends=True)
        except FileNotFoundError:
            return []
        except OSError as error:
            if isinstance(failure := unreadable(self.path / METRICS, error), DamagedFile):
                return [b"?\n"]  # the disk's fault, which counts as a bad line
            raise failure from None

    def bad_lines(self) -> list[int]:
        """Their numbers in the metrics file. The last may still be being written."""
        lines = self._lines()
        if lines and not lines[-1].endswith(b"\n") and self.state == "running":
            lines.pop()
        return [number for number, line in enumerate(lines, 1) if line.strip() and not _row(line)]

    def faults(self) -> list[str]:
        """A sentence for each of its small files that is damaged."""
        found = []
        for name, key in (("status", "state"), ("params", "params")):
            try:
                self._stored(name, key)
            except DamagedFile as error:
                outcome = " The trial counts as interrupted." if key == "state" else ""
                found.append(f"{error}{outcome}")
        if self.setting and (fault := config_fault(self.path / CONFIG)):
            found.append(fault)
        if bad := list(map(str, self.bad_lines())):
            which = f"lines {first_few(bad, 3)} are" if bad[1:] else f"line {bad[0]} is"
            found.append(f"In {self.path / METRICS}, {which} damaged, and skipped.")
        return found

    def has_policy(self) -> bool:
        return any(self.policy_folder.glob("*.safetensors"))

    def latest(self) -> Row:
        """Each metric's last value."""
        return {name: value for row in self.metrics() for name, value in row.items()}


def _row(line: bytes) -> Row | None:
    with suppress(*UNREADABLE, RecursionError):
        row: Row = json.loads(line.lstrip(b"\0"))  # a crash can leave zeros where a line was
        if row["env_steps"] >= 0 and all(map(math.isfinite, row.values())):
            return row
    return None
