"""The built-in algorithms' JSON Schemas, by which settings are listed and checked with no torch.

`make reference` writes catalog.json from the classes, which stay the only definition.
"""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any, Literal, NamedTuple

import yaml
from pydantic import BeforeValidator, Field, create_model

from marl_rllib.algorithms.registry import ALL_ALGORITHMS, canonical, method_class
from marl_rllib.experiment.json_schema import BOUNDS, Schema, schema_of
from marl_rllib.settings import Numbers, Settings, read_count

FILE = Path(__file__).with_name("catalog.json")
CHOSEN = "(chosen)"  # in place of a default that depends on the environment and the budget
Row = tuple[str, str, str]
_NESTED: dict[type, str] = {dict: "object", list: "array"}


class Entry(NamedTuple):
    summary: str
    actions: str
    schema: Schema


@cache
def _stored() -> dict[str, Entry]:
    return {name: Entry(*each) for name, each in json.loads(FILE.read_bytes()).items()}


def entry(algorithm: str) -> Entry:
    """A user's own algorithm has to be imported."""
    return _stored().get(canonical(algorithm)) or describe(algorithm)


def describe(algorithm: str) -> Entry:
    method = method_class(algorithm)
    actions = " or ".join(kind for kind in ("discrete", "continuous") if getattr(method, kind))
    return Entry(method.summary, actions, schema_of(method.Settings))


def precheck(section: dict[str, Any], where: str) -> None:
    """Raises as the algorithm's own Settings would, at an unknown key or a plainly bad value.

    The command then fails in a fifth of the CPU time that it needs if it imports the class. The
    jsonschema package cannot do this job, because it refuses spellings such as 2k, GRU and 64,64.
    """
    given = dict(section)
    if (name := given.pop("name")) in ALL_ALGORITHMS and given:
        schema = entry(name).schema
        _judge(schema, given, schema.get("$defs", {})).parse(given, where)


def _judge(schema: Schema, value: Any, definitions: Schema) -> Any:
    """A type to check `value` with. It is Any unless the schema has just one form that fits."""
    like, forms = _NESTED.get(type(value)), _forms(schema, definitions)
    scalars = [form for form in forms if form.get("type") not in _NESTED.values()]
    forms = ([form for form in forms if form.get("type") == like] if like else scalars) or forms
    if value is None or len(forms) != 1:
        return Any
    form, kind = forms[0], forms[0].get("type", "")
    if isinstance(value, dict) and "properties" in form:
        fields: dict[str, Any] = {
            key: (_judge(part, value.get(key), definitions), None)
            for key, part in form["properties"].items()
        }
        return create_model("Checked", __base__=Settings, **fields)
    if kind == "array" and form.get("items", {}).get("type") == "integer":
        return Annotated[GenericAlias(tuple, (_judge(form["items"], 0, definitions), ...)), Numbers]
    if "enum" in form:
        return Literal[tuple(form["enum"])]
    bounds = Field(**{key: form[word] for key, word in BOUNDS.items() if word in form})
    count = Annotated[int, bounds, BeforeValidator(read_count)]
    return {"integer": count, "number": Annotated[float, bounds], "boolean": bool}.get(kind, Any)


def _forms(schema: Schema, definitions: Schema) -> list[Schema]:
    """Those that a value may take, other than null."""
    forms = schema.get("anyOf") or schema.get("oneOf") or [schema]
    forms = [form for form in forms if form.get("type") != "null"]
    return [definitions[it["$ref"].rpartition("/")[2]] if "$ref" in it else it for it in forms]


def rows(schema: Schema) -> Iterator[Row]:
    """Each key with its default and its help, sections flattened."""

    def walk(section: Schema, defaults: dict[str, Any], prefix: str, chosen: bool) -> Iterator[Row]:
        for name, field in section["properties"].items():
            default = defaults.get(name, field.get("default"))
            text = field.get("description", "")
            if choices := field.get("enum", [field["const"]] if "const" in field else []):
                text += f" ({', '.join(map(str, choices)).lower()})"
            named = isinstance(each := field.get("additionalProperties"), dict)
            inner, *others = _forms(each if named else field, schema.get("$defs", {})) or [{}]
            if listed := "$ref" in inner.get("items", {}) and not others:
                (inner,) = _forms(inner["items"], schema["$defs"])
            is_chosen = chosen or field.get("x-chosen", False)
            if others or "properties" not in inner:
                shown = flow(default) if "default" in field else ""
                yield prefix + name, CHOSEN if is_chosen else shown, text
                continue
            if text:
                yield prefix + name, CHOSEN if is_chosen else "", text
            own = default if isinstance(default, dict) else {}
            path = f"{prefix}{name}.NAME." if named else f"{prefix}{name}."
            yield from walk(inner, own, f"{path}N." if listed else path, is_chosen)

    return walk(schema, {}, "", chosen=False)


def flow(value: object) -> str:
    text = yaml.safe_dump(value, default_flow_style=True, sort_keys=False)
    return text.removesuffix("...\n").strip()
