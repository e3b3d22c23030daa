"""The paths that a robot may take through a forecast."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracker.estimators.localisation import code, hindsight
from tracker.estimators.localisation.beliefs import XX, YY, marginals
from tracker.estimators.localisation.earth import to_globe
from tracker.estimators.localisation.layout import (
    LAT,
    LOG_WEIGHT,
    LON,
    VX,
    VY,
    Workspace,
    X,
    Y,
    covariances_of,
)
from tracker.estimators.localisation.operations import Operations, Planner
from tracker.estimators.localisation.states import State
from tracker.estimators.protocol import Step
from tracker.models.passage.course import cut
from tracker.models.passage.paths import PATHS
from tracker.numerics.kernels import kernel
from tracker.numerics.types import Floats

Run = Callable[[Workspace, State, Operations], Any]


def _only(operations: Operations, *, branching: bool) -> Operations:
    """Those that make new hypotheses, or else the others."""
    rows = (operations[at : at + code.WIDTH] for at in range(0, len(operations), code.WIDTH))
    return [
        number for row in rows if (row[code.KIND] in (code.SWITCH, code.SPLIT)) == branching for number in row
    ]


@kernel()
def _on_globe(lat0: float, lon0: float, paths: Floats) -> tuple[Floats, Floats]:
    """Latitudes, and longitudes within half a turn of the origin's, for (times, x and y, paths)."""
    lats, lons = np.empty((len(paths), PATHS)), np.empty((len(paths), PATHS))
    for time in range(len(paths)):
        for path in range(PATHS):
            lats[time, path], lon = to_globe(lat0, lon0, paths[time, 0, path], paths[time, 1, path])
            lons[time, path] = lon0 + (lon - lon0 + 180) % 360 - 180
    return lats, lons


class Paths:
    """The hypotheses branch once, for the whole horizon, and then each path keeps to one of them.

    The noise is always the same, so that a chance does not flicker.
    """

    def __init__(
        self,
        state: State,
        steps: Sequence[Step],
        planner: Planner,
        run: Run,
        plain: Workspace,
        laden: Workspace,
    ) -> None:
        self._steps, self._planner, self._run, self._laden = steps, planner, run, laden
        memory, operations = state["memory"].copy(), Operations()
        for step in steps:
            planner.move(operations, memory, step, foreseen=True)
        hypotheses, track, _ = run(plain, state, _only(operations, branching=True))
        weights = np.exp(hypotheses[:, LOG_WEIGHT])
        counts = np.diff(np.rint(weights.cumsum() * (PATHS / weights.sum())), prepend=0).astype(int)
        self._start = State(hypotheses=hypotheses[counts > 0], track=track, memory=state["memory"])
        self._counts = counts[counts > 0].tolist()

    def of(self, variables: str | tuple[str, str], seconds: Floats) -> Floats:
        """(times, `PATHS`) of a variable that is no angle, or (times, 2, `PATHS`) of two."""
        state, ladens, random = self._start.copy(), [], np.random.default_rng(0)
        memory, track = state["memory"].copy(), state["track"]
        for piece in cut(self._steps, seconds):
            operations = Operations()
            for step in piece:
                self._planner.move(operations, memory, step, foreseen=True)
            state["hypotheses"] = hindsight.board(state["hypotheses"])
            laden, state["track"], _ = self._run(self._laden, state, _only(operations, branching=False))
            state["hypotheses"] = hindsight.alight(laden)
            ladens.append(laden)
        paths = hindsight.draw_paths(self._start["hypotheses"], ladens, self._counts, random)
        # What is published beyond the filter's own variance changes slowly, so each path keeps its share.
        start = self._start["hypotheses"]
        published = np.concatenate([marginals(h[None], track) for h in start])[:, [XX, YY]]
        slow = (published - covariances_of(start)[:, [X, Y], [X, Y]]).mean(axis=1).clip(0)
        paths[:, :2] += np.sqrt(slow).repeat(self._counts) * random.standard_normal((2, PATHS))

        names = (variables,) if isinstance(variables, str) else variables
        values = {"x": paths[:, X], "y": paths[:, Y]}
        if "speed" in names:
            values["speed"] = np.hypot(paths[:, VX], paths[:, VY])
        if "lat" in names or "lon" in names:
            values["lat"], values["lon"] = _on_globe(track[LAT], track[LON], paths)
        return values[variables] if isinstance(variables, str) else np.stack([values[it] for it in names], 1)
