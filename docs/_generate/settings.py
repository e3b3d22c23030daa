"""Tables of keys, from the JSON Schemas of the pydantic models that read them."""

import json
from collections.abc import Iterator

from docs._generate.markup import anchor, code, described, table
from tracker.decisions.trees_file import TreeConfig
from tracker.engine.ingest.commands import Command
from tracker.estimators import InputConfig, ModelConfig
from tracker.schemas import Schema, json_schema
from tracker.schemas.config import section_schema
from tracker.simulation.worlds import SimulationConfig

UNITS = {"d": 86_400, "h": 3600, "min": 60, "s": 1}
BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
SIZES = {"maxItems", "maxProperties"}
UNBOUNDED = 1e15
"""A bound this large only keeps arithmetic finite, and would be noise in a table."""


def config() -> Iterator[str]:
    """The config's sections, and then those of the other YAML files."""
    whole = json_schema("config")
    model, sensor = section_schema(ModelConfig), section_schema(InputConfig)
    sections = Sections(whole["$defs"], shared=[_keys(model), _keys(sensor)])
    sections.headings["Model"] = "Every model"
    yield from sections.write("The top level", _keys(whole))
    yield from sections.write("Every model", _keys(model))
    yield from sections.write("Every input", _keys(sensor))
    sections.headings["NetworkSpec"] = "Network files"
    yield from sections.write("Network files", _keys(whole["$defs"]["NetworkSpec"]), "network file: ")
    for case in whole["$defs"]["Model"]["else"]["allOf"]:
        family = case["if"]["properties"]["family"]["const"]
        keys = sections.own(_keys(whole["$defs"][_name(case["then"])]))
        yield from sections.write(f"Family `{family}`", keys, f"{family}: ")
    for heading, prefix, root in (
        ("Simulation files", "simulation: ", SimulationConfig),
        ("Decision tree files", "tree: ", TreeConfig),
    ):
        schema = section_schema(root)
        yield from Sections(schema["$defs"]).write(heading, _keys(schema), prefix)


def mqtt_commands() -> Iterator[str]:
    """The keys of each command's payload."""
    for command in Command.__subclasses__():
        name, schema = command.__name__.lower(), section_schema(command)
        keys = {key: value for key, value in _keys(schema).items() if key not in Command.model_fields}
        sections = Sections(schema.get("$defs", {}), level=3)
        yield from sections.write(f"`{name}`", keys, f"{name}: ", described(command.__doc__, name))


