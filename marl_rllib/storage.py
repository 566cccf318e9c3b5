"""Where a run lives: a folder, or an s3:// or gs:// URI behind the same few methods."""

import fnmatch
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from marl_rllib.errors import InputError

_SCHEMES = ("s3", "gs")


@cache
def _filesystem(scheme: str, bucket: str, query: str) -> Any:
    from pyarrow import fs

    try:
        return fs.FileSystem.from_uri(f"{scheme}://{quote(bucket)}?{query}".rstrip("?"))[0]
    except (OSError, ValueError) as error:
        raise InputError(f"{scheme}://{bucket} cannot be opened: {error}") from None


@dataclass(frozen=True, order=True)
class RemotePath:
    """An object, or a prefix of objects. Writing one is atomic."""

    scheme: str
    key: str  # with the bucket
    query: str = ""  # pyarrow's options, which belong after the whole path

    def __str__(self) -> str:
        return f"{self.scheme}://{self.key}?{self.query}".rstrip("?")

    def __truediv__(self, name: str) -> Self:
        return replace(self, key=f"{self.key}/{name}")

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return replace(self, key=self.key.rpartition("/")[0] or self.key)

    @property
    def store(self) -> Any:
        return _filesystem(self.scheme, self.key.partition("/")[0], self.query)

    def _kind(self) -> str:
        try:
            return str(self.store.get_file_info(self.key).type.name)
        except OSError as error:
            raise StorageError(f"{self} cannot be reached: {error}") from None

    def exists(self) -> bool:
        return self._kind() != "NotFound"

    def is_dir(self) -> bool:
        return self._kind() == "Directory"

    def resolve(self) -> Self:
        return self

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """A prefix exists once something is written under it."""

    def iterdir(self) -> Iterator[Self]:
        from pyarrow import fs

        found = self.store.get_file_info(fs.FileSelector(self.key, allow_not_found=True))
        return (self / each.base_name for each in found)

    def glob(self, pattern: str) -> Iterator[Self]:
        return (each for each in self.iterdir() if fnmatch.fnmatchcase(each.name, pattern))

    def read_bytes(self) -> bytes:
        with self.store.open_input_file(self.key) as file:
            return bytes(file.read())

    def read_text(self, encoding: str = "utf-8") -> str:
        return self.read_bytes().decode(encoding)

    def write_bytes(self, content: bytes) -> None:
        with self.store.open_output_stream(self.key, compression=None) as file:
            file.write(content)

    def unlink(self, missing_ok: bool = False) -> None:
        with suppress(FileNotFoundError):
            self.store.delete_file(self.key)

    def remove_tree(self) -> None:
        with suppress(FileNotFoundError):
            self.store.delete_dir(self.key)


class StorageError(InputError, OSError):
    """Bad input before a run starts, and a reason to try again while it goes on."""


Place = Path | RemotePath
Source = str | os.PathLike[str] | RemotePath


def is_uri(text: object) -> bool:
    return re.match(r"\w{2,}://|(s3|gs):/", str(text), re.I) is not None


def locate(source: Source) -> Place:
    if isinstance(source, RemotePath):
        return source
    if not is_uri(source):
        return Path(source).expanduser()
    scheme, _, rest = str(source).partition(":")
    key, _, query = rest.partition("?")
    key = "/".join(filter(None, key.split("/")))
    if re.match(r"[^/]*[:@]", key) or re.search("key|secret|token|password|@|%40", query, re.I):
        raise InputError("A run's URI must hold no credentials. Put them in the environment.")
    if scheme.lower() not in _SCHEMES or "/" not in key:
        raise InputError(f"{source}: a run is a folder, s3://bucket/name or gs://bucket/name.")
    return RemotePath(scheme.lower(), key, query)


def remove_tree(place: Place) -> None:
    if isinstance(place, RemotePath):
        place.remove_tree()
    else:
        shutil.rmtree(place, ignore_errors=True)
