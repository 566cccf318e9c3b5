"""Writing files whole or not at all, reading the versioned ones, and knowing a full disk."""

import errno
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from marl_rllib.errors import DiskFull, InputError
from marl_rllib.storage import Place, RemotePath, StorageError, Unreachable

# What reading a file can raise, or using JSON of the wrong form.
UNREADABLE = (OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError)
files_written = 0  # by this process, which shows that a long save is getting on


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


_NO_ROOM = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
_NO_ROOM.append("No usable temporary directory")


@contextmanager
def naming(path: Place) -> Iterator[None]:
    """A failed write does not say which file it was for."""
    try:
        yield
    except OSError as error:
        if error.errno:
            error.filename = str(path)
        raise


def write_atomically(path: Place, content: bytes | str) -> None:
    """A reader sees the old file or the new one, even if the writer is killed."""
    global files_written
    content = content.encode() if isinstance(content, str) else content
    if isinstance(path, RemotePath):
        path.write_bytes(content)
    else:
        _write_and_rename(path, content)
    files_written += 1


def _write_and_rename(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with naming(path), partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Place) -> None:
    """Those that killed writers left in it, at any depth."""
    if isinstance(folder, Path):
        for file in folder.rglob(".*.partial"):
            file.unlink(missing_ok=True)


def require_room(folder: Path, size: int, sparse_size: int = 0) -> None:
    """For programs that would fail there without saying why."""
    with naming(folder), tempfile.TemporaryFile(dir=folder) as file:
        file.write(bytes(size))
        file.truncate(max(size, sparse_size))


def full_disk(error: BaseException | None) -> DiskFull | None:
    """If that is behind `error`. It goes by the text, which alone survives other processes."""
    if error is None or isinstance(error, DiskFull):
        return error
    reason = next((each for each in _NO_ROOM if each in str(error)), None)
    if reason and (file := getattr(error, "filename", None)):
        return DiskFull(f"Cannot write to {file}: {reason}.")
    deeper = full_disk(error.__cause__ or error.__context__)
    return deeper or (DiskFull(f"{reason}.") if reason else None)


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
