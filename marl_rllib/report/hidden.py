"""Comparing settings that a result file does not give in full: secrets, folders and files."""

import hashlib
import hmac
import json
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from marl_rllib.experiment.named_files import contents_checksum, named_path
from marl_rllib.files import write_atomically
from marl_rllib.redaction import WITHHELD, without_folders, without_secrets

Flat = dict[str, Any]  # by dotted key


@dataclass(frozen=True)
class Hidden:
    """What a result file holds in place of such a setting."""

    shown: Any
    signature: str | None = None  # of the whole value, unless that is what is shown
    contents: str | None = None  # a checksum of the files that it names

    def is_same(self, other: "Hidden") -> bool:
        if self.shown != other.shown:
            return False
        if self.contents and other.contents:
            return self.contents == other.contents
        return self.signature == other.signature


@dataclass(frozen=True)
class Unsigned:
    """The same in a file of format 1, which has only what is shown."""

    shown: Any
    origin: str  # values from one origin that look the same are the same


def identity(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=str)


def shared(key: str, value: Any) -> Any:
    """A setting's value as strangers may see it."""
    (found,) = without_folders(without_secrets({key: value})).values()
    return found


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.items() if isinstance(value, dict) else value:
            yield from texts_in(each)


def hidden(key: str, value: Any) -> Hidden:
    shown = shared(key, value)
    signature = None
    if shown != value:
        signature = hmac.new(_private_key(), identity(value).encode(), "sha256").hexdigest()[:16]
    if WITHHELD in identity(shown):
        return Hidden(shown, signature)
    places = [it for it in texts_in(value) if named_path(it) or without_folders(it) != it]
    checksums = [(path := named_path(it)) and contents_checksum(path) for it in places]
    if not (checksums and all(checksums)):
        return Hidden(shown, signature)
    return Hidden(shown, signature, hashlib.sha256(identity(checksums).encode()).hexdigest()[:16])


@cache
def _private_key() -> bytes:
    """It is this user's, and in no report, so a signature is no help in guessing a secret."""
    key = secrets.token_bytes(32)
    with suppress(OSError, RuntimeError):  # without a home, the key lasts for this command
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
        if (file := state / "marl-rllib" / "signing-key").exists():
            return file.read_bytes() or key
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(file, key)
    return key


def revealed(settings: Sequence[Flat]) -> list[Flat]:
    """With one value for all that stand for the same, which is a run's own if a run has it."""
    stand_ins = {
        k for each in settings for k, v in each.items() if isinstance(v, Hidden | Unsigned)
    }
    found = [dict(each) for each in settings]
    for key in stand_ins:
        meanings = _meanings(key, {identity(it[key]): it[key] for it in settings if key in it})
        for each in (each for each in found if key in each):
            each[key] = meanings[identity(each[key])]
    return found


def _meanings(key: str, values: dict[str, Any]) -> dict[str, Any]:
    meanings = dict(values)
    known = [
        (hidden(key, it), it) for it in values.values() if not isinstance(it, Hidden | Unsigned)
    ]
    for name, value in values.items():
        if isinstance(value, Hidden):
            known.sort(key=lambda pair: pair[0] != value)  # of two copies of a file, its own
            if same := [meaning for each, meaning in known if each.is_same(value)]:
                meanings[name] = same[0]
            else:
                known.append((value, value))
    unsigned = {name: it for name, it in values.items() if isinstance(it, Unsigned)}
    for name, value in unsigned.items():
        alike = [pair for pair in known if pair[0].shown == value.shown]
        rivals = sum(each.shown == value.shown for each in unsigned.values())
        # Its name tells which code is meant, but not which table.txt, or which password.
        is_code = ".py" in identity(value.shown) and WITHHELD not in identity(value.shown)
        if len(alike) == rivals == 1 and (is_code or not alike[0][0].signature):
            meanings[name] = alike[0][1]
    return meanings


def as_shown(settings: Flat) -> Flat:
    """Without secrets."""
    plain = {k: v.shown if isinstance(v, Hidden | Unsigned) else v for k, v in settings.items()}
    return dict(without_secrets(plain))
