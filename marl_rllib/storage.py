"""Where a run lives: a folder, or an s3:// or gs:// URI behind the same few methods.

Each method is one call of pyarrow's filesystem, which Tune uses too. universal-pathlib would put a
name after the URI's query, and fsspec takes a store that is down for a missing folder.
"""

import fnmatch
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

from marl_rllib.errors import InputError

_SCHEMES = ("s3", "gs")
GCS_RETRY_SECONDS = 20


class StorageError(OSError):
    """The object store failed, which is a reason to try again."""


class Unreachable(InputError, StorageError):
    """Before a run starts, that is bad input."""


@cache
def _filesystem(scheme: str, bucket: str, query: str) -> Any:
    from pyarrow import fs

    if scheme == "gs" and "retry_limit_seconds" not in query:  # it would try for 15 minutes
        query = f"{query}&retry_limit_seconds={GCS_RETRY_SECONDS}".lstrip("&")
    try:
        return fs.FileSystem.from_uri(f"{scheme}://{quote(bucket)}?{query}".rstrip("?"))[0]
    except (OSError, ValueError) as error:
        raise Unreachable(f"{scheme}://{bucket} cannot be opened: {error}") from None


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

    @contextmanager
    def reached(self, failure: type[StorageError] = StorageError) -> Iterator[Any]:
        """The store. Its errors are plain OSErrors, like those of any user's code."""
        try:
            yield self.store
        except (FileNotFoundError, Unreachable):
            raise
        except OSError as error:
            raise failure(f"{self} cannot be reached: {error}") from None

    def _kind(self) -> str:
        with self.reached(Unreachable) as store:
            return str(store.get_file_info(self.key).type.name)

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

        # Unless it is recursive, Arrow's listing of GCS leaves out prefixes that hold no marker.
        selector = fs.FileSelector(self.key, allow_not_found=True, recursive=self.scheme == "gs")
        with self.reached() as store:
            found = store.get_file_info(selector)
        names = (each.path.removeprefix(f"{self.key}/").partition("/")[0] for each in found)
        return (self / name for name in dict.fromkeys(names) if name)

    def glob(self, pattern: str) -> Iterator[Self]:
        return (each for each in self.iterdir() if fnmatch.fnmatchcase(each.name, pattern))

    def read_bytes(self) -> bytes:
        with self.reached() as store, store.open_input_file(self.key) as file:
            return bytes(file.read())

    def read_text(self, encoding: str = "utf-8") -> str:
        return self.read_bytes().decode(encoding)

    def write_bytes(self, content: bytes) -> None:
        with self.reached() as store, store.open_output_stream(self.key, compression=None) as file:
            file.write(content)

    def unlink(self, missing_ok: bool = False) -> None:
        self.remove("delete_file")

    def remove(self, how: str) -> None:
        """For what is already gone, GCS gives the same kind of error as for an outage."""
        try:
            with self.reached() as store:
                getattr(store, how)(self.key)
        except OSError:
            with suppress(Unreachable):
                if not self.exists():
                    return
            raise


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
        place.remove("delete_dir")
    else:
        shutil.rmtree(place, ignore_errors=True)
