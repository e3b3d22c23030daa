"""Robots on their map: the site's landmarks, floor and zones, and samples of where each may be."""

import base64
import io
import math
from itertools import chain, islice
from typing import Any

import numpy as np

from tracker.engine.runtime import ModelRuntime
from tracker.estimators import Estimator
from tracker.estimators.capabilities import SiteMap
from tracker.estimators.protocol import Beliefs
from tracker.models.zones.positions import Pair, Positions
from tracker.models.zones.zone import METRES_A_DEGREE, is_geographic, usual_pair
from tracker.numerics.types import Floats, Indices
from tracker.web.fleet_view import FleetView
from tracker.web.pacing import Work
from tracker.web.source import Missing, Source, runtimes_of
from tracker.web.summary import present_estimate, status_of

MOST_ROBOTS = 100
ALL_PARTICLES = 3000
MOST_EACH = 500
MOST_CARDS, MOST_CHANCES = 6, 4
_FARTHEST, _VAGUE = 1e12, 1.5
WIDEST_IMAGE = 2048
PALETTE = bytes((0, 0, 0, 0, 128, 146, 170, 44, 104, 118, 140, 255))
"""RGBA for unknown, free and occupied cells, which shows on a light page and on a dark one."""


def is_mapped(estimator: Estimator[Any]) -> bool:
    """Whether the model draws itself, or has zones to be drawn among."""
    return "draw" in estimator.capabilities or bool(estimator.zones)


def sites_of(estimator: Estimator[Any]) -> list[str]:
    """The names of its maps. Zones alone make one, which has no name."""
    return list(estimator.site_maps()) or [""] * is_mapped(estimator)


def frame_of(runtime: ModelRuntime) -> dict[str, Any]:
    """What a map's coordinates are. Its `edition` changes with any edit of what is drawn."""
    pair, robots = _pair(runtime.estimator), "draw" in runtime.estimator.capabilities
    geographic = is_geographic(pair)
    frame = {"pair": pair, "geographic": geographic, "metric": robots or geographic, "robots": robots}
    return frame | {"edition": runtime.config.fingerprint}


def _pair(estimator: Estimator[Any]) -> Pair:
    if "draw" in estimator.capabilities:
        return usual_pair(estimator.variables) or ("x", "y")
    return next(iter(estimator.zones.values())).pair


def _site(estimator: Estimator[Any], state: Any) -> str:
    return estimator.locate(state).site if len(estimator.site_maps()) > 1 else sites_of(estimator)[0]


def _drawn(weights: Floats, count: int) -> Indices:
    """Evenly, by weight."""
    sums = weights.cumsum()
    return np.asarray(sums.searchsorted((np.arange(count) + 0.5) / count * sums[-1]))


def _samples(positions: Positions, count: int) -> Floats:
    """(2, count). They keep their places in a belief, so that the cloud does not shimmer."""
    points = positions.means[:, drawn := _drawn(positions.weights, count)]
    if positions.covariances is None:
        return points
    variances, axes = np.linalg.eigh(positions.covariances[drawn])
    roots = axes * np.sqrt(variances.clip(0))[:, None] @ axes.mT
    return np.asarray(points + (roots @ np.random.default_rng(0).standard_normal((count, 2, 1)))[..., 0].T)


def _angle(beliefs: Beliefs) -> float | None:
    """In radians anticlockwise from x or from east, unless it could be almost any."""
    if own := beliefs.get("theta"):
        return own["mean"] if own["sd"] < _VAGUE else None
    own = beliefs.get("heading")
    return math.radians(90 - own["mean"]) if own and math.radians(own["sd"]) < _VAGUE else None


