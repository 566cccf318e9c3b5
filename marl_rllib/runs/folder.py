"""A run folder as a whole: making it, its manifest, and finding its trials."""

import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml

from marl_rllib.errors import InputError, unknown
from marl_rllib.files import (
    UNREADABLE,
    DamagedFile,
    read_versioned,
    write_atomically,
    write_json,
)
from marl_rllib.redaction import without_secrets
from marl_rllib.runs import lock, provenance
from marl_rllib.runs.layout import CONFIG, FORMAT, MANIFEST, RANKING
from marl_rllib.runs.trial import DATA_UPDATES, HELD_OUT, Trial, trial_name
from marl_rllib.storage import Place, Source, locate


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
                    **{key: latest[key] for key in (DATA_UPDATES, HELD_OUT) if key in latest},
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
