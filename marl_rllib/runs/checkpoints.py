"""Checkpoints: a folder of safetensors files, whole once its manifest is written.

Opening one runs no code from it. docs/runs.md describes the format.
"""

import json
import re
import zlib
from dataclasses import dataclass
from typing import Any

from marl_rllib.errors import InputError
from marl_rllib.files import UNREADABLE, write_atomically, write_json
from marl_rllib.storage import Place, StorageError, remove_tree

FORMAT = 2  # in format 1, a row held part of one episode
MANIFEST = "checkpoint.json"


class Damaged(Exception):
    """A checkpoint is not as it was written."""


@dataclass(frozen=True)
class Checkpoint:
    facts: dict[str, Any]  # with env_steps
    files: dict[str, bytes]  # by name, without the suffix

    def numbered(self, kind: str) -> list[bytes]:
        """The files kind-0, kind-1 and so on."""
        count = sum(name.startswith(f"{kind}-") for name in self.files)
        return [self.files[f"{kind}-{index}"] for index in range(count)]

    def write(self, folder: Place) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in self.files.items():
            write_atomically(folder / f"{name}.safetensors", content)
        sums = {name: zlib.crc32(content) for name, content in self.files.items()}
        write_json(folder / MANIFEST, {"format": FORMAT, "facts": self.facts, "crc32": sums})

    @classmethod
    def read(cls, folder: Place, with_files: bool = True) -> "Checkpoint":
        name, files = MANIFEST, {}
        try:
            manifest = json.loads((folder / name).read_text())
            if (version := int(manifest["format"])) <= FORMAT:
                sums, facts = manifest["crc32"], manifest["facts"]
                if re.fullmatch(rf"step-(?!{int(facts['env_steps'])}$)\d+", folder.name):
                    raise ValueError
                for key, expected in sums.items() if with_files else ():
                    files[key] = (folder / (name := f"{key}.safetensors")).read_bytes()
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
        return cls(facts, files)


class Checkpoints:
    """A trial's, each in a folder named after its step."""

    def __init__(self, trial: Place) -> None:
        self._folder = trial / "checkpoints"

    def _by_step(self) -> list[tuple[int, Place]]:
        """The newest first."""
        names = (each.name for each in self._folder.glob("step-*"))
        steps = sorted(int(name[5:]) for name in names if re.fullmatch(r"step-\d+", name))
        return [(step, self._folder / f"step-{step}") for step in reversed(steps)]

    def exist(self) -> bool:
        return any((folder / MANIFEST).exists() for _, folder in self._by_step())

    def add(self, checkpoint: Checkpoint, retain: int) -> None:
        """Older ones go only once this one is whole. Any from later steps belong to a lost past."""
        now = checkpoint.facts["env_steps"]
        checkpoint.write(self._folder / f"step-{now}")
        for step, folder in self._by_step():
            if step <= now and retain and (folder / MANIFEST).exists():
                retain -= 1
            else:
                (folder / MANIFEST).unlink(missing_ok=True)
                remove_tree(folder)

    def newest_step(self, checked: bool) -> tuple[int, list[str]]:
        """Where a resume would start. Unless the files are `checked`, the manifest is trusted."""
        checkpoint, faults = self.newest(checked)
        return checkpoint.facts["env_steps"] if checkpoint else 0, faults

    def newest(self, with_files: bool = True) -> tuple[Checkpoint | None, list[str]]:
        """The newest whole one, and a sentence about each newer one that is not."""
        faults, lost = [], False
        for step, folder in self._by_step():
            if not (folder / MANIFEST).exists():
                faults.append(f"The checkpoint at step {step:,} was never finished.")
                continue
            try:
                return Checkpoint.read(folder, with_files), faults
            except Damaged as fault:
                faults.append(f"The checkpoint at step {step:,} is damaged: {fault}.")
                lost = True
        if lost:
            raise InputError(" ".join([*faults, f"To train afresh, delete {self._folder}"]))
        return None, faults
