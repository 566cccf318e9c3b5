"""From a YAML file, those that it extends, and command-line changes to an Experiment."""

import copy
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from marl_rllib.errors import InputError, unknown
from marl_rllib.experiment import catalog, yaml_file
from marl_rllib.experiment.origins import Origins
from marl_rllib.experiment.paths import anchored, found_from
from marl_rllib.experiment.schema import Experiment
from marl_rllib.experiment.tune_settings import TuneSettings, flattened
from marl_rllib.files import DamagedFile
from marl_rllib.migrations.experiments import upgraded
from marl_rllib.planning.settings import with_implied_keys
from marl_rllib.planning.team_settings import PLAYERS, TeamSettings
from marl_rllib.redaction import without_secrets
from marl_rllib.runs.layout import config_fault
from marl_rllib.storage import Place

MOST_FILES = 16
# Sections that may be written as a bare value, and the key that such a value is for.
_BARE = {"env": "id", "algorithm": "name", "frozen": "run", "init_from": "run"}
_BARE |= {"teacher": "run", "data": "path"}
# Lists that may be left out, or written as their only item.
_LISTS = re.compile(
    r"stages|seed|callbacks|(evaluation\.|stages\.\d+\.)?env\.(wrappers|imports|masks)"
    r"|teams\.[^.]+\.agents|(teams\.[^.]+\.|stages\.\d+\.)?algorithm\.\w*hidden"
)


def read_file(path: Path, origins: Origins | None = None) -> dict[str, Any]:
    """A file's keys, over those of the files that it extends."""
    origins = origins or Origins()
    data: dict[str, Any] = {}
    for file, own, lines in _layers(path, (), [MOST_FILES]):
        origins.places |= {".".join(keys): f"{file}, line {line}" for keys, line in lines.items()}
        for keys, line in lines.items():
            if keys[-1] in _BARE and (*keys, _BARE[keys[-1]]) not in lines and _is_bare(own, keys):
                origins.places[".".join((*keys, _BARE[keys[-1]]))] = f"{file}, line {line}"
        with origins.in_errors():
            own = _normalized(upgraded(own), file.parent)
        _unseat(data.get("teams"), own.get("teams"))
        _extend(data, own)
    return data


def _is_bare(data: Any, keys: yaml_file.Keys) -> bool:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return isinstance(data, str)


def _layers(
    path: Path, extending: tuple[Path, ...], budget: list[int]
) -> Iterator[tuple[Path, dict[str, Any], dict[yaml_file.Keys, int]]]:
    """Each file with its keys and their lines, the most basic first."""
    if fault := config_fault(path):
        raise DamagedFile(fault)
    data, lines = yaml_file.parse(yaml_file.read_text(path), str(path))
    if not isinstance(data, dict) or not data:
        problem = "it should hold `key: value` lines" if data else "it is empty"
        raise InputError(f"{path}, line 1: {problem}. It needs at least `env:`.")
    bases, where = data.pop("extends", None) or [], f"{path}, line {lines.get(('extends',))}"
    data = {key: value for key, value in data.items() if not str(key).startswith(("x-", "."))}
    extending = (*extending, path.resolve())
    for base in bases if isinstance(bases, list) else [bases]:
        if not isinstance(base, str):
            raise InputError(f"{where}: extends: should be a file's path, or a list of them")
        file, budget[0] = found_from(path.parent, base), budget[0] - 1
        if file.resolve() in extending:
            raise InputError(f"{where}: extends: {file} leads back to this file")
        if budget[0] <= 0:
            raise InputError(
                f"{where}: extends: an experiment is made of {MOST_FILES} files at most"
            )
        if not file.exists():
            raise unknown(
                "file", str(file), sorted(file.parent.glob("*.y*ml")), f"{where}: extends"
            )
        yield from _layers(file, extending, budget)
    yield path, data, lines


def _extend(section: dict[str, Any], own: dict[str, Any]) -> None:
    """Sections merge, and other values replace. Naming another algorithm starts it afresh."""
    for key, value in own.items():
        present = section.get(key)
        both = isinstance(value, dict) and isinstance(present, dict)
        if both and not (key == "algorithm" and _names_differ(value, section[key])):
            _extend(section[key], value)
        elif value is not None or not isinstance(present, dict):  # an empty section changes nothing
            section[key] = value


def _names_differ(*sections: dict[str, Any]) -> bool:
    return len({str(each["name"]).lower() for each in sections if "name" in each}) > 1


def parse_change(change: str) -> tuple[str, Any]:
    """Reads the KEY=VALUE of a --set."""
    key, equals, value = change.partition("=")
    key = re.sub(r"\[(\d+)\]", r".\1", key)
    if not equals or not all(key.strip().split(".")):
        start = re.split(r"[^\w.-]", change.strip())[0]  # a secret may follow
        raise InputError(f"--set {start}: write KEY=VALUE, as in --set algorithm.lr=3e-4")
    keys: yaml_file.Keys = ()
    for part in key.strip().split("."):
        keys = (*keys, yaml_file.folded(keys, part))
    return ".".join(keys), yaml_file.parse(value, f"--set {key}", keys)[0]