class Sections:
    """Writes a table for a mapping, and one for each mapping within it that has none yet.

    `shared` are sets of keys that have a table of their own, and that other mappings inherit.
    """

    def __init__(self, definitions: dict[str, Schema], shared=(), level: int = 2) -> None:
        self._definitions, self._shared, self._level = definitions, shared, level
        self.headings: dict[str, str] = {}
        self._waiting: list[tuple[str, str]] = []
        self._prefix = ""

    def write(
        self, heading: str, keys: dict[str, Schema], prefix: str = "", about: str = ""
    ) -> Iterator[str]:
        self._prefix = prefix
        yield from self._section(self._level, heading, about, keys, "")

    def own(self, keys: dict[str, Schema]) -> dict[str, Schema]:
        for shared in self._shared:
            if shared.keys() <= keys.keys():
                return {key: value for key, value in keys.items() if value != shared.get(key)}
        return keys

    def _section(self, level: int, heading: str, about: str, keys: dict[str, Schema], path: str):
        self._waiting = waiting = []
        rows = [
            (
                f"`{key}`",
                self._type(value, path + key),
                _default(key, value),
                described(value.get("description"), f"{self._prefix}{path}{key}"),
            )
            for key, value in keys.items()
        ]
        yield f"{'#' * level} {heading}"
        if about:
            yield about
        if rows:
            yield table(("Key", "Type", "Default", "Meaning"), rows)
        for name, place in waiting:
            everything = _keys(self._definitions[name])
            own = self.own(everything)
            about = " ".join(self._definitions[name].get("description", "").split())
            if len(own) < len(everything):
                about += " It also has the keys of [every input](#every-input)."
            yield from self._section(self._level + 1, self.headings[name], about.strip(), own, f"{place}.")

    def _type(self, schema: Schema, path: str) -> str:
        schema = schema | schema.get("else", {})
        if "$ref" in schema:
            return self._link(_name(schema), path)
        if "anyOf" in schema:
            choices = (self._type(each, path) for each in schema["anyOf"] if each.get("type") != "null")
            return " or ".join(dict.fromkeys(choices)) + _bounds(schema)
        if "enum" in schema or "const" in schema:
            words = schema.get("enum", [schema.get("const")])
            return "boolean" if True in words else code(words)
        most = "".join(f" (up to {schema[key]:,})" for key in SIZES & schema.keys())
        match schema.get("type"):
            case "array":
                item = schema.get("items") or schema.get("prefixItems", [{}])[0]
                return f"list{most} of {_grouped(self._type(item, path + '[]'))}"
            case "object":
                item = schema.get("additionalProperties")
                if not isinstance(item, dict):
                    return "map"
                return f"map{most} of {_grouped(self._type(item, path + '.*'))}"
            case "number" | "integer" as kind:
                return kind + _bounds(schema)
            case None:
                return "any"
        if _is_duration(schema):
            return "duration" + _bounds(schema)
        return "file" if schema.get("format") == "path" else "text"

    def _link(self, name: str, path: str) -> str:
        if name not in self.headings:
            if not _keys(self._definitions[name]):
                return self._type(self._definitions[name], path)
            self.headings[name] = f"{self._prefix}`{path.rstrip('.*[]')}`"
            self._waiting.append((name, path))
        return f"[section](#{anchor(self.headings[name])})"


def _name(reference: Schema) -> str:
    return reference["$ref"].rpartition("/")[2]


def _keys(mapping: Schema) -> dict[str, Schema]:
    """Each key's schema, which says whether the key is required."""
    body = mapping.get("else", mapping)
    return {
        key: value | {"needed": key in body.get("required", ())}
        for key, value in body.get("properties", {}).items()
    }


def _is_duration(schema: Schema) -> bool:
    return schema.get("type") == ["number", "string"] or any(map(_is_duration, schema.get("anyOf", ())))


def _number(value: float, schema: Schema) -> str:
    if _is_duration(schema) and value >= 1:
        unit = "d" if value >= UNITS["d"] else next((each for each in UNITS if value % UNITS[each] == 0), "s")
        return f"{value / UNITS[unit]:g}{unit}"
    return f"{value:,.0f}" if value == round(value) else f"{value:.6g}"


def _bounds(schema: Schema) -> str:
    bounds = {
        sign: schema[key] for key, sign in BOUNDS.items() if abs(schema.get(key, UNBOUNDED)) < UNBOUNDED
    }
    if ">" in bounds or (_is_duration(schema) and bounds.get("≥") == 0):
        bounds.pop("≥", None)
    limits = [f"{sign}\N{NO-BREAK SPACE}{_number(value, schema)}" for sign, value in bounds.items()]
    return f" ({', '.join(limits)})" if limits else ""


def _grouped(choices: str) -> str:
    return f"({choices})" if " or " in choices else choices


def _default(key: str, schema: Schema) -> str:
    value = schema.get("default")
    if schema["needed"]:
        return "required"
    if value is None or value == "" or value in (float("inf"), -float("inf")):
        return ""
    if isinstance(value, bool):
        return f"`{json.dumps(value)}`"
    if isinstance(value, int | float):
        if key.endswith("_bytes") and value % 2**20 == 0:
            return f"{value >> 30} GiB" if value % 2**30 == 0 else f"{value >> 20} MiB"
        return f"`{_number(value, schema).replace(',', '')}`"
    return f"`[{', '.join(map(str, value))}]`" if isinstance(value, list) else f"`{value}`"
