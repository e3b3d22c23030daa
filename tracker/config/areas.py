"""Reads an area as users write it: a GeoJSON file (RFC 7946), GeoJSON in place, or a list of corners."""

import hashlib
import json
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import PlainValidator

from tracker.base.documents import find_file
from tracker.base.files import read_unzipped
from tracker.errors import Invalid, TrackerError, excerpt, require_known
from tracker.numerics.types import Floats

MOST_BYTES = 32 * 2**20
MOST_CORNERS, MOST_POLYGONS = 50_000, 2_000
"""In one zone."""
_FARTHEST = 1e12
_NAMES = ("name", "Name", "NAME", "title", "id")
_NO_AREA = ("Point", "MultiPoint", "LineString", "MultiLineString")
_KEYED = (("x", "y"), ("lon", "lat"))


class Outline(NamedTuple):
    """One polygon, as it was written."""

    name: str
    """Of its feature, if that has one."""
    place: str
    """Where it stands, for messages."""
    rings: list[Floats]
    """Each is (corners, 2). The first is the outer one, and the others are holes."""


class Area(NamedTuple):
    """The polygons that make up a zone."""

    outlines: list[Outline]
    skipped: int
    """How many points and lines stood among them."""
    digest: str
    """Identifies the corners, however they were written."""


def _source(raw: object) -> Any:
    if isinstance(raw, Mapping | list | tuple):
        return raw
    if not isinstance(raw, str | Path):
        raise ValueError("expected a GeoJSON file, a GeoJSON geometry, or a list of [x, y] corners")
    return find_file(raw)


AreaSource = Annotated[Any, PlainValidator(_source, json_schema_input_type=str | list[Any] | dict[str, Any])]


def read_area(source: Any, features: Sequence[str], key: str) -> Area:
    """The polygons of the named features, or else of all. Raises `Invalid` at `key` or at `feature`."""
    features = list(map(_name, features))
    prefix = f"{source.name}: " if isinstance(source, Path) else ""
    try:
        found = list(_features(_load(source) if prefix else _in_place(source)))
        known = dict.fromkeys(name for names, _ in found for name in names)
        for wanted in features:
            if not known:
                raise Invalid("no feature has a 'name' among its properties, or an 'id'", "feature")
            require_known("feature", wanted, known, "feature")
        outlines: list[Outline] = []
        skipped = corners = 0
        for number, (names, geometry) in enumerate(found, 1):
            if features and set(features).isdisjoint(names):
                continue
            name = names[0] if names else ""
            place = f"feature {excerpt(name) if name else number}: " if name or len(found) > 1 else ""
            polygons = list(_polygons(geometry, place))
            if features and not any(polygons):
                raise Invalid(f"{place}it is no Polygon or MultiPolygon, so it has no inside", "feature")
            skipped += polygons.count(None)
            for rings in filter(None, polygons):
                if (corners := corners + sum(map(len, rings))) > MOST_CORNERS:
                    raise Invalid(f"a zone may have at most {MOST_CORNERS:,} corners; simplify it")
                if len(outlines) == MOST_POLYGONS:
                    raise Invalid(
                        f"a zone may have at most {MOST_POLYGONS:,} polygons; name some in 'feature'"
                    )
                outlines.append(Outline(name, prefix + place, [_ring(ring, place) for ring in rings]))
        if not outlines:
            raise Invalid("there is no Polygon or MultiPolygon here, and points and lines have no inside")
    except Invalid as error:
        raise Invalid(f"{prefix}{error}", *(error.path or [key])) from None
    except RecursionError:
        raise Invalid(f"{prefix}it is nested too deeply", key) from None
    except TrackerError as error:
        raise Invalid(str(error), key) from None
    written = json.dumps([[ring.tolist() for ring in outline.rings] for outline in outlines])
    return Area(outlines, skipped, hashlib.sha256(written.encode()).hexdigest()[:16])


