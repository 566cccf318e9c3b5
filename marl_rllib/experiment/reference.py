"""The settings reference, made from the definitions that check experiment files.

`make reference` writes it, the JSON Schema and the catalogue of algorithms.
"""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from marl_rllib.algorithms.registry import ALL_ALGORITHMS
from marl_rllib.experiment.catalog import CHOSEN, Entry, Row, describe, flow, rows
from marl_rllib.experiment.json_schema import EXTENDS, file_schema, schema_of
from marl_rllib.experiment.schema import Experiment
from marl_rllib.settings import Schedule


def general_rows() -> Iterator[Row]:
    return (row for row in rows(schema_of(Experiment)) if row[0] != "env")


def _algorithm_rows(entries: dict[str, Entry]) -> Iterator[tuple[str, str, str, str]]:
    """Each key once for each meaning that it has, with who has it and their defaults."""
    found: dict[tuple[str, str], dict[str, list[str]]] = {}
    for name, entry in entries.items():
        for key, default, text in rows(entry.schema):
            if "." not in key:
                section = entry.schema["properties"][key].get("default")
                if isinstance(section, dict) and default != CHOSEN:
                    default = flow({k: v for k, v in section.items() if v is not None})
                found.setdefault((key, text), {}).setdefault(default, []).append(name)
    for (key, text), by_default in sorted(found.items(), key=lambda item: item[0][0]):
        users = [
            name for name in ALL_ALGORITHMS if any(name in each for each in by_default.values())
        ]
        usual, *others = sorted(by_default, key=lambda default: -len(by_default[default]))
        defaults = [f"`{usual}`", *(f"{', '.join(by_default[each])}: `{each}`" for each in others)]
        whose = "all" if len(users) == len(ALL_ALGORITHMS) else ", ".join(users)
        yield f"`{key}`", whose, "; ".join(defaults), text


def _table(*rows: Iterable[str]) -> str:
    header, *body = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in rows)
    return "\n".join(
        f"| {line} |" for line in (header, re.sub(r"[^|]+", " --- ", header).strip(), *body)
    )


def _quoted(rows: Iterable[Row]) -> Iterator[Row]:
    return ((f"`{key}`", default and f"`{default}`", text) for key, default, text in rows)


def markdown(entries: dict[str, Entry]) -> str:
    header = ("Key", "Default", "Meaning")
    schedule = ((key, text) for key, _, text in _quoted(rows(schema_of(Schedule))))
    return f"""# Settings

Every key of an [experiment file](experiments.md). `make reference` writes this page from the
definitions that check the files.

## General

{_table(header, ("`extends`", "", EXTENDS), *_quoted(general_rows()))}

## Under `algorithm`

A default that says `{CHOSEN}` [follows from the environment and the budget](defaults.md).

{_table(("Key", "Algorithms", *header[1:]), *_algorithm_rows(entries))}

## Schedules

`epsilon`, `noise` and `temperature` are each a number, which is constant, or a section of these.

{_table(("Key", "Meaning"), *schedule)}
"""


def files() -> dict[str, str]:
    """By their paths in the repository."""
    entries = {name: describe(name) for name in ALL_ALGORITHMS}
    schema = json.dumps(file_schema(Experiment), indent=1, ensure_ascii=False)
    catalog = ",\n".join(f'"{name}": {json.dumps(entry)}' for name, entry in entries.items())
    return {
        "docs/settings.md": markdown(entries),
        "docs/experiment.schema.json": f"{schema}\n",
        "marl_rllib/experiment/catalog.json": f"{{{catalog}}}\n",
    }


if __name__ == "__main__":
    for file, content in files().items():
        Path(file).write_text(content, encoding="utf-8")
