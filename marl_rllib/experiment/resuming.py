"""Whether an experiment is the one that began a run, as `marl train --resume` must know."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from marl_rllib import imports
from marl_rllib.errors import InputError
from marl_rllib.experiment.named_files import contents_checksum, named_path
from marl_rllib.experiment.reader import read_stored
from marl_rllib.experiment.schema import Experiment
from marl_rllib.migrations.experiments import as_checksummed
from marl_rllib.redaction import without_folders, without_secrets
from marl_rllib.runs.folder import Run
from marl_rllib.runs.layout import CONFIG

Keys = tuple[Any, ...]


def checksum(experiment: Experiment, code: Path) -> str:
    """Of the settings that were given and, if they name Python files, of all those in `code`.

    It is stored in runs, so it must never change. It leaves out secrets and folders, which
    `require_same` compares with the run's own.
    """
    return _checksum(_given(experiment), code)


def _checksum(given: dict[str, Any], code: Path) -> str:
    text = yaml.safe_dump(_in_checksum(given))
    files = sorted(each for each in code.glob("*.py") if each.is_file()) if ".py" in text else []
    return hashlib.sha256(b"".join([text.encode(), *map(Path.read_bytes, files)])).hexdigest()[:16]


def require_same(experiment: Experiment, code: Path, run: Run) -> None:
    stored, began = read_stored(run.path / CONFIG), run.manifest.get("origin")
    keys = list(_unlike_in_secrets_or_folders(experiment, stored, code, run.manifest.get("code")))
    if began is None:  # a run of version 0.1, or one whose manifest was rebuilt
        keys += _unlike_in_plain_settings(experiment, stored)
    given = as_checksummed(_given(experiment), yaml.safe_load((run.path / CONFIG).read_bytes()))
    if keys or began not in (None, _checksum(given, code)):
        cause = f", with another {without_folders(without_secrets(keys[0]))}" if keys else ""
        raise InputError(
            f"Another experiment began the run {run.path}{cause}. Choose another --out."
        )


def _given(experiment: Experiment) -> dict[str, Any]:
    return experiment.model_dump(mode="json", exclude_defaults=True)


def _in_checksum(settings: dict[str, Any]) -> Any:
    return without_folders(without_secrets(settings, wary=True))


def _unlike_in_secrets_or_folders(
    experiment: Experiment, stored: Experiment, code: Path, first_code: str | None
) -> Iterator[str]:
    given = _given(experiment)
    theirs = dict(_leaves(_with_code_in(code, first_code, stored.model_dump(mode="json"))))
    for (keys, value), covered in zip(_leaves(given), _covered(given), strict=True):
        # A team whose algorithm equals the experiment's is stored without it.
        shared = theirs.get(keys[2:]) if keys[0] == "teams" else None
        if not covered and value != theirs.get(keys, shared):
            yield ".".join(map(str, keys))


def _covered(given: dict[str, Any]) -> Iterator[bool]:
    """For each leaf, whether the checksum has its keys and its value as they are."""
    shown = dict(_leaves(_in_checksum(given)))
    return (keys in shown and shown[keys] == value for keys, value in _leaves(given))


def _leaves(value: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    if value and isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(each, (*keys, key))
    else:
        yield keys, value


def _with_code_in(code: Path, first_code: str | None, value: Any) -> Any:
    """Stored settings, with the same code at its present place. Each job gets a new folder."""
    if isinstance(value, list):
        return [_with_code_in(code, first_code, each) for each in value]
    if isinstance(value, dict):
        pairs = (_with_code_in(code, first_code, list(pair)) for pair in value.items())
        return dict(pairs)
    if not isinstance(value, str):
        return value
    if imports.split(value)[0].endswith(".py"):
        value = imports.anchored(value, code)
    if not first_code or (moved := value.replace(f"{first_code}/", f"{code}/")) == value:
        return value
    before, now = named_path(value), named_path(moved)
    same = not before or (now and contents_checksum(before) == contents_checksum(now))
    return moved if same else value


def _unlike_in_plain_settings(experiment: Experiment, stored: Experiment) -> Iterator[str]:
    """A stored run has every automatic choice written out, so only some keys can be compared."""

    def compared(each: Experiment) -> dict[str, Any]:
        found = each.model_dump(mode="json", include={"steps", "seed", "stages", "callbacks"})
        found["algorithm"] = each.algorithm_name
        found["tune.space"] = each.tune.model_dump(mode="json")["space"]
        found["evaluation.env"] = each.evaluation.env
        found |= {f"env.{key}": getattr(each.env, key) for key in ("id", "kwargs", "wrappers")}
        if each.algorithm_name == experiment.algorithm_name and not each.tune.space:
            section = each.settings().dump_of(_given(experiment)["algorithm"])
            found |= {f"algorithm.{key}": value for key, value in section.items()}
        return dict(_in_checksum(found))

    ours, theirs = compared(experiment), compared(stored)
    return (key for key in ours if ours[key] != theirs.get(key))
