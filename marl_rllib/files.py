"""Writing files whole or not at all, and reading the versioned ones."""

import json
import os
from pathlib import Path
from typing import Any

from marl_rllib.errors import InputError


def write_atomically(path: Path, content: bytes | str) -> None:
    """A reader sees the old file or the new one, even if the writer is killed."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    write_atomically(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Reads a JSON file whose `format` is at most `newest`."""
    try:
        content: dict[str, Any] = json.loads(path.read_text(encoding="utf-8-sig"))
        version = int(content["format"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from None
    if version > newest:
        raise InputError(
            f"{path} has format {version}, and this marl-rllib reads formats up to {newest}. "
            "Upgrade marl-rllib to open it."
        )
    return content
