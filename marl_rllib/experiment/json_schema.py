"""JSON Schemas as pydantic makes them: of one class of settings, and of the experiment file."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema
from pydantic_core import core_schema

from marl_rllib.algorithms.registry import ALL_ALGORITHMS, method_class
from marl_rllib.settings import Settings

EXTENDS = "A file, or a list of them, whose keys this one adds to."
Schema = dict[str, Any]
BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
_AS_TEXT = r"^\s*[-+]?[\d.][\d_,.eE+\- ]*[kKmMbB]?\s*$|^auto$"  # 2M, or a quoted number


class _Described(GenerateJsonSchema):
    """With each key's help, and no titles. A type that JSON lacks is left open."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Schema, parent_key: str | None = None) -> Schema:
        return value

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}

    def generate_inner(self, schema: Any) -> Schema:
        """A bound that is added after a validator comes under pydantic's own name for it."""
        made = super().generate_inner(schema)
        made |= {word: made.pop(key) for key, word in BOUNDS.items() if key in made}
        return made

    def model_schema(self, schema: core_schema.ModelSchema) -> Schema:
        section, model = super().model_schema(schema), schema["cls"]
        if issubclass(model, Settings):
            for name, field in section["properties"].items():
                field["description"] = model.help(name)
            for name in getattr(model, "all_rules", dict)():
                section["properties"][name]["x-chosen"] = True
        return section


class _AsWritten(_Described):
    """Also allows the short forms that the reader allows, and what `extends` may complete."""

    def int_schema(self, schema: core_schema.IntSchema) -> Schema:
        return super().int_schema(schema) | {"type": ["number", "string"], "pattern": _AS_TEXT}

    def float_schema(self, schema: core_schema.FloatSchema) -> Schema:
        return super().float_schema(schema) | {"type": ["number", "string"], "pattern": _AS_TEXT}

    def str_schema(self, schema: core_schema.StringSchema) -> Schema:
        text = super().str_schema(schema)
        return text if "pattern" in text else text | {"type": ["string", "number"]}

    def tuple_schema(self, schema: core_schema.TupleSchema) -> Schema:
        listed = super().tuple_schema(schema)
        if "items" not in listed:
            return listed
        return {"anyOf": [listed, listed["items"], {"type": "null"}]}  # one item needs no list

    def dict_schema(self, schema: core_schema.DictSchema) -> Schema:
        return super().dict_schema(schema) | {"type": ["object", "null"]}

    def model_schema(self, schema: core_schema.ModelSchema) -> Schema:
        section = super().model_schema(schema)
        short = schema["cls"].from_shorthand.__qualname__ != Settings.from_shorthand.__qualname__
        section.pop("required", None)
        bare = ["string", "number"] if short else []
        return section | {"type": ["object", "null", *bare]}


def schema_of(model: type[Settings]) -> Schema:
    return model.model_json_schema(schema_generator=_Described)


def file_schema(experiment: type[Settings]) -> Schema:
    models = {name: method_class(name).Settings for name in ALL_ALGORITHMS}
    pointers, whole = models_json_schema(
        [(model, "validation") for model in (experiment, *models.values())],
        schema_generator=_AsWritten,
    )
    # Their order would depend on which classes this process has already used.
    definitions, cases = dict(sorted(whole["$defs"].items())), []
    for name, model in models.items():
        pointer = pointers[model, "validation"]
        definitions[pointer["$ref"].rpartition("/")[2]]["properties"]["name"] = {}
        named = {"properties": {"name": {"const": name}}, "required": ["name"]}
        cases.append({"if": named, "then": pointer})
    names = {"anyOf": [{"enum": [*ALL_ALGORITHMS, "auto"]}, {"type": "string", "pattern": ":"}]}
    section = {"type": ["object", "null"], "properties": {"name": names}, "allOf": cases}
    top = definitions.pop(experiment.__name__)
    for owner in (top, definitions["TeamSettings"]):  # whose keys depend on the name
        text = owner["properties"]["algorithm"]["description"]
        owner["properties"]["algorithm"] = {"description": text, "$ref": "#/$defs/algorithm"}
    # A bare list is a grid, and the keys to search may be nested.
    space = definitions["TuneSettings"]["properties"]["space"]
    kinds = [space["additionalProperties"], {"type": ["array", "object"]}]
    space["additionalProperties"] = {"anyOf": kinds}
    extends = {"description": EXTENDS, "type": ["string", "array"], "items": {"type": "string"}}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A marl-rllib experiment",
        "type": "object",
        "properties": {"extends": extends, **top["properties"]},
        "patternProperties": {r"^(x-|\.)": {"description": "A place for anchors; not read."}},
        "additionalProperties": False,
        "$defs": {**definitions, "algorithm": {"anyOf": [names, section]}},
    }
