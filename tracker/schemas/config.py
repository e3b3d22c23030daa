"""The config's schema, generated from the pydantic models that load it.

It checks each key and value alone. Rules that join several, such as that a state exists, are the loader's.
"""

import ast
import inspect
from collections.abc import Iterator
from itertools import pairwise
from textwrap import dedent
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from tracker.base.times import DURATION_UNITS, parse_duration
from tracker.engine.config import Config
from tracker.estimators.registry import build_estimator, working_families
from tracker.schemas.types import Schema

_MODEL = {"$ref": "#/$defs/Model"}
_MEMBER = {"$comment": "a model"}
"""Stands for `_MODEL` within a family's own config, where pydantic would look for its definition."""
_FLAG = {"enum": [True, False, "yes", "no", "on", "off"]}
_INCLUDES = {"required": ["include"], "properties": {"include": {"type": "string", "pattern": r"\.ya?ml$"}}}
_UNITS = "|".join(filter(None, (*DURATION_UNITS, *map(str.upper, DURATION_UNITS))))
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


def config_schema() -> Schema:
    """With a section for each installed family, ours or another package's."""
    families = {name: family.Config for name, family in working_families().items()}
    sections: list[type[BaseModel]] = [Config, *families.values()]
    references, whole = models_json_schema(
        [(model, "validation") for model in sections], schema_generator=_AsYaml
    )
    definitions = whole["$defs"]
    definitions["Model"] = {
        "type": "object",
        "required": ["family"],
        "properties": {"family": {"enum": list(families)}},
        "allOf": [
            {
                "if": {"required": ["family"], "properties": {"family": {"const": name}}},
                "then": references[model, "validation"],
            }
            for name, model in families.items()
        ],
    }
    root = definitions.pop(references[Config, "validation"]["$ref"].rpartition("/")[2])
    root["properties"]["models"]["additionalProperties"] = _MODEL
    discovery = root["properties"]["home_assistant"]
    discovery["anyOf"] = [{"$ref": discovery.pop("$ref")}, _FLAG]
    schema: Schema = _finished(root | {"$defs": definitions})
    return schema


def section_schema(model: type[BaseModel]) -> Schema:
    """The schema of any one section, in the same form as the config's."""
    whole = models_json_schema([(model, "validation")], schema_generator=_AsYaml)[1]["$defs"]
    schema: Schema = _finished(whole[model.__name__] | {"$defs": whole})
    return schema


class _AsYaml(GenerateJsonSchema):
    """The loader reads every scalar as text, while an editor sees `1` as a number and `yes` as text."""

    def str_schema(self, schema: Any) -> Schema:
        return super().str_schema(schema) | {"type": ["string", "number", "boolean"]}

    def bool_schema(self, schema: Any) -> Schema:
        return dict(_FLAG)

    def function_before_schema(self, schema: Any) -> Schema:
        if schema["function"]["function"] is parse_duration:
            return {"type": ["number", "string"], "pattern": rf"^\+?[0-9.]+([eE][-+]?[0-9]+)? *({_UNITS})?$"}
        return super().function_before_schema(schema)

    def function_plain_schema(self, schema: Any) -> Schema:
        return (
            dict(_MEMBER)
            if schema["function"]["function"] is build_estimator
            else super().function_plain_schema(schema)
        )

    def model_schema(self, schema: Any) -> Schema:
        result, model = super().model_schema(schema), schema["cls"]
        for name, text in _field_docstrings(model):
            result["properties"][model.model_fields[name].alias or name]["description"] = text
        return result

    def default_schema(self, schema: Any) -> Schema:
        if isinstance(schema.get("default"), BaseModel):
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        """Another package's key of a type that JSON Schema cannot describe is left to the loader."""
        return {}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _field_docstrings(model: type[BaseModel]) -> Iterator[tuple[str, str]]:
    """Those of base classes first. Pydantic can find them too, but would do so at every start."""
    for base in reversed(model.__mro__[: model.__mro__.index(BaseModel)]):
        try:
            (definition,) = ast.parse(dedent(inspect.getsource(base))).body
        except (OSError, TypeError, SyntaxError):
            continue  # Another package may come without its source.
        assert isinstance(definition, ast.ClassDef)
        for statements in pairwise(definition.body):
            match statements:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    if name in model.model_fields:
                        yield name, " ".join(text.split())


def _finished(node: Any) -> Any:
    """Lets each mapping `include` a file, which leaves it unchecked since it is then only a part."""
    if isinstance(node, list):
        return [_finished(item) for item in node]
    if not isinstance(node, dict):
        return node
    if node.get("$comment") == _MEMBER["$comment"]:
        return node | _MODEL
    # Pydantic leaves a bound that follows a validator under its own name.
    schema = {
        _BOUNDS.get(key, key) if isinstance(value, int | float) else key: _finished(value)
        for key, value in node.items()
    }
    if schema.get("type") != "object":
        return schema
    schema.pop("title", None)
    outer = {key: schema.pop(key) for key in ("type", "description", "$defs") if key in schema}
    return outer | {"if": _INCLUDES, "else": schema}
