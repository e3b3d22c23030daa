"""Robots on their map: the site's landmarks and floor, and samples of the particle clouds."""

import base64
import io
import math
from itertools import chain, islice
from typing import Any

import numpy as np

from tracker.estimators import Estimator
from tracker.web.fleet_view import FleetView
from tracker.web.pacing import Work
from tracker.web.source import Missing, Source, runtimes_of
from tracker.web.summary import present_estimate, status_of

MOST_ROBOTS = 100
ALL_PARTICLES = 3000
MOST_EACH = 500
WIDEST_IMAGE = 2048
PALETTE = bytes((0, 0, 0, 0, 128, 146, 170, 44, 104, 118, 140, 255))
"""RGBA for unknown, free and occupied cells, which shows on a light page and on a dark one."""


def locate(estimator: Estimator[Any], state: Any, summary: dict[str, Any], most: int) -> dict[str, Any]:
    """A robot's pose, and particles drawn evenly by weight, as millimetres from that pose."""
    cloud = estimator.locate(state)
    pose = [summary["beliefs"][name]["mean"] for name in ("x", "y", "theta")]
    weights = np.exp(cloud.log_weights, dtype=float).cumsum()
    count = min(most, len(weights))
    drawn = np.searchsorted(weights, (np.arange(count) + 0.5) / count * weights[-1])
    offsets = cloud.points[:, drawn].T + (cloud.origin - pose[:2])
    return {
        "site": cloud.site,
        "pose": pose,
        "placed": cloud.placed,
        "within": float(np.quantile(np.hypot(*offsets.T), 0.9)),
        "particles": np.rint(1000 * offsets).astype(np.int64),
    }


def robots(source: Source, fleet: FleetView, model: str, site: str) -> Work[dict[str, Any]]:
    """Those on a site. Where there are too many, those that need attention come first."""
    estimator = runtimes_of(source, model)[0].estimator
    sites = list(estimator.site_maps())
    if not sites:
        raise Missing("This model does not track robots.")
    site = site if site in sites else sites[0]
    members = []
    for name, runtime, _ in chain(*(yield from fleet.select(model, ""))):
        entity = runtime.entities.get(name)
        if entity and estimator.locate(entity.timeline.estimate.state).site == site:
            members.append((name, runtime, entity))
        yield None
    each = min(MOST_EACH, ALL_PARTICLES // min(len(members) or 1, MOST_ROBOTS))
    shown = []
    for name, runtime, entity in islice(members, MOST_ROBOTS):
        state = present_estimate(runtime, entity).state
        located = locate(estimator, state, runtime.builder.raw_summary(state), each)
        shown.append(status_of(runtime, name, entity) | located)
        yield None
    return {"model": model, "site": site, "sites": sites, "count": len(members), "robots": shown}


def draw_site(estimator: Estimator[Any], site: str) -> dict[str, Any]:
    """Reads the site's files and nothing of an engine, so it may be given a thread."""
    landmarks, floor = estimator.site_maps()[site]()
    drawn: dict[str, Any] = {
        "landmarks": [(name, *place) for name, place in landmarks.items()],
        "floor": None,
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


def _png(cells: Any) -> str:
    """As a data URL. The first row of the image is the one at the map's origin."""
    from PIL import Image

    image, file = Image.fromarray(cells), io.BytesIO()
    image.putpalette(PALETTE, "RGBA")
    image.save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
