"""Robots on their map: the site's landmarks and floor, and samples of the particle clouds."""

import base64
import io
import math
from itertools import chain, islice
from typing import Any

import numpy as np

from tracker.engine.state.stepper import FilterState
from tracker.estimators import Estimator
from tracker.web.fleet_view import FleetView
from tracker.web.pacing import Work
from tracker.web.source import Missing, Source, fleets_of
from tracker.web.summary import present_frame, standing

MOST_ROBOTS = 100
ALL_PARTICLES = 3000
MOST_EACH = 500
WIDEST_IMAGE = 2048
PALETTE = bytes((0, 0, 0, 0, 128, 146, 170, 44, 104, 118, 140, 255))
"""RGBA for unknown, free and occupied cells, which shows on a light page and on a dark one."""


def robot_config(estimator: Estimator[Any]) -> Any:
    """The model's `robot` settings, or None."""
    return getattr(estimator.config, "robot", None)


def site_names(estimator: Estimator[Any]) -> list[str]:
    return list(config.sites()) if (config := robot_config(estimator)) else []


def locate(frame: FilterState, summary: dict[str, Any], most: int) -> dict[str, Any]:
    """A robot's pose, and particles drawn evenly by weight, as millimetres from that pose."""
    cloud = frame.state
    pose = [summary["beliefs"][name]["mean"] for name in ("x", "y", "theta")]
    weights = np.exp(cloud["log_weights"], dtype=float).cumsum()
    count = min(most, len(weights))
    drawn = np.searchsorted(weights, (np.arange(count) + 0.5) / count * weights[-1])
    offsets = cloud["particles"][:2, drawn].T + (cloud["origin"][:2] - pose[:2])
    return {
        "site": summary.get("map", ""),
        "pose": pose,
        "placed": cloud["memory"]["placed"],
        "within": float(np.quantile(np.hypot(*offsets.T), 0.9)),
        "particles": np.rint(1000 * offsets).astype(np.int64),
    }


def robots(source: Source, roster: FleetView, model: str, site: str) -> Work[dict[str, Any]]:
    """Those on a site. Where there are too many, those that need attention come first."""
    sites = site_names(fleets_of(source, model)[0].estimator)
    if not sites:
        raise Missing("This model does not track robots.")
    site = site if site in sites else sites[0]
    members = []
    for name, runtime, _ in chain(*(yield from roster.select(model, ""))):
        entity = runtime.entities.get(name)
        if entity and (entity.timeline.estimate.state["memory"]["site"] or sites[0]) == site:
            members.append((name, runtime, entity))
        yield None
    each = min(MOST_EACH, ALL_PARTICLES // min(len(members) or 1, MOST_ROBOTS))
    shown = []
    for name, runtime, entity in islice(members, MOST_ROBOTS):
        frame = present_frame(runtime, entity)
        shown.append(
            standing(runtime, name, entity) | locate(frame, runtime.estimator.summarise(frame.state), each)
        )
        yield None
    return {"model": model, "site": site, "sites": sites, "count": len(members), "robots": shown}


def draw_site(estimator: Estimator[Any], site: str) -> dict[str, Any]:
    """Reads the site's files and nothing of an engine, so it may be given a thread."""
    from tracker.estimators.particle.localisation.landmarks import read_landmarks
    from tracker.estimators.particle.localisation.occupancy_grid import read_floor

    config = robot_config(estimator).sites()[site]
    landmarks = read_landmarks(config.landmarks) if config.landmarks else {}
    drawn: dict[str, Any] = {
        "landmarks": [(name, *place) for name, place in landmarks.items()],
        "floor": None,
    }
    if config.map:
        floor = read_floor(config.map)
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
