"""Makes an experiment's paths absolute, so that they mean the same from any folder and process."""

from pathlib import Path
from typing import Any

from marl_rllib import imports
from marl_rllib.envs.controllers.names import is_controller, is_random
from marl_rllib.storage import is_uri


def found_from(folder: Path, path: str) -> Path:
    """A path starts from `folder` or, if it is not there, from the working directory."""
    given = Path(path).expanduser()
    return given if given.exists() and not (folder / given).exists() else folder / given


def anchored(data: dict[str, Any], folder: Path) -> dict[str, Any]:
    """`data` has its bare values spelt out as sections. It is changed in place."""
    evaluation = _section(data, "evaluation")
    if isinstance(evaluation.get("env"), str):
        evaluation["env"] = {"id": evaluation["env"]}
    listed = data.get("stages")
    listed = listed if isinstance(listed, list | tuple) else [listed]
    stages = [stage for stage in listed if isinstance(stage, dict)]
    for stage in (stage for stage in stages if isinstance(stage.get("env"), str)):
        stage["env"] = {"id": stage["env"]}
    for env in (_section(owner, "env") for owner in (data, evaluation, *stages)):
        _anchor(env, folder, "id", "imports")
        _anchor(env, folder, "wrappers", only_references=True)
        if isinstance(python := env.get("python"), str) and python:
            env["python"] = str(found_from(folder, python).absolute())  # it may be a link
    _anchor(data, folder, "callbacks")
    teams = [_section(data["teams"], name) for name in _section(data, "teams")]
    for owner in (data, *teams, *stages):
        keys = ("name", "encoder", "mixer", "communication")
        _anchor(_section(owner, "algorithm"), folder, *keys, only_references=True)
        for key in ("frozen", "init_from", "teacher"):
            if "run" in _section(owner, key):
                owner[key]["run"] = _player(owner[key]["run"], folder)
    if paths := _section(data, "data").get("path"):
        are_many = isinstance(paths, list | tuple)
        data["data"]["path"] = (
            [_place(it, folder) for it in paths] if are_many else _place(paths, folder)
        )
    return data


def _place(path: Any, folder: Path) -> Any:
    is_local = isinstance(path, str) and path.strip() and not is_uri(path)
    return str(found_from(folder, path).resolve()) if is_local else path


def _player(name: Any, folder: Path) -> Any:
    """Or those of a pool."""
    if isinstance(name, list | tuple):
        return [_player(each, folder) for each in name]
    if isinstance(name, dict) and "run" in name:
        return name | {"run": _player(name["run"], folder)}
    if not isinstance(name, str):
        return name
    if is_controller(name) and not found_from(folder, name).is_dir():
        return imports.anchored(name.strip(), folder)
    return name if is_random(name) else _place(name, folder)


def _section(data: dict[str, Any], key: str) -> dict[str, Any]:
    section = data.get(key)
    return section if isinstance(section, dict) else {}


def _anchor(
    section: dict[str, Any], folder: Path, *keys: str, only_references: bool = False
) -> None:
    def absolute(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(absolute, value))
        if isinstance(value, dict):  # a wrapper, with its arguments
            return {absolute(name): arguments for name, arguments in value.items()}
        if not isinstance(value, str) or (only_references and not imports.is_reference(value)):
            return value
        return imports.anchored(value.strip(), folder)

    section |= {key: absolute(section[key]) for key in keys if key in section}
