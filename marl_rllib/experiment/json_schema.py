"""The experiment file's JSON Schema. It allows the short forms that the reader allows."""

from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from marl_rllib.algorithms.registry import ALGORITHMS, method_class
from marl_rllib.experiment.schema import Experiment
from marl_rllib.experiment.tune_settings import Distribution
from marl_rllib.settings import ChoiceOrReference, Settings

EXTENDS = "A file, or a list of them, whose keys this one adds to."
Schema = dict[str, Any]
_REFERENCE = {"type": "string", "pattern": ":"}
_AS_TEXT = r"^\s*[-+]?[\d.][\d_,.eE+\- ]*[kKmMbB]?\s*$|^auto$"  # 2M, or a quoted number
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum"}


def json_schema() -> Schema:
    definitions: Schema = {}
    names = {"anyOf": [{"enum": list(ALGORITHMS)}, _REFERENCE]}
    cases = []
    for name in ALGORITHMS:
        section = _object(method_class(name).Settings, definitions, name={})
        named = {"properties": {"name": {"const": name}}, "required": ["name"]}
        cases.append({"if": named, "then": section})
    definitions["algorithm"] = {
        "anyOf": [names, {"type": "object", "properties": {"name": names}, "allOf": cases}]
    }
    extends = {"description": EXTENDS, "type": ["string", "array"], "items": {"type": "string"}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A marl-rllib experiment",
        **_object(Experiment, definitions, extends=extends),
        "patternProperties": {r"^(x-|\.)": {"description": "A place for anchors; not read."}},
        "definitions": definitions,
    }


def _object(model: type[Settings], definitions: Schema, **more: Schema) -> Schema:
    properties = {}
    for name, field in model.model_fields.items():
        schema = {"anyOf": _options(field.annotation, field.metadata, definitions)}
        if name == "algorithm":
            schema["anyOf"] = [{"$ref": "#/definitions/algorithm"}, {"type": "null"}]
        properties[name] = _shared(name, {"description": model.help(name), **schema}, definitions)
    return {"type": "object", "properties": more | properties, "additionalProperties": False}


def _shared(name: str, schema: Schema, definitions: Schema) -> Schema:
    """A reference to `schema`, which is written once however many algorithms have it."""
    keys = (f"{name}-{number}" for number in range(1, 100))
    key = next(key for key in keys if definitions.setdefault(key, schema) == schema)
    return {"$ref": f"#/definitions/{key}"}


def _options(kind: Any, metadata: list[Any], definitions: Schema) -> list[Schema]:
    """The forms that a value of the type `kind` may take."""
    origin, arguments = get_origin(kind), get_args(kind)
    metadata = [
        m for each in metadata for m in (each.metadata if isinstance(each, FieldInfo) else [each])
    ]
    if origin is Annotated:
        return _options(arguments[0], [*metadata, *arguments[1:]], definitions)
    if origin in (Union, UnionType):
        return [option for each in arguments for option in _options(each, metadata, definitions)]
    if origin is Literal:
        return [{"enum": list(arguments)}]
    if origin is tuple:  # one item needs no list
        items = _options(arguments[0], [], definitions)
        return [{"type": ["array", "null"], "items": {"anyOf": items}}, *items]
    if origin is dict:
        values = {"anyOf": _options(arguments[1], [], definitions)}
        listed = [{"type": ["array", "string"]}] * (get_origin(arguments[1]) is Literal)
        return [{"type": ["object", "null"], "additionalProperties": values}, *listed]
    if isinstance(kind, type) and issubclass(kind, Settings):
        short = kind.from_shorthand.__qualname__ != Settings.from_shorthand.__qualname__
        if kind is Distribution:  # or a bare grid, or keys nested further
            return [_object(kind, definitions), {"type": ["array", "object"]}]
        return [_object(kind, definitions), {"type": ["null", *["string", "number"] * short]}]
    if kind in (int, float):
        bounds = {
            word: getattr(m, key)
            for m in metadata
            for key, word in _BOUNDS.items()
            if hasattr(m, key)
        }
        return [{"type": ["number", "string"], "pattern": _AS_TEXT, **bounds}]
    for each in metadata if kind is str else ():
        if isinstance(check := getattr(each, "func", None), ChoiceOrReference):
            return [{"enum": list(check.choices)}, _REFERENCE]
    plain = {bool: "boolean", str: ["string", "number"], NoneType: "null"}
    return [{"type": plain[kind]} if kind in plain else {}]
