"""`tracker fit` for a robot: what its logs hold decides which numbers are learnt."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any

from tracker.config.model import TRUE
from tracker.errors import TrackerError
from tracker.estimators import build_estimator
from tracker.estimators.fitting import Fitted, Request
from tracker.estimators.localisation.tuning import Contents, RobotTuning, usual_levels
from tracker.estimators.tuning import Place, written
from tracker.learning.continuous.command import fit_continuous
from tracker.learning.continuous.runs import EntityRun, at_most, read_runs, undecorated
from tracker.learning.continuous.space import matches
from tracker.learning.rounding import rounded
from tracker.tables import DataTable

_SIGHTINGS = ("robot", "sightings")
_SETTLING = 2000
"""The steps that show the usual levels of noise."""


def fit_robot(table: DataTable, request: Request, settings: Mapping[str, Any]) -> Fitted:
    """Every column that is named as a variable, and is no part of a reading, holds its labels."""
    model = build_estimator(settings)
    robot, (table, parts) = undecorated(model), table.with_records(model.inputs)
    labels = {
        name: column
        for name in model.variables
        if (column := table.find(TRUE + name) or table.find(name)) and column not in parts
    }
    labels = {} if request.label else labels | model.config.table.labels
    runs = read_runs(model, table, {})[0]
    contents = Contents(robot, [run.steps for run in runs])
    if not contents.kinds & {"range", "bearing", "rssi", "scan", "fix", "gps"}:
        raise TrackerError(f"{table.path}: there is no scan, fix or sighting of a known landmark to fit to")
    changes: dict[Place, object] = {("table", "labels"): labels} if labels else {}
    if contents.anchors:
        changes[*_SIGHTINGS, "biases"] = dict.fromkeys(contents.anchors, 0.0) | robot.robot.sightings.biases
    levels = usual_levels(robot, contents, [run.steps for run in at_most(runs, _SETTLING)])
    changes |= {
        at: rounded(it) for at, it in levels.items() if not any(matches(at, p) for p in request.fixed)
    }
    settings, notes = written(settings, changes), []
    if contents.kinds >= {"range", "bearing"} and "range_is" not in robot.robot.sightings.model_fields_set:
        deep = written(settings, {(*_SIGHTINGS, "range_is"): "depth"})
        if _likelihood(deep, contents, runs) > _likelihood(settings, contents, runs) + 10:
            settings, notes = deep, ["Its ranges are depths, as a camera's are, so range_is says so."]
    labelled = bool(request.label) or any(map(table.find, labels.values()))
    if robot.outdoors and "v" in contents.kinds and not labelled:
        notes.append("This foretells each next fix best. Through an outage the defaults may do better.")
    fitted = fit_continuous(
        table, replace(request, start=settings), lambda it: RobotTuning(it, contents, labelled)
    )
    config = _with_common_bias(fitted.config, contents, robot.robot.sightings, request)
    return replace(fitted, config=config, summary=[*fitted.summary, *notes])


def _likelihood(settings: Mapping[str, Any], contents: Contents, runs: list[EntityRun]) -> float:
    """The best among a few range gains, since a wrong one would hide how the ranges vary with the bearing."""
    tuning = RobotTuning(undecorated(build_estimator(settings)), contents, False)
    logs = [tuning.prepare(run.steps) for run in at_most(runs, tuning.most_steps)]
    gain = next(each for each in tuning.tunables if each.place[-1] == "range_gain")
    tried = (tuning.trace({gain.place: gain.value * factor}, logs, []) for factor in (0.95, 1.0, 1.05))
    return max(sum(float(trace.log_likelihood.sum()) for trace in traces) for traces in tried)


def _with_common_bias(
    config: dict[str, Any], contents: Contents, given: Any, request: Request
) -> dict[str, Any]:
    """What all the anchors share is the sensor's own, and so holds for other anchors too."""
    if not contents.anchors or request.fixed or given.biases.keys() - set(contents.anchors):
        return config
    biases, key = (
        config["robot"]["sightings"]["biases"],
        "range_offset" if "range" in contents.kinds else "rssi_at_1m",
    )
    common = fmean(biases.values())
    own = {name: round(bias - common, 4) for name, bias in biases.items()}
    return written(
        config, {(*_SIGHTINGS, key): rounded(getattr(given, key) + common), (*_SIGHTINGS, "biases"): own}
    )