def changed(
    data: dict[str, Any], changes: Iterable[tuple[str, Any]], origins: Origins | None = None
) -> dict[str, Any]:
    """`data` with each dotted key set. A mapping is merged into the section that is there."""
    data = copy.deepcopy(data)
    for key, value in changes:
        given = _nested(key, value)
        change = _normalized(_with_whole_lists(data, given), Path.cwd())
        _unseat(data.get("teams"), change.get("teams"))
        _merge(data, change)
        if origins:
            origins.places |= dict.fromkeys([*_dotted(given), *_dotted(change)], "")
    without_secrets(data)  # every experiment passes here, so errors can be scrubbed of its secrets
    return data


def _with_whole_lists(present: Any, change: Any, path: str = "") -> Any:
    """`change`, with a changed copy of each list whose items it names by number."""
    if not isinstance(change, dict) or not change or path == "tune.space":
        return change
    numbered = all(isinstance(key, str) and re.fullmatch(r"-?\d+", key) for key in change)
    if numbered and _LISTS.fullmatch(path) and not isinstance(present, list | tuple):
        present = [] if present is None else [present]
    if numbered and isinstance(present, list | tuple):
        return _with_items(list(present), change, path)
    section = present if isinstance(present, dict) else {}
    spelt = {str(key): key for key in section}  # a file's keys may be numbers
    return {
        spelt.get(key, key): _with_whole_lists(
            section.get(spelt.get(key, key)), value, f"{path}.{key}".lstrip(".")
        )
        for key, value in change.items()
    }


def _with_items(items: list[Any], changes: dict[str, Any], path: str) -> list[Any]:
    if not items:
        raise InputError(f"{path}: no list is given, so set it whole, as in --set {path}=[...]")
    for number, change in changes.items():
        if not -len(items) <= (index := int(number)) < len(items):
            raise InputError(
                f"{path}.{number}: there is no such item. The first is {path}.0, and the last is "
                f"{path}.{len(items) - 1}."
            )
        item = {number: copy.deepcopy(items[index])}
        if isinstance(change, dict) and path == "stages":
            change = _spelt_out(change)
        elif isinstance(change, dict) and path.endswith("env.wrappers"):
            change = anchored({"env": {"wrappers": change}}, Path.cwd())["env"]["wrappers"]
            if not (isinstance(item[number], dict) and change.keys() <= item[number].keys()):
                item = {}  # it names another wrapper, or one that had no arguments
        change = _with_whole_lists(item.get(number), change, f"{path}.{number}")
        _merge(item, {number: change}, f"{path}.")
        items[index] = item[number]
    return items


def _nested(key: str, value: Any) -> dict[str, Any]:
    if key.startswith("constraints."):  # an info's name may be dotted
        return {"constraints": {key.removeprefix("constraints."): value}}
    first, *rest = re.split(r"\.(?!py:)", key, maxsplit=1)  # a wrapper's name may be a key
    return {first: _nested(rest[0], value) if rest else value}


def _normalized(data: dict[str, Any], folder: Path) -> dict[str, Any]:
    """With bare values spelt out and paths made absolute, also among a sweep's values."""
    data = anchored(_spelt_out(copy.deepcopy(data)), folder)
    tune = data.get("tune")
    if isinstance(tune, dict) and isinstance(tune.get("space"), dict):
        tune["space"] = dict(flattened(tune["space"]))
        for key, kinds in tune["space"].items():
            for values in kinds.values() if isinstance(kinds, dict) else [kinds]:
                if isinstance(values, list) and not key.startswith("tune"):
                    values[:] = [_normalized_value(key, each, folder) for each in values]
    return data


def _normalized_value(key: str, value: Any, folder: Path) -> Any:
    key = re.sub(r"^stages\.-?\d+\.", "", key)  # a stage's sections are like the experiment's
    if re.search(r"\.-?\d+(\.|$)", key):  # an item is normalized once it is in its list
        return value
    normalized: Any = _normalized(_nested(key, value), folder)
    for part in key.split("."):
        normalized = normalized[part]
    bare = _BARE.get(key.rpartition(".")[2])
    return normalized[bare] if isinstance(value, str) and bare else normalized


def _dotted(section: dict[str, Any], path: str = "") -> Iterator[str]:
    for key, value in section.items():
        yield f"{path}{key}"
        if isinstance(value, dict):
            yield from _dotted(value, f"{path}{key}.")


