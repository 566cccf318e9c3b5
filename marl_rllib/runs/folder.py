"""The run folder. docs/runs.md describes the format."""

import json
import os
import platform
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from marl_rllib.errors import InputError, unknown
from marl_rllib.files import read_versioned, write_atomically, write_json

FORMAT = 1
MANIFEST = "run.json"
CONFIG = "config.yaml"
State = Literal["pending", "running", "done", "failed", "interrupted"]
_PACKAGES = ("marl-rllib", "ray", "torch", "numpy", "gymnasium", "pettingzoo", "supersuit")


def trial_name(seed: int) -> str:
    return f"seed-{seed}"


@dataclass(frozen=True)
class Trial:
    path: Path

    @classmethod
    def of(cls, run: Path, name: str) -> "Trial":
        return cls(run / "trials" / name)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def policy_folder(self) -> Path:
        return self.path / "policy"

    @property
    def error_file(self) -> Path:
        return self.path / "error.txt"

    @property
    def state(self) -> State:
        state: State = read_versioned(self.path / "status.json", FORMAT)["state"]
        return state

    def set_state(self, state: State) -> None:
        write_json(self.path / "status.json", {"format": FORMAT, "state": state})

    def append_metrics(self, row: Mapping[str, float]) -> None:
        with (self.path / "metrics.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")

    def metrics(self) -> Iterator[dict[str, float]]:
        """The rows so far, without one that is still being written."""
        with suppress(FileNotFoundError), (self.path / "metrics.jsonl").open("rb") as file:
            for line in file:
                with suppress(ValueError):
                    yield json.loads(line)


class Run:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        if not (self.path / MANIFEST).exists():
            if self.path.exists():
                raise InputError(f"{path} is not a run: it has no {MANIFEST}.")
            raise unknown(
                "run", str(path), sorted(f.parent for f in self.path.parent.glob("*/run.json"))
            )
        self.manifest = read_versioned(self.path / MANIFEST, FORMAT)
        self.trials = [Trial.of(self.path, name) for name in self.manifest.get("trials", [])]
        if not self.trials:
            raise InputError(f"{self.path / MANIFEST} is damaged: it lists no trials.")

    @classmethod
    @contextmanager
    def create(
        cls, path: Path, config: str, seeds: Sequence[int], env: str, **facts: Any
    ) -> Iterator["Run"]:
        """Makes a new run, with `facts` in its manifest. Its lock shows that it is alive."""
        require_unused(path)
        try:
            path.mkdir(parents=True, exist_ok=True)
            (path / "trials").mkdir()  # of two processes racing for the folder, one fails here
        except OSError as error:
            raise InputError(f"Cannot make the run folder {path}: {error.strerror}.") from None
        with _lock(path):
            names = [trial_name(seed) for seed in seeds]
            for name in names:
                Trial.of(path, name).path.mkdir()
                Trial.of(path, name).set_state("pending")
            write_atomically(path / CONFIG, config)
            manifest = {
                "format": FORMAT,
                **facts,
                "created": datetime.now(UTC).isoformat(timespec="seconds"),
                "trials": names,
                "versions": _versions(env),
                "git": _git_commit(),
            }
            write_json(path / MANIFEST, manifest)
            yield cls(path)

    def trial(self, name: str | int | None = None) -> Trial:
        """A trial by its name or its seed; the first by default."""
        by_name = {trial.name: trial for trial in self.trials}
        if name is None:
            return self.trials[0]
        wanted = trial_name(int(name)) if str(name).isdigit() else str(name)
        if wanted not in by_name:
            raise unknown("trial", name, by_name, str(self.path))
        return by_name[wanted]

    def is_alive(self) -> bool:
        try:
            with _lock(self.path).acquire(blocking=False):
                return False
        except Timeout:
            return True
        except OSError:  # a read-only copy
            return False

    def status(self) -> list[dict[str, Any]]:
        """One row per trial. `return` is the latest evaluation's, or else training's."""
        alive, rows = self.is_alive(), []
        for trial in self.trials:
            latest: dict[str, float] = {}
            for row in trial.metrics():
                latest |= row
            state = trial.state
            rows.append(
                {
                    "trial": trial.name,
                    "state": "interrupted"
                    if state in ("pending", "running") and not alive
                    else state,
                    "env_steps": latest.get("env_steps", 0),
                    "return": latest.get("evaluation/return/mean", latest.get("return/mean")),
                    "seconds": latest.get("seconds", 0),
                }
            )
        return rows


def _lock(run: Path) -> FileLock:
    return FileLock(run / ".lock")


def require_unused(path: Path) -> None:
    if "://" in str(path) or re.match(r"(s3|gs):", str(path)):
        raise InputError(f"--out {path}: a run is written to a folder, not to a URI.")
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} already exists, and is never overwritten. Choose another --out.")


def default_path(name: str) -> Path:
    safe = re.sub(r"[^\w.-]+", "-", name).strip(".-") or "run"
    base = f"{safe}-{datetime.now():%Y%m%d-%H%M%S}"
    candidates = (Path("runs", base + f"-{n}" * (n > 1)) for n in range(1, 1_000))
    return next(path for path in candidates if not path.exists())


def _versions(env_id: str) -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in (*_PACKAGES, re.split(r"[.:/]", env_id)[0]):
        with suppress(metadata.PackageNotFoundError, ValueError):
            versions[package] = metadata.version(package)
    return versions


def _git_commit() -> dict[str, Any] | None:
    """The working directory's commit. Never its remote, which may hold a token."""

    def git(*args: str) -> str:
        done = subprocess.run(
            ["git", *args], capture_output=True, text=True, check=True, timeout=10
        )
        return done.stdout.strip()

    try:
        changes = git("status", "--porcelain", "--untracked-files=no")
        return {"commit": git("rev-parse", "HEAD"), "modified": bool(changes)}
    except (OSError, subprocess.SubprocessError):
        return None
