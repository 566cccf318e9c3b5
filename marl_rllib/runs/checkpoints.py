"""Checkpoints: a folder of safetensors files, whole once its manifest is written.

Opening one runs no code from it. docs/runs.md describes the format.
"""

import json
import re
import zlib
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from marl_rllib.errors import InputError
from marl_rllib.files import UNREADABLE, write_atomically, write_json
from marl_rllib.runs.pieces import Damaged as Damaged
from marl_rllib.runs.pieces import Piece, PieceFolder, Pieces, PiecesInMemory, Shard
from marl_rllib.storage import Place, RemotePath, StorageError, remove_tree

FORMAT = 3
MANIFEST = "checkpoint.json"
_REPLAY = "replay"
_SUFFIX, _OTHER_SUFFIX = ".safetensors", ".again.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    facts: dict[str, Any]  # with env_steps
    files: dict[str, bytes]  # by name, without the suffix
    replay: list[dict[str, Shard]] = field(default_factory=list)  # by learner, and then by team
    pieces: Pieces = field(default_factory=PiecesInMemory)  # where replay's rows are
    format: int = FORMAT

    @property
    def position(self) -> int:
        return _position(self.facts)

    def numbered(self, kind: str) -> list[bytes]:
        """The files kind-0, kind-1 and so on."""
        count = sum(name.startswith(f"{kind}-") for name in self.files)
        return [self.files[f"{kind}-{index}"] for index in range(count)]

    def all_pieces(self) -> list[Piece]:
        return [piece for each in self.replay for shard in each.values() for piece in shard.pieces]

    def lost_pieces(self, read: bool = True) -> dict[str, str]:
        """What is wrong with each, by name. Unless they are `read`, only missing ones show."""
        there, lost = set() if read else self.pieces.names(), {}
        for piece in self.all_pieces():
            try:
                if piece.name not in there:
                    self.pieces.read(piece)
            except Damaged as fault:
                lost[piece.name] = str(fault)
        return lost

    def without(self, lost: Container[str]) -> "Checkpoint":
        """With gaps in replay, in place of the pieces that have these names."""

        def rest(shard: Shard) -> Shard:
            return shard._replace(pieces=[it for it in shard.pieces if it.name not in lost])

        replay = [{team: rest(shard) for team, shard in each.items()} for each in self.replay]
        return replace(self, replay=replay)

    def write(self, folder: Place, pieces: Pieces | None = None) -> None:
        """Replay goes among the `pieces`, unless it is there already, or else into the folder.

        A checkpoint that the folder holds stays whole until this one is.
        """
        folder.mkdir(parents=True, exist_ok=True)
        pieces = pieces or PieceFolder(folder / _REPLAY)
        there = pieces.names()
        for piece in self.all_pieces():
            if piece.name not in there:
                pieces.write(piece.name, self.pieces.read(piece))
        suffix = _free_suffix(folder)
        for name, content in self.files.items():
            write_atomically(folder / f"{name}{suffix}", content)
        manifest = {
            "format": self.format,
            "facts": self.facts,
            "suffix": suffix,
            "crc32": {name: zlib.crc32(content) for name, content in self.files.items()},
            "replay": [{team: it._asdict() for team, it in each.items()} for each in self.replay],
        }
        write_json(folder / MANIFEST, manifest)
        for file in folder.glob(f"*{_SUFFIX}"):
            if file.name.removesuffix(suffix) not in self.files:
                file.unlink()

    @classmethod
    def read(
        cls, folder: Place, with_files: bool = True, pieces: Pieces | None = None
    ) -> "Checkpoint":
        """Replay is left unread, among the `pieces` or else in the folder."""
        name, files, replay = MANIFEST, {}, []
        try:
            manifest = json.loads((folder / name).read_text())
            if (version := int(manifest["format"])) <= FORMAT:
                sums, facts, suffix = manifest["crc32"], manifest["facts"], _SUFFIX
                if re.fullmatch(rf"step-(?!{_position(facts)}$)\d+", folder.name):
                    raise ValueError
                if version >= 3:
                    suffix = manifest["suffix"]
                    replay = [{k: _shard(**it[k]) for k in it} for it in manifest["replay"]]
                if with_files:
                    for key, expected in sums.items():
                        files[key] = (folder / (name := f"{key}{suffix}")).read_bytes()
                        if zlib.crc32(files[key]) != expected:
                            raise Damaged(f"{name} fails its checksum")
        except FileNotFoundError:
            raise Damaged("a file is missing") from None
        except (StorageError, PermissionError):
            raise
        except UNREADABLE:
            raise Damaged(f"{name} is unreadable") from None
        if version > FORMAT:
            raise InputError(f"{folder} has format {version}. Upgrade marl-rllib to open it.")
        return cls(facts, files, replay, pieces or PieceFolder(folder / _REPLAY), version)


