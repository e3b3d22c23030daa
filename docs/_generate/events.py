"""Tables of the events' fields, from their JSON Schemas."""

import re
from collections.abc import Iterator

from docs._generate.markup import code, described, table
from tracker.config.topics import Topics
from tracker.schemas import SCHEMAS, Schema, json_schema

TYPES = {"string": "text", "array": "list", "object": "map"}


def events() -> Iterator[str]:
    """A section for each event. A nested field that repeats an earlier one is left to its parent's words."""
    seen: set[tuple[str, str]] = set()
    for name in (name for name in SCHEMAS if name != "config"):
        schema = json_schema(name)
        yield f"## `{name}`"
        yield f"{schema['description']}. Its default topic is `{getattr(Topics(), name)}`."
        rows: dict[str, tuple[list[str], str]] = {}
        for path, field in _fields(schema, ""):
            meaning = described(field.get("description"), f"{name}: {path}")
            parent, leaf = re.fullmatch(r'(.*?)\.?("[^"]*"|\w+)', path).groups()
            if path in rows or not parent or ((leaf, meaning) not in seen and _owner(parent) in rows):
                rows.setdefault(path, ([], meaning))[0].extend(_types(field))
                seen.add((leaf, meaning))
        yield table(
            ("Field", "Type", "Meaning"),
            ((f"`{path}`", ", ".join(dict.fromkeys(types)), text) for path, (types, text) in rows.items()),
        )
        if kinds := [each for each in schema.get("anyOf", ()) if "kind" in each["properties"]]:
            yield _kinds(kinds)


def _kinds(kinds: list[Schema]) -> str:
    shared = set.intersection(*(set(kind["properties"]) for kind in kinds))
    rows = (
        (f"`{fields['kind']['const']}`", code(name for name in fields if name not in shared))
        for fields in (kind["properties"] for kind in kinds)
    )
    return table(("`kind`", "Its further fields"), rows)


def _owner(path: str) -> str:
    """The field whose maps and lists `path` leads into."""
    return path.rstrip(".*[]")


def _fields(schema: Schema, path: str) -> Iterator[tuple[str, Schema]]:
    for choice in schema.get("anyOf", ()):
        yield from _fields(choice, path)
    for name, field in schema.get("properties", {}).items():
        inner = f'"{name}"' if "." in name else name
        inner = f"{path}.{inner}" if path else inner
        yield inner, field
        yield from _fields(field, inner)
    if "items" in schema:
        yield from _fields(schema["items"], f"{path}[]")
    if "additionalProperties" in schema:
        yield from _fields(schema["additionalProperties"], f"{path}.*")


def _types(schema: Schema) -> list[str]:
    if "anyOf" in schema:
        return [kind for choice in schema["anyOf"] for kind in _types(choice)]
    if "enum" in schema or "const" in schema:
        return [f"`{word}`" if word else "null" for word in schema.get("enum", [schema.get("const")])]
    kinds = schema.get("type", "any")
    return [TYPES.get(kind, kind) for kind in ([kinds] if isinstance(kinds, str) else kinds)]