def _unseat(teams: Any, changes: Any) -> None:
    """A team has one player, so a change that names a new one removes the old."""
    if not (isinstance(teams, dict) and isinstance(changes, dict)):
        return
    for name in teams.keys() & changes.keys():
        team, change = teams[name], changes[name]
        if isinstance(team, dict) and isinstance(change, dict) and change.keys() & PLAYERS:
            kept = {"agents", *change, *(["snapshots"] if "same_as" in change else [])}
            teams[name] = {key: value for key, value in team.items() if key in kept}


def _merge(section: dict[str, Any], change: dict[str, Any], path: str = "") -> None:
    if change.get("anneal_fraction"):  # which the steps would otherwise replace
        section.pop("anneal_steps", None)
    for key, value in change.items():
        present = section.get(key)
        if not isinstance(value, dict) or not value or present is None or path == "tune.space.":
            section[key] = value
        elif isinstance(present, dict):
            _merge(present, value, f"{path}{key}.")
        else:
            if isinstance(present, list | tuple):
                raise InputError(f"--set: {path}{key} is a list. Name an item, as in {path}{key}.0")
            raise InputError(f"--set: {path}{key} is a single value, which has no keys inside it")


def _spelt_out(data: dict[str, Any]) -> dict[str, Any]:
    """`data` with its bare values as sections, so that a change can be merged into them."""
    bare = (name for name in _BARE if isinstance(data.get(name), str))
    data = {**data, **{name: {_BARE[name]: data[name]} for name in bare}}
    if isinstance(data.get("data"), list):
        data["data"] = {"path": data["data"]}
    if isinstance(data.get("frozen"), list):
        data["frozen"] = {"run": data["frozen"]}
    if "tune" in data:
        data["tune"] = TuneSettings.from_shorthand(data["tune"])
    if isinstance(data.get("teams"), dict):
        teams = {name: _team(name, team) for name, team in data["teams"].items()}
        data["teams"] = {n: _spelt_out(t) if isinstance(t, dict) else t for n, t in teams.items()}
    return data


def _team(name: str, team: Any) -> Any:
    try:
        return TeamSettings.from_shorthand(team)
    except InputError as error:
        raise InputError(f"teams.{name}: {error}") from None


def read_experiment(file: Path | None, changes: Iterable[tuple[str, Any]] = ()) -> Experiment:
    origins = Origins()
    data = changed(read_file(file, origins) if file else {}, changes, origins)
    with suppress(LookupError, TypeError, AttributeError):  # a sweep over them need not name one
        for key in {"env", "algorithm"} - data.keys() & data["tune"]["space"].keys():
            kinds = data["tune"]["space"][key]
            first = (kinds if isinstance(kinds, list) else next(iter(kinds.values())))[0]
            data[key] = first[_BARE[key]] if isinstance(first, dict) else first
    algorithm = data.get("algorithm")
    data = with_implied_keys(data, isinstance(algorithm, dict) and algorithm.get("name"))
    with origins.in_errors():
        for key in data:
            if key not in Experiment.model_fields:
                raise _misplaced(key, data)
        experiment = Experiment.parse(data)
    experiment.origins.places = origins.places
    return experiment


def read_stored(config: Place, changes: Iterable[tuple[str, Any]] = ()) -> Experiment:
    """The config.yaml of a run, whose paths are already absolute."""
    if not config.exists():
        raise DamagedFile(f"{config} is missing.")
    if fault := config_fault(config):
        raise DamagedFile(fault)
    data = yaml_file.parse(yaml_file.read_text(config), str(config))[0]
    if not isinstance(data, dict):
        raise DamagedFile(f"{config} is damaged.")
    return Experiment.parse(changed(_spelt_out(upgraded(data)), changes))


def with_changes(experiment: Experiment, changes: Mapping[str, Any]) -> Experiment:
    data = experiment.model_dump(exclude_defaults=True)
    return Experiment.parse(changed(data, changes.items()))


def as_scored(experiment: Experiment, changes: Iterable[tuple[str, Any]] = ()) -> Experiment:
    """With the environment that its policies are scored in as its `env`, and then `changes`."""
    scored = experiment.model_copy(update={"env": experiment.scored_env})
    return Experiment.parse(changed(scored.model_dump(exclude_defaults=True), changes))


def _misplaced(key: Any, data: dict[str, Any]) -> InputError:
    """The error for an unknown top-level key, which may belong in a section, as `lr` does."""
    sections = {name: Experiment.section(name) for name in Experiment.model_fields}
    keys = {name: [*each.model_fields] if each else [] for name, each in sections.items()}
    with suppress(KeyError, TypeError, InputError):
        keys["algorithm"] = [*catalog.entry(data["algorithm"]["name"]).schema["properties"]]
    for name in keys:
        if key in keys[name]:
            return InputError(f"unknown key {key!r}. Did you mean '{name}.{key}'?")
    return unknown("key", key, sorted({*Experiment.model_fields, "extends"} - {"defaults_of"}))
