"""Finding an environment and its wrappers in another interpreter."""

from pathlib import Path
from typing import Any

from marl_rllib import imports, user_files
from marl_rllib.envs.foreign.interpreter import Interpreter
from marl_rllib.envs.settings import EnvSettings
from marl_rllib.errors import InputError, unknown

_ID_FORMS = (
    "With env.python, an environment is a module with parallel_env or env, module:name, "
    "path/to/file.py:name or gym:package:ID."
)


def find_factory_in(interpreter: Interpreter, settings: EnvSettings) -> Any:
    for source in settings.imports:
        find_module_in(interpreter, source, "env.imports")
    if settings.name.lower().startswith("gym:"):
        source, _, name = settings.name[len("gym:") :].rpartition(":")
        if source:
            find_module_in(interpreter, source, "env.id")
        if factory := interpreter.ask("registered", name):
            return factory
        raise InputError(f"env.id: neither Gymnasium nor gym knows {name!r} in {interpreter.path}.")
    source, name = imports.split(settings.name)
    if not (source.endswith(".py") or all(part.isidentifier() for part in source.split("."))):
        raise InputError(f"env.id: {source!r} is neither a module nor a .py file. {_ID_FORMS}")
    module = find_module_in(interpreter, source, "env.id")
    name = name or next((each for each in ("parallel_env", "env") if hasattr(module, each)), "")
    if not name:
        raise InputError(f"env.id: {source} has no parallel_env or env. {_ID_FORMS}")
    return find_in(interpreter, f"{source}:{name}", "env.id")


def find_in(interpreter: Interpreter, reference: str, where: str) -> Any:
    """The function or class that `reference` names. `where` is the key that holds it."""
    source, name = imports.split(reference)
    if not name:
        raise InputError(f"{where}: write {reference!r} as module:Name or path/to/file.py:Name")
    module = find_module_in(interpreter, source, where)
    found = imports.load_attribute(module, name, f"{where}: {source}")
    if not callable(found):
        raise InputError(f"{where}: {reference} is not a function or a class")
    return found


def find_module_in(interpreter: Interpreter, source: str, where: str) -> Any:
    if source.endswith(".py"):
        file = user_files.located(Path(source).expanduser().resolve())
        if not file.is_file():
            raise unknown("file", str(file), sorted(file.parent.glob("*.py")), where)
        source = str(file)
    try:
        return interpreter.ask("module", source)
    except ImportError as error:
        raise InputError(f"{where}: {interpreter.path} cannot import {source}: {error}") from None
