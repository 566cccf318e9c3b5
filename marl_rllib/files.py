"""Writing files whole or not at all, and reading the versioned ones."""

import json
import os
from typing import Any

from marl_rllib.errors import InputError
from marl_rllib.storage import Place, RemotePath, StorageError, Unreachable

# What reading a file can raise, or using JSON of the wrong form.
UNREADABLE = (OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError)


class DamagedFile(InputError):
    """It is missing, or is not as it was written."""


def unreadable(path: Place, error: Exception) -> Exception:
    """The error to raise. A store that is away, or a lack of rights, says nothing of the file."""
    if isinstance(error, StorageError):
        return error
    why = getattr(error, "strerror", None) or error
    if isinstance(error, PermissionError):
        return InputError(f"{path} cannot be read: {why}.")
    if isinstance(error, json.JSONDecodeError | UnicodeError):
        why = "it is not JSON"
    elif isinstance(error, KeyError):
        why = f"it lacks {error}"
    return DamagedFile(f"{path} is {'damaged' if path.exists() else 'missing or damaged'}: {why}.")


def write_atomically(path: Place, content: bytes | str) -> None:
    """A reader sees the old file or the new one, even if the writer is killed."""
    content = content.encode() if isinstance(content, str) else content
    if isinstance(path, RemotePath):
        path.write_bytes(content)
        return
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Place, content: Any) -> None:
    write_atomically(path, json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def read_versioned(path: Place, newest: int) -> dict[str, Any]:
    """Reads a JSON file whose `format` is at most `newest`."""
    try:
        content: dict[str, Any] = json.loads(path.read_text(encoding="utf-8-sig"))
        version = int(content["format"])
    except StorageError as error:
        raise Unreachable(str(error)) from None
    except UNREADABLE as error:
        raise unreadable(path, error) from None
    if version > newest:
        raise InputError(
            f"{path} has format {version}, and this marl-rllib reads formats up to {newest}. "
            "Upgrade marl-rllib to open it."
        )
    return content
