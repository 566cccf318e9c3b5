"""Short names that tell tasks and methods apart, and file names made from them."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, count
from typing import Any

from marl_rllib.redaction import without_folders
from marl_rllib.report.hidden import Flat, as_shown, identity
from marl_rllib.tracking.progress import describe, short

MOST_KEYS = 3


class Names:
    """Gives one name to each thing, though what is shown of two may be the same."""

    def __init__(self, suffix: str = " #{}") -> None:
        self._suffix = suffix
        self._given: dict[object, str] = {}
        self._taken: set[str] = set()

    def keep(self, thing: object, name: str) -> None:
        self._given.setdefault(thing, name)
        self._taken.add(name.lower())

    def of(self, thing: object, text: str) -> str:
        """A text that came before, in any letter case, gets a number."""
        if thing not in self._given:
            text = one_line(text)
            numbered = chain([text], (text + self._suffix.format(number) for number in count(2)))
            self.keep(thing, next(it for it in numbered if it.lower() not in self._taken))
        return self._given[thing]


def within(key: str, sections: Iterable[str]) -> bool:
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def differing(settings: Sequence[Flat]) -> list[str]:
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if len({identity(each.get(key)) for each in settings}) > 1]


def labels(
    bases: Sequence[str], settings: Sequence[Flat], swept: Collection[str], names: Names
) -> list[str]:
    """Each base, followed by what sets it apart from the others of that base."""
    keys = {
        base: _telling(
            [it for name, it in zip(bases, settings, strict=True) if name == base], swept
        )
        for base in set(bases)
    }
    found, seen = [], Counter[str]()
    for base, each in zip(bases, settings, strict=True):
        telling = {key: each[key] for key in keys[base] if key in each}
        seen[thing := identity([base, telling])] += 1
        found.append(names.of((thing, seen[thing]), f"{base} {in_words(telling)}"))
    return found


def _telling(settings: Sequence[Flat], swept: Collection[str]) -> list[str]:
    """Many defaults follow from `steps` or from a swept key, and naming them all says no more."""
    keys = sorted(differing(settings), key=lambda key: key != "steps")
    chosen = [key for key in keys if within(key, swept)]
    if not chosen and len(keys) <= MOST_KEYS and "steps" not in keys:
        return keys

    def kinds(by: Sequence[str]) -> int:
        return len({identity([each.get(key) for key in by]) for each in settings})

    for key in keys:
        if kinds([*chosen, key]) > kinds(chosen):
            chosen.append(key)
    return chosen


def in_words(settings: Flat) -> str:
    """Fit for a figure and for a file's name."""

    def brief(key: str, value: Any) -> Any:
        if key == "stages" and isinstance(value, list):
            return len(value)
        return short(value) if key in ("steps", "extended_to") and isinstance(value, int) else value

    shown = without_folders(as_shown(settings)).items()
    return describe({k.removeprefix("env.").removeprefix("kwargs."): brief(k, v) for k, v in shown})


def one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def distinct(names: Iterable[str], suffix: str = " #{}") -> list[str]:
    given = Names(suffix)
    return [given.of(index, name) for index, name in enumerate(names)]


def slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", name)[:100].strip("-")


def slugs(names: Iterable[str]) -> list[str]:
    """Parts of file names. `all` is kept for the figures across tasks."""
    return distinct(["all", *(slug(name) or "task" for name in names)], "-{}")[1:]
