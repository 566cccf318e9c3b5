"""From a YAML file and command-line changes to an Experiment."""

import copy
import difflib
import re
from collections.abc import Hashable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from marl_rllib import imports
from marl_rllib.algorithms.registry import method_class
from marl_rllib.errors import InputError, unknown
from marl_rllib.experiment.schema import Experiment
from marl_rllib.training.team_settings import PLAYERS, TeamSettings

MOST_BYTES = 256 * 1024
MOST_VALUES = 100_000  # once aliases are expanded
DEEPEST = 32
# Sections that may be written as a bare value, and the key that such a value is for.
_BARE = {"env": "id", "algorithm": "name", "frozen": "run"}


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, and reads 3e-4 as a number, which YAML 1.1 does not."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {key.value!r} is repeated"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), list("-+0123456789")
)


def parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return _expanded(yaml.load(text, _Loader), source, budget=[MOST_VALUES])
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        tabs = "'\\t'" in str(error.problem)
        problem = "indent with spaces, not tabs" if tabs else error.problem
        raise InputError(f"{source}{line}: {problem}") from None
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{source} is not readable as YAML: {error}") from None


def _expanded(value: Any, source: str, budget: list[int], depth: int = 0) -> Any:
    """A copy in which aliases share nothing, so that changing one key changes no other."""
    budget[0] -= 1
    if budget[0] < 0 or depth > DEEPEST:
        raise InputError(f"{source} has more than {MOST_VALUES:,} values or {DEEPEST} levels")
    if isinstance(value, dict):
        return {key: _expanded(each, source, budget, depth + 1) for key, each in value.items()}
    if isinstance(value, list):
        return [_expanded(each, source, budget, depth + 1) for each in value]
    return value


def read_file(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise unknown("file", str(path), sorted(path.parent.glob("*.y*ml")))
    try:
        with path.open("rb") as file:
            text = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if len(text) > MOST_BYTES:
        raise InputError(f"{path} is larger than {MOST_BYTES // 1024} KiB")
    data = parse_yaml(text, str(path))
    if not isinstance(data, dict) or not data:
        problem = "should hold `key: value` lines" if data else "is empty"
        raise InputError(f"{path} {problem}. It needs at least `env:` and `algorithm:`.")
    return _anchored(_spelt_out(data), path.parent)


def parse_change(change: str) -> tuple[str, Any]:
    """Reads the KEY=VALUE of a --set."""
    key, equals, value = change.partition("=")
    if not equals or not all(key.strip().split(".")):
        raise InputError(f"--set {change}: write KEY=VALUE, as in --set algorithm.lr=3e-4")
    return key.strip(), parse_yaml(value, f"--set {key}")


def changed(data: dict[str, Any], changes: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """`data` with each dotted key set. A mapping is merged into the section that is there."""
    data = copy.deepcopy(data)
    for key, value in changes:
        for part in reversed(key.split(".")):
            value = {part: value}
        change = _anchored(_spelt_out(value), Path.cwd())
        _unseat(data.get("teams"), change.get("teams"))
        _merge(data, change)
    return data


def _unseat(teams: Any, changes: Any) -> None:
    """A team has one player, so a change that names a new one removes the old."""
    for name in (
        teams.keys() & changes.keys()
        if isinstance(teams, dict) and isinstance(changes, dict)
        else ()
    ):
        team, change = teams[name], changes[name]
        if isinstance(team, dict) and isinstance(change, dict) and change.keys() & PLAYERS:
            kept = {"agents", *change, *(["snapshots"] if "same_as" in change else [])}
            teams[name] = {key: value for key, value in team.items() if key in kept}


def _merge(section: dict[str, Any], change: dict[str, Any], path: str = "") -> None:
    for key, value in change.items():
        present = section.get(key)
        if not isinstance(value, dict) or not value or present is None:
            section[key] = value
        elif isinstance(present, dict):
            _merge(present, value, f"{path}{key}.")
        else:
            raise InputError(f"--set: {path}{key} is {present!r}, which has no keys inside it")


def _spelt_out(data: dict[str, Any]) -> dict[str, Any]:
    """`data` with its bare values as sections, so that a change can be merged into them."""
    bare = (name for name in _BARE if isinstance(data.get(name), str))
    data = {**data, **{name: {_BARE[name]: data[name]} for name in bare}}
    if isinstance(data.get("teams"), dict):
        teams = {name: TeamSettings.from_shorthand(team) for name, team in data["teams"].items()}
        data["teams"] = {n: _spelt_out(t) if isinstance(t, dict) else t for n, t in teams.items()}
    return data


def _anchored(data: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Makes paths absolute. They start from `folder`, or else from the working directory."""

    def start(path: str) -> Path:
        return Path.cwd() if Path(path).exists() and not (folder / path).exists() else folder

    def anchor(reference: Any) -> Any:
        if isinstance(reference, list):
            return [anchor(each) for each in reference]
        if not isinstance(reference, str):
            return reference
        return imports.anchored(reference, start(imports.split(reference)[0]))

    if isinstance(env := data.get("env"), dict) and "id" in env:
        env["id"] = anchor(env["id"])
    if "callbacks" in data:
        data["callbacks"] = anchor(data["callbacks"])
    for team in data["teams"].values() if isinstance(data.get("teams"), dict) else ():
        frozen = team.get("frozen") if isinstance(team, dict) else None
        if isinstance(frozen, dict) and isinstance(frozen.get("run"), str):
            frozen["run"] = str((start(frozen["run"]) / Path(frozen["run"]).expanduser()).resolve())
    return data


def read_experiment(file: Path | None, changes: Iterable[tuple[str, Any]] = ()) -> Experiment:
    data = changed(read_file(file) if file else {}, changes)
    for key in data.keys() - Experiment.model_fields.keys():
        raise _misplaced(key, data)
    return Experiment.parse(data)


def _misplaced(key: Any, data: dict[str, Any]) -> InputError:
    """The error for an unknown top-level key, which may belong in a section, as `lr` does."""
    sections = {name: Experiment.section(name) for name in Experiment.model_fields}
    if not difflib.get_close_matches(str(key), sections, cutoff=0.8):  # spare a typo torch's import
        with suppress(KeyError, TypeError):
            sections["algorithm"] = method_class(data["algorithm"]["name"]).Settings
    for name, section in sections.items():
        if section and key in section.model_fields:
            return InputError(f"unknown key {key!r}. Did you mean '{name}.{key}'?")
    return unknown("key", key, Experiment.model_fields)