def _load(path: Path) -> Any:
    return _parse(read_unzipped(path, MOST_BYTES, f"a file of zones may have at most {MOST_BYTES >> 20} MiB"))


@lru_cache(maxsize=1)
def _parse(content: bytes) -> Any:
    """Many events may name one file."""
    try:
        return json.loads(content)  # It knows UTF-8, -16 and -32, with or without a byte order mark.
    except ValueError as error:
        raise Invalid(f"this is not GeoJSON, since it is not valid JSON in UTF-8 ({error})") from None


def _in_place(source: Any) -> Any:
    """A list of corners is a polygon, and so is a list of rings."""
    if isinstance(source, Mapping):
        return source
    rings = source and _is_list(source[0]) and source[0] and isinstance(source[0][0], Mapping | list | tuple)
    return {"type": "Polygon", "coordinates": source if rings else [source]}


def _name(raw: str | int) -> str:
    """An accent may be written in two ways, and JSON can hold half a character."""
    return unicodedata.normalize("NFC", str(raw).encode(errors="replace").decode())


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple)


def _items(value: Any, what: str) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        raise Invalid(f"{what} must be a list, not {excerpt(value)}")
    return value


def _type(node: Any, place: str = "") -> str:
    if not isinstance(node, Mapping) or not isinstance(kind := node.get("type"), str):
        raise Invalid(f"{place}expected GeoJSON with a 'type', such as Polygon, not {excerpt(node)}")
    return kind


def _features(node: Any) -> Iterator[tuple[list[str], Any]]:
    """Each one's names, of which the first is shown, and its geometry."""
    if (kind := _type(node)) == "FeatureCollection":
        for feature in _items(node.get("features"), "'features'"):
            yield from _features(feature)
    elif kind == "Feature":
        properties = found if isinstance(found := node.get("properties"), Mapping) else {}
        names = [*map(properties.get, _NAMES), node.get("id")]
        texts = [_name(name) for name in names if isinstance(name, str | int)]
        yield list(filter(None, texts)), node.get("geometry")
    else:
        yield [], node


def _polygons(geometry: Any, place: str) -> Iterator[list[Sequence[Any]] | None]:
    """Each one's rings, and None for whatever has no area."""
    if geometry is None or (kind := _type(geometry, place)) in _NO_AREA:
        yield None
    elif kind == "GeometryCollection":
        for part in _items(geometry.get("geometries"), f"{place}'geometries'"):
            yield from _polygons(part, place)
    elif kind in ("Polygon", "MultiPolygon"):
        coordinates = _items(geometry.get("coordinates"), f"{place}'coordinates'")
        for polygon in [coordinates] if kind == "Polygon" else coordinates:
            yield [_items(ring, f"{place}a ring") for ring in _items(polygon, f"{place}a polygon")] or None
    else:
        raise Invalid(f"{place}unknown type {excerpt(kind)}; a zone is a Polygon or a MultiPolygon")


def _ring(corners: Sequence[Any], place: str) -> Floats:
    """Without a last corner that repeats the first."""
    ring = np.array([_corner(corner, place) for corner in corners], float).reshape(-1, 2)
    return ring[:-1] if len(ring) > 1 and (ring[0] == ring[-1]).all() else ring


def _corner(raw: Any, place: str) -> tuple[float, float]:
    """A height may follow, and is ignored."""
    pair = raw[:2] if _is_list(raw) and len(raw) <= 4 else ()
    for keys in _KEYED if isinstance(raw, Mapping) else ():
        pair = [raw[key] for key in keys] if raw.keys() == set(keys) else pair
    try:
        x, y = (float(number) for number in pair if not isinstance(number, bool))
        if abs(x) <= _FARTHEST and abs(y) <= _FARTHEST:
            return x, y
    except (TypeError, ValueError, OverflowError):
        pass
    raise Invalid(f"{place}a corner must be two finite numbers, as [x, y] or [lon, lat], not {excerpt(raw)}")
