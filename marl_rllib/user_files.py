"""Users' files as modules of this one, each named after its path.

A file called env.py or random.py then replaces no other module, and any process that can see the
file can unpickle what it defines.
"""

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

__path__: list[str] = []  # which makes this a package
_WORKING_DIRECTORY = Path.cwd()


def located(path: Path) -> Path:
    """Where a file is in this process. On a cluster, the user's folder is the working directory."""
    root = os.environ.get("MARL_CODE_ROOT")
    return (
        _WORKING_DIRECTORY / path.relative_to(root) if root and path.is_relative_to(root) else path
    )


def module_name(file: Path) -> str:
    """A file inside a package keeps its place there, so that relative imports work."""
    top = file.parent if file.stem == "__init__" else file
    inside: list[str] = []
    while located(top.parent / "__init__.py").is_file() and top.stem.isidentifier():
        top, inside = top.parent, [top.stem, *inside]
    return ".".join([__name__, quote(str(top), safe="").replace(".", "%2E"), *inside])


class _Finder:
    @staticmethod
    def find_spec(name: str, *_: Any) -> ModuleSpec | None:
        parent, _dot, encoded = name.rpartition(".")
        if parent != __name__ or not (top := located(Path(unquote(encoded)))).exists():
            return None
        # It may import its neighbours. They come after installed packages, and before the working
        # directory's files.
        local = [each for each in sys.path if each in ("", str(Path.cwd()))]
        rest = [each for each in sys.path if each not in local]
        sys.path[:] = dict.fromkeys([*rest, str(top.parent), *local])
        file = top / "__init__.py" if top.is_dir() else top
        return importlib.util.spec_from_file_location(name, file)


sys.meta_path.append(_Finder)
