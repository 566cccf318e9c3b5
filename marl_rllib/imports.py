"""Finding users' code by name: `module`, `module:name` or `path/to/file.py:name`."""

import hashlib
import importlib
import importlib.util
import pkgutil
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from marl_rllib.errors import InputError, unknown


def split(reference: str) -> tuple[str, str]:
    """The module or file, and the name in it, which may be empty."""
    source, colon, name = reference.rpartition(":")
    return (source, name) if colon and name.isidentifier() else (reference, "")


def anchored(reference: str, folder: Path) -> str:
    """`reference` with a file's path made absolute, so that it means the same from anywhere."""
    source, name = split(reference)
    if not source.endswith(".py"):
        return reference
    return f"{(folder / Path(source).expanduser()).resolve()}{':' * bool(name)}{name}"


def load_module(source: str) -> ModuleType:
    if source.endswith(".py"):
        return _load_file(Path(source).expanduser().resolve())
    if not all(part.isidentifier() for part in source.split(".")):
        raise InputError(f"{source!r} is neither a module nor a .py file")
    if str(Path.cwd()) not in sys.path:  # `python -m` looks here, and so should `marl`
        sys.path.append(str(Path.cwd()))
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        if not f"{source}.".startswith(f"{error.name}."):
            raise InputError(f"{source} needs {error.name!r}, which is not installed") from None
        raise _no_such_module(error.name or source) from None
    except ImportError as error:
        raise InputError(f"{source} cannot be imported: {error}") from None


def load_attribute(module: ModuleType, name: str, source: str) -> Any:
    if not hasattr(module, name):
        public = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise unknown("name", name, public, source)
    return getattr(module, name)


def _no_such_module(name: str) -> InputError:
    parent = name.rpartition(".")[0]
    if not parent:
        return InputError(f"no module {name!r} is installed")
    modules = pkgutil.iter_modules(getattr(sys.modules[parent], "__path__", []))
    names = [f"{parent}.{each.name}" for each in modules if each.name[0] != "_" and not each.ispkg]
    return unknown("module", name, names)


def _load_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise unknown("file", str(path), sorted(path.parent.glob("*.py")))
    # A name of its own, so that a file called env.py or random.py replaces no other module.
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    if name not in sys.modules:
        if str(path.parent) not in sys.path:  # the file may import its neighbours
            sys.path.append(str(path.parent))
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
