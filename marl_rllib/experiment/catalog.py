"""The built-in algorithms' settings as data, so that listing and checking them needs no torch.

`make reference` writes catalog.json from the classes, which stay the only definition.
"""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import create_model
from pydantic.fields import FieldInfo

from marl_rllib import settings
from marl_rllib.algorithms.registry import ALGORITHMS, canonical, method_class
from marl_rllib.experiment.rows import Row, settings_rows
from marl_rllib.settings import Schedule, Settings

FILE = Path(__file__).with_name("catalog.json")
_TYPES: dict[str, Any] = {"bool": bool} | {
    name: getattr(settings, name)
    for name in (
        *("Natural", "Count", "Width", "Widths", "Positive", "NonNegative", "Fraction", "Rate"),
        *("Schedule", "Probability"),
    )
}


class Entry(NamedTuple):
    summary: str
    actions: str
    keys: dict[str, Any]  # each one's type, as _annotation() reads it, and its default
    rows: list[Row]


@cache
def _stored() -> dict[str, Entry]:
    data = json.loads(FILE.read_text(encoding="utf-8"))
    keys, rows = data["keys"], data["rows"]
    return {
        name: Entry(summary, actions, dict(keys[n] for n in own), [rows[n] for n in listed])
        for name, (summary, actions, own, listed) in data["algorithms"].items()
    }


def entry(algorithm: str) -> Entry:
    """A user's own algorithm has to be imported."""
    return _stored().get(canonical(algorithm)) or _describe(algorithm)


def precheck(section: dict[str, Any], where: str) -> None:
    """Raises as the algorithm's own Settings would, at an unknown key or a plainly bad value."""
    given = dict(section)
    if (name := given.pop("name")) not in ALGORITHMS or not given:
        return
    fields: dict[str, Any] = {}
    for key, (kind, default) in entry(name).keys.items():
        annotation = _annotation(kind) if key in given else Any
        fields[key] = annotation, annotation(**default) if default and key in given else None
    create_model("Checked", __base__=Settings, **fields).parse(given, where)


def _annotation(kind: str | list[Any] | None) -> Any:
    """From a type's name, with `?` if it may be null; a list of choices; or None for any."""
    if isinstance(kind, str):
        return _TYPES[kind[:-1]] | None if kind.endswith("?") else _TYPES[kind]
    return Literal[tuple(kind)] if kind else Any


def _kind(model: type[Settings], key: str) -> str | list[Any] | None:
    field = model.model_fields[key]
    for kind in (name + null for name in _TYPES for null in ("", "?")):
        known = FieldInfo.from_annotation(_annotation(kind))
        if (known.annotation, known.metadata) == (field.annotation, field.metadata):
            return kind
    return list(model.choices(key).values()) or None


def _describe(algorithm: str) -> Entry:
    method = method_class(algorithm)
    model, keys = method.Settings, {}
    for key, field in model.model_fields.items():
        default = field.default.model_dump() if isinstance(field.default, Schedule) else None
        keys[key] = [_kind(model, key), default]
    actions = " or ".join(["discrete"] * method.discrete + ["continuous"] * method.continuous)
    return Entry(method.summary, actions, keys, list(settings_rows(model)))


def text() -> str:
    """What catalog.json should hold. Keys and rows that algorithms share are written once."""
    tables: dict[str, list[Any]] = {"keys": [], "rows": []}

    def places(table: str, items: Any) -> Iterator[int]:
        for item in items:
            if item not in tables[table]:
                tables[table].append(item)
            yield tables[table].index(item)

    algorithms = {
        name: [*each[:2], [*places("keys", each.keys.items())], [*places("rows", each.rows)]]
        for name, each in zip(ALGORITHMS, map(_describe, ALGORITHMS), strict=True)
    }
    content = json.dumps({"algorithms": algorithms, **tables}, ensure_ascii=False)
    return content.replace('], ["', '],\n["').replace(']], "', ']],\n"') + "\n"
