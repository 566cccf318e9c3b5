"""The report's folder, which may also hold files of the user's."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from marl_rllib.errors import InputError
from marl_rllib.files import DamagedFile, read_versioned, write_atomically, write_json
from marl_rllib.runs.layout import MANIFEST
from marl_rllib.storage import Place, Source, locate

FORMAT = 1
RESULT = ".result.json"
_PLAIN = re.compile(r"(figures/)?\w[\w.-]*")


class Folder:
    """Keeps a list of what it wrote, and replaces or removes nothing else.

    Result files are not on the list. They are never removed, and their names are chosen so that
    none replaces another trial's.
    """

    def __init__(self, path: Source, kind: str = "report") -> None:
        self.path, self._kind = locate(path), kind
        self._own = self.path / f".marl-{kind}"
        self.results = self.path / "results"
        self.cache, self._list = self._own / "scores", self._own / "files.json"
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"--out: {path} is a file, and a {kind} is a folder.")
        try:
            listed = read_versioned(self._list, FORMAT).get("files", {})
        except DamagedFile:  # or missing. No file here then counts as ours
            listed = {}
        self._written = {name: each for name, each in listed.items() if _PLAIN.fullmatch(name)}

    def is_report_at(self, place: Place) -> bool:
        """Whether `place` is this folder, and holds a report and no run."""
        here = place.resolve() == self.path.resolve()
        return here and self._own.exists() and not (place / MANIFEST).exists()

    def claim(self, names: Iterable[str]) -> None:
        """Raises unless these files can be written."""
        for name in names:
            file = self.path / name
            if name not in self._written and file.exists():
                raise InputError(
                    f"{file} is not from an earlier {self._kind}, and is never overwritten. "
                    "Move it, or choose another --out."
                )
        try:
            inner = (self.cache, self.path / "figures", self.results)
            for folder in inner if self._kind == "report" else (self._own,):
                folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot make {folder}: {error.strerror}.") from None

    def write(self, files: Mapping[str, bytes]) -> None:
        """Also removes what an earlier report wrote and this one lacks, unless it was edited."""
        listed = {name: each for name, each in files.items() if not name.endswith(RESULT)}
        self.claim(listed)
        for name in self._written.keys() - files.keys():
            with suppress(FileNotFoundError):
                if digest((self.path / name).read_bytes()) == self._written[name]:
                    (self.path / name).unlink()
        self._written = {name: digest(content) for name, content in listed.items()}
        # The list comes first, so that files from an interrupted report count as ours.
        write_json(self._list, {"format": FORMAT, "files": self._written})
        for name, content in files.items():
            write_atomically(self.path / name, content)


def find_results(place: Place) -> list[Place]:
    """A result file itself, or those in a folder."""
    if place.is_dir():
        return sorted(place.glob(f"*{RESULT}"), key=str)
    return [place] if place.name.endswith(RESULT) and place.exists() else []


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
