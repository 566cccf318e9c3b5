"""The stretches of a dataset's files that are read at once."""

import csv
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from marl_rllib.errors import InputError
from marl_rllib.storage import Place, RemotePath

FORMAT = 1
METADATA_KEY = b"marl_rllib"
FEWEST_ROWS = 8_192  # smaller row groups are read together
LONGEST_HEADER = 2**20


@dataclass(frozen=True, kw_only=True)
class Fragment(ABC):
    file: Place
    scope: str  # episodes with the same number are the same only within one scope
    names: tuple[str, ...]  # of its columns
    first_row: int  # as its own kind of file counts them
    has_decimal_commas: bool = False  # so that 1,250 is no thousand

    @abstractmethod
    def read(self, names: Sequence[str], text: Sequence[str]) -> pa.Table:
        """The columns with these `names`. Those in `text` hold no numbers, whatever they seem."""

    def place_of(self, row: int) -> str:
        return f"{self.file}, row {self.first_row + row}"


@contextmanager
def _opened(file: Place, kind: str) -> Iterator[Any]:
    try:
        if isinstance(file, RemotePath):
            with file.reached() as store, store.open_input_file(file.key) as stream:
                yield stream
        else:
            with pa.OSFile(str(file)) as stream:
                yield stream
    except (pa.ArrowException, csv.Error, UnicodeError, OSError) as error:
        if isinstance(error, OSError) and isinstance(file, RemotePath):
            raise
        raise InputError(f"{file} cannot be read as {kind}: {error}") from None


@dataclass(frozen=True, kw_only=True)
class RowGroups(Fragment):
    groups: range

    def read(self, names: Sequence[str], text: Sequence[str]) -> pa.Table:
        with _opened(self.file, "Parquet") as stream:
            return pq.ParquetFile(stream).read_row_groups(self.groups, names, use_threads=False)


def of_parquet(file: Place, scope: str) -> tuple[list[Fragment], dict[str, Any] | None]:
    """And what `marl record` has stored with it, if it did."""
    with _opened(file, "Parquet") as stream:
        opened = pq.ParquetFile(stream)
    stored = _stored(file, (opened.schema_arrow.metadata or {}).get(METADATA_KEY))
    about: dict[str, Any] = {"file": file, "names": tuple(opened.schema_arrow.names)}
    about["scope"] = f"{scope} {stored['recording']}" if stored else scope
    found: list[Fragment] = []
    first = first_row = rows = 0
    for group in range(opened.num_row_groups):
        rows += opened.metadata.row_group(group).num_rows
        if rows - first_row >= FEWEST_ROWS or group + 1 == opened.num_row_groups:
            found.append(RowGroups(**about, first_row=first_row, groups=range(first, group + 1)))
            first, first_row = group + 1, rows
    return found, stored


def _stored(file: Place, text: bytes | None) -> dict[str, Any] | None:
    if text is None:
        return None
    try:
        stored: dict[str, Any] = json.loads(text)
        if (version := int(stored["format"])) <= FORMAT:
            return {key: stored[key] for key in ("recording", "spec", "env", "player")}
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{file} is damaged: its description is unreadable.") from None
    raise InputError(f"{file} has format {version}. Upgrade marl-rllib to open it.")


@dataclass(frozen=True, kw_only=True)
class Sheet(Fragment):
    delimiter: str

    def read(self, names: Sequence[str], text: Sequence[str]) -> pa.Table:
        with _opened(self.file, "CSV in UTF-8") as stream:
            return pyarrow.csv.read_csv(
                stream,
                pyarrow.csv.ReadOptions(use_threads=False, block_size=2**24),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter, newlines_in_values=True, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(
                    include_columns=names, column_types=dict.fromkeys(text, pa.string())
                ),
            )


def of_csv(file: Place, scope: str) -> Fragment:
    """Its rows count as a spreadsheet's do, with the header as the first."""
    with _opened(file, "CSV in UTF-8") as stream:
        header = stream.read(LONGEST_HEADER).partition(b"\n")[0].decode("utf-8-sig").splitlines()
        delimiter = csv.Sniffer().sniff("".join(header[:1]), ",;\t").delimiter
    return Sheet(
        file=file,
        scope=scope,
        names=tuple(next(csv.reader(header, delimiter=delimiter))),
        first_row=2,
        delimiter=delimiter,
        has_decimal_commas=delimiter == ";",
    )
