"""The run folder. docs/runs.md describes the format."""

import json
import math
import re
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, get_args

import yaml

from marl_rllib.errors import InputError, first_few, unknown
from marl_rllib.files import (
    UNREADABLE,
    DamagedFile,
    naming,
    read_versioned,
    unreadable,
    write_atomically,
    write_json,
)
from marl_rllib.redaction import without_secrets
from marl_rllib.runs import lock, provenance
from marl_rllib.storage import Place, RemotePath, Source, locate

FORMAT = 1
MANIFEST = "run.json"
CONFIG = "config.yaml"
RANKING = "ranking.json"
OUTPUT = "output.log"
METRICS = "metrics.jsonl"
State = Literal["pending", "running", "done", "stopped", "failed", "interrupted"]
Row = dict[str, float]
# Every version has written these keys last. A list that is cut after its key has no first item.
_LAST_KEYS = {CONFIG: "callbacks", "best.yaml": "teams"}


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
        """Parses no more of a long file than it has to."""
        rows = filter(None, map(_row, reversed(self._lines())))
        return list(takewhile(lambda row: row["env_steps"] > step, rows))[::-1]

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


class NeverBegan(InputError):
    """Its command was killed before it had stored anything."""


class Run:
    def __init__(self, path: Source) -> None:
        self.path = locate(path)
        self.fault = ""  # if there is one, the manifest is a guess
        if not self.path.exists():
            beside = self.path.parent.glob("*")
            raise unknown("run", str(path), sorted(str(r) for r in beside if _is_run(r)))
        try:
            self.manifest = read_versioned(self.path / MANIFEST, FORMAT)
            if not _are_trials(self.manifest.get("trials")):
                raise DamagedFile(f"{self.path / MANIFEST} is damaged: it lists no trials.")
        except DamagedFile as error:
            if not (guess := _guessed_manifest(self.path)):
                if _is_unused(self.path):
                    raise NeverBegan(f"{path} is not a run: nothing was stored in it.") from None
                if not (self.path / MANIFEST).exists():
                    raise InputError(f"{path} is not a run: it has no {MANIFEST}.") from None
                raise
            self.manifest, self.fault = guess, f"{error} {CONFIG} stands in for it."
        self.trials = [Trial.of(self.path, name) for name in self.manifest["trials"]]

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
        if setting and str(name) not in by_name:
            setting = self.best_setting() or setting
        for trial in self.trials:
            if trial.setting == setting and (name is None or str(name) == str(trial.seed)):
                return trial
        if str(name) not in by_name:
            raise unknown("trial", name, by_name, str(self.path))
        return by_name[str(name)]

    def best_setting(self) -> str | None:
        """None until a sweep has been ranked."""
        if not (file := self.path / RANKING).exists():
            return None
        with suppress(DamagedFile, LookupError, TypeError):
            return str(read_versioned(file, FORMAT)["settings"][0]["setting"])
        raise DamagedFile(f"{file} is damaged. Name a trial, or let `marl resume` rank them again.")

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
                    "device": trial.device,
                    "params": without_secrets(trial.params or {}),
                    "seconds_since_step": (
                        trial.seconds_since_step if alive and state == "running" else None
                    ),
                }
            )
        return rows


def config_fault(file: Place) -> str:
    """A sentence, if `file` is an experiment that a run stored, and it has lost its end."""
    folder = file.parent.resolve()
    run = folder.parent.parent if folder.parent.name == "trials" else folder
    in_a_run = any((run / name).exists() for name in (MANIFEST, lock.LOCK))
    if file.name not in _LAST_KEYS or not in_a_run or not file.exists():
        return ""
    try:
        content, key = file.read_bytes(), _LAST_KEYS[file.name]
    except OSError as error:
        return str(unreadable(file, error))
    if not content.strip(b"\0 \r\n"):
        return f"{file} is damaged: it is empty."
    if content.startswith(b"format:") and not re.search(rf"(?m)^{key}:\s*\S".encode(), content):
        return f"{file} is damaged: it is cut short, before its last key, `{key}`."
    return ""


def _are_trials(names: Any) -> bool:
    plain = re.compile(r"(\d+-)?seed-\d+").fullmatch
    return isinstance(names, list) and bool(names) and all(plain(str(name)) for name in names)


def _guessed_manifest(path: Place) -> dict[str, Any] | None:
    """From the experiment and the trials' folders, if they show that a run was made here."""
    with suppress(*UNREADABLE, yaml.YAMLError):
        if any((path / name).exists() for name in (MANIFEST, lock.LOCK, "trials")):
            config = yaml.safe_load((path / CONFIG).read_bytes())
            first = 0 if config.get("tune", {}).get("space") else None
            names = [trial_name(seed, first) for seed in config["seed"]]
            names += sorted(it.name for it in (path / "trials").glob("*") if _are_trials([it.name]))
            facts = {"format": FORMAT, "id": secrets.token_hex(6), "name": config["name"]}
            return facts | {"trials": list(dict.fromkeys(names))}
    return None


def _is_run(place: Place) -> bool:
    try:
        return (place / MANIFEST).exists() or bool(_guessed_manifest(place))
    except OSError:
        return False


def _is_unused(path: Place) -> bool:
    """A kill may leave the lock, and the start of the first file."""
    left = rf"{re.escape(lock.LOCK)}|\.{re.escape(CONFIG)}\.\d+\.partial"
    return path.is_dir() and all(re.fullmatch(left, each.name) for each in path.iterdir())


def require_unused(path: Place) -> None:
    if path.exists() and not _is_unused(path):
        advice = "Continue it with `marl resume`, or choose" if _is_run(path) else "Choose"
        raise InputError(
            f"{path} already exists, and is never overwritten. {advice} another --out."
        )


def default_path(name: str) -> Path:
    safe = re.sub(r"[^\w.-]+", "-", name).strip(".-") or "run"
    base = f"{safe}-{datetime.now():%Y%m%d-%H%M%S}"
    candidates = (Path("runs", f"{base}-{n}" if n > 1 else base) for n in range(1, 1_000))
    return next(path for path in candidates if not path.exists())