def locate(estimator: Estimator[Any], state: Any, summary: dict[str, Any], most: int) -> dict[str, Any]:
    """A robot's pose, and particles drawn evenly by weight, as millimetres from that pose."""
    pair, beliefs, placed = _pair(estimator), summary["beliefs"], True
    place = [beliefs[name]["mean"] for name in pair]
    if "draw" in estimator.capabilities:
        cloud = estimator.locate(state)
        drawn = _drawn(np.exp(cloud.log_weights, dtype=float), min(most, len(cloud.log_weights)))
        offsets, placed = cloud.points[:, drawn].T + (cloud.origin - place), cloud.placed
        angle = _angle(beliefs)
    else:
        offsets, angle = _samples(estimator.positions(state, pair), most).T - place, None
    if is_geographic(pair):
        offsets = ((offsets + 180) % 360 - 180) * METRES_A_DEGREE * [math.cos(math.radians(place[1])), 1]
    return {
        "site": _site(estimator, state),
        "pose": [*place, angle],
        "placed": placed,
        "within": float(np.quantile(np.hypot(*offsets.T), 0.9)),
        "particles": np.rint(1000 * offsets.clip(-_FARTHEST, _FARTHEST)).astype(np.int64),
    }


def _present_chances(estimator: Estimator[Any], state: Any) -> list[tuple[str, float]]:
    """Of the first few zones whose events do not look ahead."""
    present = (name for name in estimator.zones if not estimator.config.events[name].horizon)
    return [(name, estimator.chance(state, estimator.zones[name])) for name in islice(present, MOST_CHANCES)]


def robots(source: Source, fleet: FleetView, model: str, site: str) -> Work[dict[str, Any]]:
    """Those on a site. Where there are too many, those that need attention come first."""
    first = runtimes_of(source, model)[0]
    estimator, sites = first.estimator, sites_of(first.estimator)
    if not sites:
        raise Missing("This model does not track robots.")
    site = site if site in sites else sites[0]
    members = []
    for name, runtime, _ in chain(*(yield from fleet.select(model, ""))):
        entity = runtime.entities.get(name)
        if entity and _site(estimator, entity.timeline.estimate.state) == site:
            members.append((name, runtime, entity))
        yield None
    each = min(MOST_EACH, ALL_PARTICLES // min(len(members) or 1, MOST_ROBOTS))
    shown: list[dict[str, Any]] = []
    for name, runtime, entity in islice(members, MOST_ROBOTS):
        state = present_estimate(runtime, entity).state
        located = locate(estimator, state, runtime.builder.raw_summary(state), each)
        located["zones"] = _present_chances(estimator, state) if len(shown) < MOST_CARDS else []
        shown.append(status_of(source, runtime, name, entity) | located)
        yield None
    view = {"model": model, "site": site, "sites": sites, "frame": frame_of(first)}
    return view | {"count": len(members), "robots": shown}


def draw_site(estimator: Estimator[Any], site: str) -> dict[str, Any]:
    """Reads the site's files and nothing of an engine, so it may be given a thread."""
    landmarks, floor = estimator.site_maps().get(site, lambda: SiteMap({}))()
    drawn: dict[str, Any] = {
        "landmarks": [(name, *place) for name, place in landmarks.items()],
        "floor": None,
        "zones": _zones(estimator, site),
    }
    if floor:
        stride = math.ceil(max(floor.free.shape) / WIDEST_IMAGE)
        cells = np.where(floor.occupied, np.uint8(2), floor.free.astype(np.uint8))
        for axis in (0, 1):
            # The largest value stands for a block, so that no thin wall is lost.
            cells = np.maximum.reduceat(cells, np.arange(0, cells.shape[axis], stride), axis)
        height, width = (stride * floor.resolution * count for count in cells.shape)
        drawn["floor"] = {"origin": floor.origin, "width": width, "height": height, "image": _png(cells)}
    return drawn


def _zones(estimator: Estimator[Any], site: str) -> list[dict[str, Any]]:
    """Each polygon once, with the events that it is part of."""
    polygons: dict[Any, dict[str, Any]] = {}
    for event, zone in estimator.zones.items():
        if zone.pair != _pair(estimator) or zone.site not in ("", site):
            continue
        for outline, drawing in zip(zone.area.outlines, zone.drawings, strict=True):
            key = outline.name, *(ring.tobytes() for ring in outline.rings)
            polygons.setdefault(key, drawing | {"events": []})["events"].append(event)
    return list(polygons.values())


def _png(cells: Any) -> str:
    """As a data URL. The first row of the image is the one at the map's origin."""
    from PIL import Image

    image, file = Image.fromarray(cells), io.BytesIO()
    image.putpalette(PALETTE, "RGBA")
    image.save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
