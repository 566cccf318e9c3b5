"""Short names that tell tasks and methods apart, and file names made from them."""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain, count
from typing import Any

from marl_rllib.redaction import without_folders, without_secrets
from marl_rllib.tracking.progress import describe, short

MOST_KEYS = 3
Flat = dict[str, Any]  # by dotted key


def flat(section: Mapping[Any, Any], path: str = "") -> Flat:
    found: Flat = {}
    for key, value in section.items():
        name = f"{path}{key}"
        found |= flat(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return found


def identity(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=str)


def within(key: str, sections: Iterable[str]) -> bool:
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def differing(settings: Sequence[Flat]) -> list[str]:
    keys = dict.fromkeys(key for each in settings for key in each)
    return [key for key in keys if len({identity(each.get(key)) for each in settings}) > 1]


def labels(bases: Sequence[str], settings: Sequence[Flat], swept: Collection[str]) -> list[str]:
    """Each base, followed by what sets it apart from the others of that base."""
    keys = {
        base: _telling(
            [it for name, it in zip(bases, settings, strict=True) if name == base], swept
        )
        for base in set(bases)
    }
    return distinct(
        f"{base} {in_words({key: each[key] for key in keys[base] if key in each})}"
        for base, each in zip(bases, settings, strict=True)
    )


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

    shown = without_folders(without_secrets(settings)).items()
    return describe({k.removeprefix("env.").removeprefix("kwargs."): brief(k, v) for k, v in shown})


def one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def distinct(names: Iterable[str], suffix: str = " #{}") -> list[str]:
    """A name that came before, in any letter case, gets a number."""
    taken: dict[str, str] = {}
    for name in map(one_line, names):
        numbered = chain([name], (name + suffix.format(number) for number in count(2)))
        free = next(each for each in numbered if each.lower() not in taken)
        taken[free.lower()] = free
    return list(taken.values())


def slugs(names: Iterable[str]) -> list[str]:
    """Parts of file names. `all` is kept for the figures across tasks."""
    plain = (re.sub(r"[^A-Za-z0-9_]+", "-", name)[:100].strip("-") or "task" for name in names)
    return distinct(["all", *plain], "-{}")[1:]
