"""The run folder. docs/runs.md describes the format."""

import json
import re
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal

from marl_rllib.errors import InputError, unknown
from marl_rllib.files import naming, read_versioned, write_atomically, write_json
from marl_rllib.runs import lock, provenance
from marl_rllib.storage import Place, RemotePath, Source, locate

FORMAT = 1
MANIFEST = "run.json"
CONFIG = "config.yaml"
RANKING = "ranking.json"
OUTPUT = "output.log"
State = Literal["pending", "running", "done", "stopped", "failed", "interrupted"]
Row = dict[str, float]


def trial_name(seed: int, setting: int | None = None) -> str:
    """`setting` numbers a sweep's combinations of values."""
    return f"seed-{seed}" if setting is None else f"{setting:03}-seed-{seed}"


@dataclass(frozen=True)
class Trial:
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
        if not (self.path / "status.json").exists():
            return "pending"
        state: State = read_versioned(self.path / "status.json", FORMAT)["state"]
        return state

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
    def params(self) -> dict[str, Any] | None:
        """A sweep's values, by key; None until they are chosen, and outside a sweep."""
        if not self.setting or not (self.path / "params.json").exists():
            return None
        params: dict[str, Any] = read_versioned(self.path / "params.json", FORMAT)["params"]
        return params

    def set_params(self, params: Mapping[str, Any]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        write_json(self.path / "params.json", {"format": FORMAT, "params": params})

    def write_metrics(self, rows: Sequence[Row], written: int = 0) -> None:
        """The file already holds the first `written` rows. An object has to be replaced whole."""
        file = self.path / "metrics.jsonl"
        if written and not isinstance(file, RemotePath):
            with naming(file), file.open("a", encoding="utf-8") as opened:
                opened.writelines(f"{json.dumps(row)}\n" for row in rows[written:])
        else:
            write_atomically(file, "".join(f"{json.dumps(row)}\n" for row in rows))

    def metrics(self) -> Iterator[Row]:
        """The rows so far, without one that is still being written."""
        return self._rows(iter)

    def metrics_after(self, step: int) -> list[Row]:
        """Parses no more of a long file than it has to."""
        return list(takewhile(lambda row: row["env_steps"] > step, self._rows(reversed)))[::-1]

    def _rows(self, order: Callable[[list[bytes]], Iterator[bytes]]) -> Iterator[Row]:
        with suppress(FileNotFoundError):
            for line in order((self.path / "metrics.jsonl").read_bytes().splitlines()):
                with suppress(ValueError):
                    yield json.loads(line)

    def latest(self) -> Row:
        """Each metric's last value."""
        return {name: value for row in self.metrics() for name, value in row.items()}


class Run:
    def __init__(self, path: Source) -> None:
        self.path = locate(path)
        if not (self.path / MANIFEST).exists():
            if self.path.exists():
                raise InputError(f"{path} is not a run: it has no {MANIFEST}.")
            beside = self.path.parent.glob("*")
            raise unknown("run", str(path), sorted(str(r) for r in beside if _is_run(r)))
        self.manifest = read_versioned(self.path / MANIFEST, FORMAT)
        self.trials = [Trial.of(self.path, name) for name in self.manifest.get("trials", [])]
        if not self.trials:
            raise InputError(f"{self.path / MANIFEST} is damaged: it lists no trials.")

    @classmethod
    @contextmanager
    def create(
        cls, path: Place, config: str, trials: Sequence[str], env: str, **facts: Any
    ) -> Iterator["Run"]:
        """Makes a new run, with `facts` in its manifest. Its lock shows that it is alive."""
        require_unused(path)
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make the run folder {path}: {error.strerror}.") from None
        with lock.held(path):
            require_unused(path)  # another process may have had the lock first
            write_atomically(path / CONFIG, config)
            manifest = {
                "format": FORMAT,
                "id": secrets.token_hex(6),
                **facts,
                "created": datetime.now(UTC).isoformat(timespec="seconds"),
                "trials": list(trials),
                "versions": provenance.versions(env),
                "git": provenance.git_commit(),
            }
            write_json(path / MANIFEST, manifest)
            yield cls(path)

    @property
    def id(self) -> str:
        """Tells it from other runs, wherever it is moved."""
        return str(self.manifest.get("id") or re.sub(r"\D", "", self.manifest["created"]))

    def record(self, **facts: Any) -> None:
        self.manifest |= facts
        write_json(self.path / MANIFEST, self.manifest)

    def trial(self, name: str | int | None = None) -> Trial:
        """A trial by its name or its seed. In a sweep, all but a name mean the best setting's."""
        by_name, setting = {trial.name: trial for trial in self.trials}, self.trials[0].setting
        if setting and (self.path / RANKING).exists():
            setting = read_versioned(self.path / RANKING, FORMAT)["settings"][0]["setting"]
        for trial in self.trials:
            if trial.setting == setting and (name is None or str(name) == str(trial.seed)):
                return trial
        if str(name) not in by_name:
            raise unknown("trial", name, by_name, str(self.path))
        return by_name[str(name)]

    def config_of(self, trial: Trial) -> Place:
        """In a sweep, each trial has its own."""
        return trial.path / CONFIG if trial.setting else self.path / CONFIG

    def status(self) -> list[dict[str, Any]]:
        """One row per trial. `return` is the latest evaluation's, or else training's."""
        alive, rows = lock.is_held(self.path), []
        for trial in self.trials:
            latest, state = trial.latest(), trial.state
            abandoned = state in ("pending", "running") and not alive
            rows.append(
                {
                    "trial": trial.name,
                    "state": "interrupted" if abandoned else state,
                    "env_steps": latest.get("env_steps", 0),
                    "return": latest.get("evaluation/return/mean", latest.get("return/mean")),
                    "seconds": latest.get("seconds", 0),
                    "params": trial.params or {},
                    "seconds_since_step": (
                        trial.seconds_since_step if alive and state == "running" else None
                    ),
                }
            )
        return rows


def _is_run(place: Place) -> bool:
    try:
        return (place / MANIFEST).exists()
    except OSError:
        return False


def require_unused(path: Place) -> None:
    if path.exists() and (not path.is_dir() or any(f.name != lock.LOCK for f in path.iterdir())):
        advice = "Continue it with `marl resume`, or choose" if _is_run(path) else "Choose"
        raise InputError(
            f"{path} already exists, and is never overwritten. {advice} another --out."
        )


def default_path(name: str) -> Path:
    safe = re.sub(r"[^\w.-]+", "-", name).strip(".-") or "run"
    base = f"{safe}-{datetime.now():%Y%m%d-%H%M%S}"
    candidates = (Path("runs", base + f"-{n}" * (n > 1)) for n in range(1, 1_000))
    return next(path for path in candidates if not path.exists())