def _position(facts: dict[str, Any]) -> int:
    """The number in its folder's name."""
    return int(facts.get("position", facts["env_steps"]))


def _shard(pieces: list[list[Any]], **sizes: int) -> Shard:
    shard = Shard(**sizes, pieces=[Piece(*each) for each in pieces])
    if not all(re.fullmatch(r"[\w-]+\.safetensors", piece.name) for piece in shard.pieces):
        raise ValueError
    return shard


def _free_suffix(folder: Place) -> str:
    """One that the folder's checkpoint does not use. A step may be saved more than once."""
    with suppress(FileNotFoundError, ValueError, AttributeError):
        if json.loads((folder / MANIFEST).read_text()).get("suffix", _SUFFIX) == _SUFFIX:
            return _OTHER_SUFFIX
    return _SUFFIX


class Checkpoints:
    """A trial's, each in a folder named after its step. They share one folder of pieces."""

    def __init__(self, trial: Place) -> None:
        self._folder = trial / "checkpoints"
        self.pieces = PieceFolder(self._folder / _REPLAY)

    def _by_step(self) -> list[tuple[int, Place]]:
        """The newest first."""
        names = (each.name for each in self._folder.glob("step-*"))
        steps = sorted(int(name[5:]) for name in names if re.fullmatch(r"step-\d+", name))
        return [(step, self._folder / f"step-{step}") for step in reversed(steps)]

    def exist(self) -> bool:
        return any((folder / MANIFEST).exists() for _, folder in self._by_step())

    def add(self, checkpoint: Checkpoint, retain: int) -> None:
        """Older ones go only once this one is whole. Any from later steps belong to a lost past."""
        now = checkpoint.position
        checkpoint.write(self._folder / f"step-{now}", self.pieces)
        for step, folder in self._by_step():
            if step <= now and retain and (folder / MANIFEST).exists():
                retain -= 1
            else:
                (folder / MANIFEST).unlink(missing_ok=True)
                remove_tree(folder)
        self.drop_unused_pieces()

    def drop_unused_pieces(self) -> None:
        if not self.pieces.names():
            return
        used = set()
        for folder in [*(folder for _, folder in self._by_step()), *self._lent()]:
            with suppress(Damaged):
                used |= {it.name for it in Checkpoint.read(folder, with_files=False).all_pieces()}
        self.pieces.keep_only(used)

    def _lent(self) -> list[Place]:
        """The newest first."""
        names = (each.name for each in self._folder.glob("lent-*"))
        return [self._folder / it for it in sorted(names, key=lambda it: -int(it[5:]))]

    def lend(self, checkpoint: Checkpoint) -> None:
        """Keeps its pieces for another trial to copy, until two later checkpoints are lent."""
        folder = self._folder / f"lent-{checkpoint.position}"
        replace(checkpoint, files={}).write(folder, self.pieces)
        for older in self._lent()[2:]:
            remove_tree(older)

    def end_lending(self) -> None:
        for folder in self._lent():
            remove_tree(folder)
        self.drop_unused_pieces()

    def newest_step(self, checked: bool) -> tuple[int, list[str]]:
        """Where a resume would start. Unless the files are `checked`, the manifest is trusted.

        Replay is never downloaded for this.
        """
        at_hand = not isinstance(self._folder, RemotePath)
        checkpoint, faults = self.newest(checked, read_replay=at_hand)
        return checkpoint.facts["env_steps"] if checkpoint else 0, faults

    def newest(
        self, with_files: bool = True, read_replay: bool = True
    ) -> tuple[Checkpoint | None, list[str]]:
        """The newest whole one, and a sentence about each newer one that is not.

        They may all share a damaged piece. The newest is then given without it.
        """
        faults, damaged = [], False
        salvaged: tuple[Checkpoint, list[str]] | None = None
        for step, folder in self._by_step():
            which = f"The checkpoint at step {step:,}"
            if not (folder / MANIFEST).exists():
                faults.append(f"{which} was never finished.")
                continue
            try:
                checkpoint = Checkpoint.read(folder, with_files, self.pieces)
            except Damaged as fault:
                faults.append(f"{which} is damaged: {fault}.")
                damaged = True
                continue
            if not (with_files and (lost := checkpoint.lost_pieces(read_replay))):
                return checkpoint, faults
            faults.append(f"{which} is damaged: {next(iter(lost.values()))}.")
            remedy = "It is used without the replay that is lost."
            salvaged = salvaged or (checkpoint.without(lost), [*faults, remedy])
        if salvaged:
            return salvaged
        if damaged:
            raise InputError(" ".join([*faults, f"To train afresh, delete {self._folder}"]))
        return None, faults
