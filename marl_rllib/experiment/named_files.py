"""What the files that an experiment names hold, wherever they lie."""

import ast
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from marl_rllib import imports
from marl_rllib.redaction import WITHHELD, without_secrets
from marl_rllib.runs.layout import MANIFEST

MOST_FILES = 1_000


def named_path(text: str) -> Path | None:
    """The file or folder that a setting names, if it is there. A bare word names no folder."""
    source = imports.split(text)[0]
    if text.startswith("gym:"):
        source = text.removeprefix("gym:").rpartition(":")[0]
    with suppress(OSError, RuntimeError):  # the text may be too long for a path, or begin with ~
        path = Path(source if source.endswith(".py") else text).expanduser()
        if path.is_file() or ("/" in text and path.name and path.is_dir()):
            return path
    return None


def contents_checksum(path: Path) -> str | None:
    """Of a file or a folder. None if it cannot be read, or holds no file or too many.

    A Python file counts without its comments, and with the neighbours that it imports or names.
    """
    with suppress(OSError):
        parts = list(islice(_parts(path, set()), MOST_FILES + 1))
        if 0 < len(parts) <= MOST_FILES:
            return hashlib.sha256(b"".join(parts)).hexdigest()[:16]
    return None


def _parts(path: Path, seen: set[Path]) -> Iterator[bytes]:
    if path.resolve() in seen or _may_be_a_secret(path):
        return
    seen.add(path.resolve())
    if path.is_dir() and (path / MANIFEST).is_file():  # a run, whose manifest has its id
        yield from _parts(path / MANIFEST, seen)
    elif path.is_dir():
        for each in sorted(path.iterdir()):
            if not each.name.startswith((".", "__pycache__")):
                yield from (each.name.encode(errors="replace") + it for it in _parts(each, seen))
    elif path.suffix == ".py" and (tree := _parsed(path)):
        yield hashlib.sha256(ast.unparse(tree).encode(errors="replace")).digest()
        named = set(_names_in(tree))
        for each in sorted(path.parent.iterdir()):
            if each.name in named:
                yield from _parts(each, seen)
    elif path.is_file():
        with path.open("rb") as file:
            yield hashlib.file_digest(file, "sha256").digest()


def _may_be_a_secret(path: Path) -> bool:
    """A checksum of password.txt would let anyone test a guess."""
    return path.suffix != ".py" and without_secrets("text", path.stem) == WITHHELD


def _parsed(file: Path) -> ast.Module | None:
    with suppress(SyntaxError, ValueError):
        return ast.parse(file.read_bytes())
    return None


def _names_in(tree: ast.Module) -> Iterator[str]:
    """What it may mean among the files and folders beside it."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value.lstrip("./").partition("/")[0]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None)
            for name in [module] if module else [alias.name for alias in node.names]:
                top = name.partition(".")[0]
                yield from (top, f"{top}.py")
