"""Finding users' code by name: `module`, `module:name` or `path/to/file.py:name`."""

import gc
import importlib
import os
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from marl_rllib import messages, user_files
from marl_rllib.errors import InputError, unknown
from marl_rllib.torch_defaults import kept_from_an_import


class NotInstalled(InputError):
    """A module, or one that it needs, is missing."""


def is_reference(name: str) -> bool:
    """Whether a name points into users' code, rather than at something of ours."""
    return ":" in name or name.endswith(".py")


def split(reference: str) -> tuple[str, str]:
    """The module or file, and the name in it, which may be dotted or empty."""
    source, colon, name = reference.rpartition(":")
    dotted = all(part.isidentifier() for part in name.split(".")) and not name.endswith(".py")
    return (source, name) if colon and dotted else (reference, "")


def anchored(reference: str, folder: Path) -> str:
    """`reference` with an absolute path, so that it means the same from anywhere.

    A file is sought in `folder`, and then in the working directory. A module that lies in `folder`
    becomes a path too.
    """
    if reference.lower().startswith("gym:") and reference.count(":") > 1:
        source, _, name = reference[len("gym:") :].rpartition(":")
        return f"gym:{anchored(source, folder)}:{name}"
    source, name = split(reference)
    files = [folder / Path(source).expanduser(), Path(source)]
    if not source.endswith(".py"):
        parts = source.split(".")
        if not all(part.isidentifier() for part in parts) or parts[0] == __package__:
            return reference
        stem = folder.joinpath(*parts)
        files = [stem.with_suffix(".py"), stem / "__init__.py"]
    file = next(filter(os.path.isfile, files), files[0] if source.endswith(".py") else None)
    if file is None:
        return reference
    return f"{file.resolve()}:{name}" if name else str(file.resolve())


def load(reference: str, where: str) -> Any:
    """What `module:name` or `path/to/file.py:name` names. `where` is the key that holds it."""
    source, name = split(reference)
    try:
        if not name:
            raise InputError(f"write {reference!r} as module:Name or path/to/file.py:Name")
        return load_attribute(load_module(source), name, source)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def load_module(source: str) -> ModuleType:
    name = source
    if source.endswith(".py"):
        file = Path(source).expanduser().resolve()
        if not user_files.located(file).is_file():
            raise unknown("file", str(file), sorted(file.parent.glob("*.py")))
        name = user_files.module_name(file)
    elif not all(part.isidentifier() for part in source.split(".")):
        raise InputError(f"{source!r} is neither a module nor a .py file")
    if str(Path.cwd()) not in sys.path:  # `python -m` looks here, and so should `marl`
        sys.path.append(str(Path.cwd()))
    try:
        with kept_from_an_import():
            return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise NotInstalled(f"{source} needs {error.name!r}, which is not installed") from None
        raise _no_such_module(error.name or source) from None
    except ImportError as error:
        raise NotInstalled(f"{source} cannot be imported: {error}") from None
    except SyntaxError as error:
        raise InputError(f"{error.filename}, line {error.lineno}: {error.msg}") from None
    finally:
        messages.unmute_warnings()


def own_names(module: ModuleType) -> list[str]:
    """The public functions and classes that a module defines itself."""
    public = ((key, value) for key, value in vars(module).items() if key[0] != "_")
    return [key for key, value in public if getattr(value, "__module__", "") == module.__name__]


def load_attribute(module: ModuleType, name: str, source: str) -> Any:
    """Dots in `name` reach into attributes."""
    found: Any = module
    for index, part in enumerate(parts := name.split(".")):
        if not hasattr(found, part):
            last = index == len(parts) - 1
            public = [key for key in dir(found) if key[0] != "_"]
            valid = [key for key in public if not last or callable(getattr(found, key, None))]
            inside = f":{'.'.join(parts[:index])}" if index else ""
            raise unknown("name", part, valid, source + inside)
        found = getattr(found, part)
    return found


def _no_such_module(name: str) -> InputError:
    parent = name.rpartition(".")[0]
    if not sys.modules.get(parent):
        return NotInstalled(f"no module {parent or name!r} is installed")
    modules = pkgutil.iter_modules(getattr(sys.modules[parent], "__path__", []))
    names = [f"{parent}.{each.name}" for each in modules if each.name[0] != "_" and not each.ispkg]
    return unknown("module", name, names)


@contextmanager
def quickly() -> Iterator[None]:
    """For importing torch or Ray, whose objects the garbage collector would scan many times."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
