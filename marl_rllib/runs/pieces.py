"""Replay as a checkpoint holds it: in pieces, each written once and shared by later checkpoints."""

import secrets
import zlib
from collections.abc import Iterable
from typing import NamedTuple

from marl_rllib.files import write_atomically
from marl_rllib.storage import Place, StorageError


class Damaged(Exception):
    """A checkpoint is not as it was written."""


class Piece(NamedTuple):
    """The rows from `start` up to `stop`. A buffer numbers its rows in the order that they came."""

    name: str
    start: int
    stop: int
    crc32: int


class Shard(NamedTuple):
    """One team's replay buffer on one learner."""

    capacity: int  # in rows
    added: int  # how many rows ever were
    longest: int  # the most steps in a row
    pieces: list[Piece]  # the oldest first, which may begin with rows that have been overwritten

    @property
    def oldest(self) -> int:
        return max(self.added - self.capacity, 0)

    @property
    def is_whole(self) -> bool:
        held = sum(piece.stop - max(piece.start, self.oldest) for piece in self.pieces)
        return held == self.added - self.oldest


class PiecesInMemory:
    def __init__(self) -> None:
        self._contents: dict[str, bytes] = {}

    def names(self) -> set[str]:
        return set(self._contents)

    def write(self, name: str, content: bytes) -> None:
        self._contents[name] = content

    def read(self, piece: Piece) -> bytes:
        return self._contents[piece.name]


class PieceFolder:
    def __init__(self, folder: Place) -> None:
        self._folder = folder

    def names(self) -> set[str]:
        return {file.name for file in self._folder.glob("*.safetensors")}

    def write(self, name: str, content: bytes) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        write_atomically(self._folder / name, content)

    def read(self, piece: Piece) -> bytes:
        try:
            content = (self._folder / piece.name).read_bytes()
        except (StorageError, PermissionError):
            raise
        except OSError:
            raise Damaged(f"replay/{piece.name} is missing or unreadable") from None
        if zlib.crc32(content) != piece.crc32:
            raise Damaged(f"replay/{piece.name} fails its checksum")
        return content

    def keep_only(self, names: Iterable[str]) -> None:
        for name in self.names().difference(names):
            (self._folder / name).unlink(missing_ok=True)


Pieces = PiecesInMemory | PieceFolder


def written(pieces: Pieces, rows: range, content: bytes) -> Piece:
    name = f"{rows.start}-{rows.stop}-{secrets.token_hex(6)}.safetensors"
    pieces.write(name, content)
    return Piece(name, rows.start, rows.stop, zlib.crc32(content))
