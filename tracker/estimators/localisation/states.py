"""An entity's state: how one starts, and how one that was stored in another shape is taken over."""

import math
from typing import Any, TypedDict

import numpy as np

from tracker.estimators.localisation.earth import radii
from tracker.estimators.localisation.layout import (
    ACCURACY,
    BASE,
    COUNT,
    FAMILY,
    FIT,
    FIXES,
    GAIN,
    LAT,
    LOG_WEIGHT,
    LON,
    MEAN,
    OMEGA,
    PLACED,
    REASON,
    SCATTER,
    THETA,
    TRACK,
    UNIFORM,
    UNMIXED,
    VX,
    VY,
    WARY,
    V,
    covariances_of,
    hypotheses_of,
    means_of,
    slow_variance,
)
from tracker.estimators.localisation.operations import new_memory
from tracker.estimators.localisation.site import Site
from tracker.estimators.localisation.update import SCANS
from tracker.estimators.protocol import Beliefs
from tracker.models.continuous import wrapped
from tracker.numerics.types import Floats

_EARTH = 2e7
"""Metres that reach everywhere."""
_CUTS = 5
"""How often a cloud of particles is halved."""


class State(TypedDict):
    """Its values are replaced, and never changed in place. `layout` and `operations` describe them."""

    hypotheses: Floats
    track: Floats
    memory: dict[str, Any]


def unplaced(site: Site | None, size: int, speed: float) -> State:
    """Anywhere on a site, or with None on the Earth, at an unknown velocity of about this size."""
    mean, variances, track = np.zeros(size), np.ones(size), np.zeros(TRACK)
    mean[:2], variances[:2] = (site.centre[:2], site.extent[:2] ** 2 / 12) if site else (0.0, _EARTH**2)
    variances[THETA], variances[VX : VY + 1], track[[COUNT, FIT]] = UNIFORM, speed**2, 1.0
    hypotheses = hypotheses_of(np.zeros((1, MEAN)), mean[None], np.diag(variances)[None])
    return State(hypotheses=hypotheses, track=track, memory=new_memory())


def believe(state: State, beliefs: Beliefs) -> None:
    """Puts these beliefs in a new `unplaced` state."""
    (mean,), (covariance,), track = (
        means_of(state["hypotheses"]),
        covariances_of(state["hypotheses"]),
        state["track"],
    )
    given = {name: (belief["mean"], min(belief["sd"], 1e7)) for name, belief in beliefs.items()}
    track[PLACED], track[UNMIXED] = not given.keys().isdisjoint({"x", "y", "lat", "lon"}), math.inf
    if "lat" in given:
        track[LAT] = min(max(given["lat"][0], -90.0), 90.0)
        given["y"] = 0.0, math.radians(given["lat"][1]) * radii(track[LAT])[1]
    if "lon" in given:
        track[LON], metres = (given["lon"][0] + 180) % 360 - 180, radii(track[LAT])[0]
        given["x"] = 0.0, math.radians(given["lon"][1]) * metres * math.cos(math.radians(track[LAT]))
    if "heading" in given:
        given["theta"] = math.radians(90 - given["heading"][0]), math.radians(given["heading"][1])
    for row, name in enumerate(("x", "y", "theta")):
        if name in given:
            mean[row], covariance[row, row] = min(max(given[name][0], -1e9), 1e9), given[name][1] ** 2
    mean[THETA] = wrapped(mean[THETA])
    covariance[THETA, THETA] = UNIFORM if covariance[THETA, THETA] > 4 else covariance[THETA, THETA]
    if "speed" in given:
        (speed, sd), kept = given["speed"], math.exp(-covariance[THETA, THETA] / 2) * ("theta" in given)
        mean[VX : VY + 1] = speed * kept * math.cos(mean[THETA]), speed * kept * math.sin(mean[THETA])
        covariance[VX, VX] = covariance[VY, VY] = sd**2 * (1 + kept) / 2 + speed**2 * (1 - kept**2) / 2


def resized(state: State, size: int) -> State:
    """With so many states. The landmarks' biases are forgotten."""
    old = state["hypotheses"]
    means, covariances = np.zeros((len(old), size)), np.tile(np.eye(size), (len(old), 1, 1))
    means[:, :BASE], covariances[:, :BASE, :BASE] = (
        means_of(old)[:, :BASE],
        covariances_of(old)[:, :BASE, :BASE],
    )
    memory = {**state["memory"], "slots": list[str](), "used": list[int]()}
    return State(hypotheses=hypotheses_of(old, means, covariances), track=state["track"], memory=memory)


def accompanied(state: State) -> State:
    """Once fixes are no longer the only sensor, their slow error joins the belief, for others to reduce."""
    hypotheses, track = state["hypotheses"].copy(), state["track"].copy()
    slow = slow_variance(track[ACCURACY], hypotheses[:, SCATTER])
    covariances_of(hypotheses)[:, :2, :2] += slow[:, None, None] * np.eye(2)
    hypotheses[:, SCATTER], track[[ACCURACY, FIXES]] = 0.0, 0.0
    return State(hypotheses=hypotheses, track=track, memory=state["memory"])


def from_particles(cloud: dict[str, Any], fresh: State, gain_sd: float) -> State:
    """A cloud of x, y, theta and range gain, as formats 1 and 2 hold it, as Gaussians with its moments.

    `fresh` is a new `unplaced` state on its site.
    """
    old, track = cloud["memory"], fresh["track"]
    kept = ("site", "odom", "reached", "rate", "age", "view", "seen", "scanned")
    memory = fresh["memory"] | {key: old[key] for key in kept} | {"commanded": any(old["velocity"])}
    track[[V, OMEGA, PLACED, FIT, WARY]] = *old["velocity"], old["placed"], old["fit"], old["wary"]
    track[REASON], memory["lost"] = SCANS, old["reason"]
    if not old["placed"]:
        return State(hypotheses=fresh["hypotheses"], track=track, memory=memory)
    points, weights = cloud["particles"].astype(float), np.exp(cloud["log_weights"].astype(float)) + 1e-30
    centre = np.angle(weights @ np.exp(1j * points[2]))
    points[2], points[3] = centre + wrapped(points[2] - centre), (points[3] - 1) / (gain_sd or math.inf)
    points[:3] += cloud["origin"][:, None]
    cells = [np.arange(len(weights))]
    for _ in range(_CUTS):
        cells = [half for cell in cells for half in _halves(points[:3], cell)]
    hypotheses, rows = fresh["hypotheses"].repeat(len(cells), axis=0), [0, 1, 2, GAIN]
    for place, (h, cell) in enumerate(zip(hypotheses, cells, strict=True)):
        h[LOG_WEIGHT], h[FAMILY] = math.log(weights[cell].sum() / weights.sum()), place / len(cells)
        means_of(h)[rows] = np.average(points[:, cell], axis=1, weights=weights[cell])
        spread = np.cov(points[:, cell], aweights=weights[cell], ddof=0) + 1e-6 * np.eye(4)
        covariances_of(h)[np.ix_(rows, rows)] = spread
    return State(hypotheses=hypotheses, track=track, memory=memory)


def _halves(poses: Floats, cell: Any) -> list[Any]:
    """Those on each side of the mean of the widest coordinate, unless a Gaussian can stand for them all."""
    sds = poses[:, cell].std(axis=1)
    if len(cell) < 20 or sds.max() < 0.2:
        return [cell]
    lower = (values := poses[sds.argmax(), cell]) < values.mean()
    return [cell[lower], cell[~lower]]
