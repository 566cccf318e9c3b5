"""Where in which file each key was written, so that an error can point there."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from marl_rllib.errors import InputError

_PATH = r"([a-z_]+(?:\.[^:]+)?)"
_UNKNOWN = r"unknown (?:key|argument|team) '?(.+?)'?\.(?= |$)"


class Origins:
    """Errors begin with the dotted key that they are about, or name an unknown key."""

    def __init__(self) -> None:
        self.places: dict[str, str] = {}  # by dotted key; empty for what came from a flag

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Origins)  # experiments that say the same are equal

    @contextmanager
    def in_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError("\n".join(map(self._placed, str(error).splitlines()))) from None

    def _placed(self, fault: str) -> str:
        found = re.match(f"(?:{_PATH}: )?(?:{_UNKNOWN})?", fault)
        assert found
        path = ".".join(filter(None, found.groups()))
        while path and path not in self.places:
            path = path.rpartition(".")[0]
        return f"{self.places[path]}: {fault}" if self.places.get(path) else fault
