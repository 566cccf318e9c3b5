"""Checkpoints: a folder of safetensors files, whole once its manifest is written.

Opening one runs no code from it. docs/runs.md describes the format.
"""

import json
import re
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, is_dataclass
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from marl_rllib.errors import InputError
from marl_rllib.files import write_atomically, write_json
from marl_rllib.policy.store import header_of
from marl_rllib.storage import Place, remove_tree

FORMAT = 2  # in format 1, a row held part of one episode
MANIFEST = "checkpoint.json"
_STORED_AS = {"TeamObservation": "Percept", "Memory": "Carry"}  # the format's names for classes


class Damaged(Exception):
    """A checkpoint is not as it was written."""


def pack(state: Any) -> bytes:
    """Nested dicts, lists, tuples and dataclasses of tensors and JSON's plain values."""
    tensors: dict[str, Tensor] = {}

    def described(value: Any) -> Any:
        if isinstance(value, Tensor):
            key = str(len(tensors))
            tensors[key] = value.detach().to(
                "cpu", copy=True, memory_format=torch.contiguous_format
            )
            return {"tensor": key}
        if isinstance(value, Mapping):
            return {"dict": [[key, described(each)] for key, each in value.items()]}
        if isinstance(value, list | tuple):
            return {"list" if isinstance(value, list) else "tuple": list(map(described, value))}
        if is_dataclass(value):
            name = type(value).__name__
            return {"record": [_STORED_AS.get(name, name), described(vars(value))]}
        return value

    header = {"state": json.dumps(described(state))}
    return safetensors.torch.save(tensors, header)


def unpack(content: bytes, device: torch.device, **records: Callable[..., Any]) -> Any:
    """What pack() was given, with its tensors on `device`. `records` make its dataclasses."""
    tensors = safetensors.torch.load(content)
    records = {_STORED_AS.get(name, name): make for name, make in records.items()}

    def built(value: Any) -> Any:
        match value:
            case {"tensor": key}:
                return tensors[key].to(device)
            case {"dict": items}:
                return {key: built(each) for key, each in items}
            case {"list": items}:
                return list(map(built, items))
            case {"tuple": items}:
                return tuple(map(built, items))
            case {"record": [name, fields]}:
                return records[name](**built(fields))
        return value

    return built(json.loads(header_of(content)["state"]))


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
    def read(cls, folder: Place) -> "Checkpoint":
        try:
            manifest = json.loads((folder / MANIFEST).read_text())
            if (version := int(manifest["format"])) <= FORMAT:
                sums, facts = manifest["crc32"], manifest["facts"]
                files = {name: (folder / f"{name}.safetensors").read_bytes() for name in sums}
        except FileNotFoundError:
            raise Damaged("a file is missing") from None
        except (ValueError, LookupError, TypeError):
            raise Damaged(f"{MANIFEST} is unreadable") from None
        if version > FORMAT:
            raise InputError(f"{folder} has format {version}. Upgrade marl-rllib to open it.")
        for name, content in files.items():
            if zlib.crc32(content) != sums[name]:
                raise Damaged(f"{name}.safetensors fails its checksum")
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

    def newest(self) -> tuple[Checkpoint | None, list[str]]:
        """The newest whole one, and a sentence about each newer one that is not."""
        faults, lost = [], False
        for step, folder in self._by_step():
            if not (folder / MANIFEST).exists():
                faults.append(f"The checkpoint at step {step:,} was never finished.")
                continue
            try:
                return Checkpoint.read(folder), faults
            except Damaged as fault:
                faults.append(f"The checkpoint at step {step:,} is damaged: {fault}.")
                lost = True
        if lost:
            raise InputError(" ".join([*faults, f"To train afresh, delete {self._folder}"]))
        return None, faults
