"""A whole fit: a search, and then the mending of whatever would make the filter too sure of itself."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
from scipy.special import chdtri

from tracker.errors import TrackerError
from tracker.estimators.protocol import Step, Variable
from tracker.estimators.tuning import Place, Tuning
from tracker.learning.continuous import residuals
from tracker.learning.continuous.certainty import farthest_allowed, loose, settle
from tracker.learning.continuous.objective import Emphasis, Objective
from tracker.learning.continuous.runs import EntityRun, at_most, habits, label_noise
from tracker.learning.continuous.search import Found, climb, explore, maximise, slide, with_given_signs
from tracker.learning.continuous.space import Space, as_written, free_tunables
from tracker.numerics.types import Floats, Mask

_EXPLORED = 0.02
"""The share of the affordable steps on which starts are compared, though that is at least `_FEWEST_STEPS`."""
_FEWEST_STEPS = 300
_FEWEST_THINNED = 60
_RESTARTS = 8
_GATE = 5.0


@dataclass(frozen=True)
class Solution:
    """The result of a fit."""

    x: Floats
    """Where the likelihood was highest, before any mending. Another fit can start there."""
    numbers: dict[Place, float]
    written: dict[Place, float | str]
    """The same, as a config states them, less those that have not changed."""
    log_likelihood: float
    readings: int
    converged: bool
    notes: list[str]


class Procedure:
    """Fits one model to runs. The floors of its noises come from those that the constructor is given."""

    def __init__(
        self,
        tuning: Tuning[Any],
        variables: Mapping[str, Variable],
        runs: Sequence[EntityRun],
        *,
        fixed: Collection[str] = (),
        horizon: float | None = None,
        iterations: int = 50,
        progress: Callable[[str], None] = lambda message: None,
    ) -> None:
        self.tuning, self._variables, self._horizon = tuning, variables, horizon
        self._iterations, self._progress = iterations, progress
        if horizon and not tuning.looking_ahead(horizon):
            raise TrackerError("--horizon has no use in this model; it is for Kalman components and vitals")
        free, self._habits = free_tunables(tuning.tunables, fixed), habits(runs, tuning)
        # Rounding alone gives a sensor this much noise.
        floors = {
            each.place: min(self._habits[name].resolution for name in each.sensors) / math.sqrt(12)
            for each in free
            if each.is_sd
        }
        self.space = Space(free, floors)
        amounts = [name for name in (runs[0].labels if runs else ()) if not variables[name].states]
        self._label_sds = {name: sd for name in amounts if (sd := label_noise(runs, name))}
        self._all: Mask = np.ones(len(free), bool)

    def objective(self, runs: Sequence[EntityRun], tuning: Tuning[Any] | None = None) -> Objective:
        """The likelihood of the readings and the labels together, under this or another approximation.

        Where it can, the filter reads the labels. It then knows the state, however wrong the numbers are.
        """
        tuning = tuning or self.tuning
        if self._label_sds and (told := tuning.reading_labels(self._label_sds)):
            tuning, runs = told, [run.with_labels_read(self._label_sds) for run in runs]
        return self._as_run(runs, tuning=tuning)

    def _as_run(
        self,
        runs: Sequence[EntityRun],
        restarts: Sequence[EntityRun] = (),
        emphasis: Emphasis | None = None,
        tuning: Tuning[Any] | None = None,
    ) -> Objective:
        """Judges the filter as it will run, with no labels to read."""
        tuning = tuning or self.tuning
        ahead = tuning.looking_ahead(self._horizon) if self._horizon else None
        return Objective(
            ahead or tuning, self.space, runs, self._variables, restarts, emphasis, plain=not ahead
        )

    def start(self, runs: Sequence[EntityRun]) -> Floats:
        """A good place to search from. It also settles which approximation of the model is used."""
        zero, whole = np.zeros(self.space.size), self._checked(runs)
        quick = self.tuning.quicker()
        few = at_most(runs, max(_FEWEST_STEPS, int(_EXPLORED * (quick or self.tuning).most_steps)))
        self._progress("Comparing places to start from")
        if quick:
            part, crude = self.objective(few, quick), self.objective(runs, quick)
            slid = slide(crude, zero, self.space.noises)
            return max(explore(part, zero), slid, key=whole.total)
        x = explore(part := self.objective(few), zero)
        if other := self.tuning.alternative():
            usable = whole.total(x) > -math.inf
            first, self.tuning, top = self.tuning, other, part.total(x)
            rival = self.objective(few)
            found = climb(rival, max(x, slide(rival, zero, self.space.noises), key=rival.total), 8)
            if not usable or rival.total(found.x) > top + 0.02 * part.readings:
                return found.x
            self.tuning = first
        return max(x, slide(whole, zero, self.space.noises), key=whole.total)

    def _checked(self, runs: Sequence[EntityRun]) -> Objective:
        objective = self.objective(runs) if runs else None
        if not objective or objective.readings <= self.space.size:
            count = objective.readings if objective else 0
            raise TrackerError(f"{count} readings are too few to fit {self.space.size} numbers")
        return objective

    def fit(
        self, runs: Sequence[EntityRun], x: Floats | None = None, *, mend: bool, thin: bool = True
    ) -> Solution:
        """`thin` lets slow errors be taken for the sensors'. That needs a design to say what is signal."""
        objective, x = self._checked(runs), np.zeros(self.space.size) if x is None else x
        # What suited some of the rows may be absurd for the rest.
        x = max(x, np.zeros(self.space.size), key=objective.total)
        if objective.total(x) == -math.inf:
            objective.traces(x)
            raise TrackerError("the model gives these readings no likelihood; start it from other numbers")
        if quick := self.tuning.quicker():
            crude = self.objective(runs, quick)
            x = max(x, maximise(crude, x, self._iterations, progress=self._progress).x, key=objective.total)
        best = maximise(objective, with_given_signs(objective, x), self._iterations, progress=self._progress)
        if any(not np.isnan(own).all() for run in runs for own in run.labels.values()):
            found, notes = self._calibrate(runs, objective, best)
        elif mend and not self._horizon:
            found, notes = self._decorrelate(objective, best, thin)
        else:
            found, notes = settle(objective, best, self._all, self._iterations)

        values, slopes = self.space.values(found.x), np.abs(np.diag(self.space.jacobian(found.x)))
        precisions = 0.1 * slopes / np.sqrt(np.diag(best.information) + 1e-12)
        rows = zip(self.space.tunables, values.tolist(), precisions.tolist(), found.x.tolist(), strict=True)
        written = {
            each.place: as_written(each, value, precision or math.inf)
            for each, value, precision, moved in rows
            if moved or not math.isclose(value, each.value, rel_tol=1e-3)
        }
        plain = Objective(self.tuning, self.space, runs, self._variables)
        total = sum(float(trace.log_likelihood.sum()) + trace.log_slope for trace in plain.traces(found.x))
        numbers, notes = self.space.numbers(found.x), [*self._lacking_means(), *notes]
        return Solution(best.x, numbers, written, total, plain.readings, best.converged, notes)

    def _lacking_means(self) -> list[str]:
        return [
            f"Caution: {name!r} averages {own.mean:.3g}, but the model returns it to 0, since "
            f"{'.'.join(map(str, place))} is not written. Write it, and fit again."
            for name, place in self.tuning.unwritten_means.items()
            if abs((own := self._habits[name]).mean) > own.spread > 0
        ]

    def _correlated(self, objective: Objective, x: Floats, *limits: float) -> list[str]:
        traces = objective.traces(x)
        return [
            name
            for index, name in enumerate(objective.tuning.sensors)
            if name in self.tuning.sensors
            and residuals.correlated(residuals.standardised(traces, index), *limits)
        ]

    def _noises_of(self, sensors: Collection[str]) -> Mask:
        return self.space.noises & [not set(each.sensors).isdisjoint(sensors) for each in self.space.tunables]

    def _decorrelate(self, objective: Objective, found: Found, thin: bool) -> tuple[Found, list[str]]:
        """Likelihood takes a sensor's slow errors for signal, and then believes the sensor too well."""
        if not (sensors := self._correlated(objective, found.x)):
            return settle(objective, found, self._all, self._iterations)
        noises, space = self._noises_of(sensors), self.space
        if thin and noises.any() and (mended := self._thin(objective, found, noises)):
            return mended
        notes = [
            f"Caution: the errors of {_listed(sensors)} are correlated in time, so the model lacks something "
            "and its intervals may be too narrow. Add what is missing, or fit against labels."
        ]
        # The test of a noise against 0 assumes independent errors, so it proves nothing here.
        if (lost := noises & loose(space, found, self._all) & (found.x < 0)).any():
            x = np.where(lost, 0.0, found.x)
            for index in np.flatnonzero(lost).tolist():
                if (tunable := space.tunables[index]).is_sd:
                    spread = max(self._habits[name].spread for name in tunable.sensors)
                    x[index] = math.log(min(1.0, spread / tunable.value or 1.0))
                notes.append(
                    f"The data cannot tell {tunable.name} from real change, so it is not fitted. "
                    "Set it to the sensor's stated accuracy, and name it with --fixed."
                )
            found = maximise(objective, x, self._iterations, ~lost)
        found, more = settle(objective, found, ~lost, self._iterations)
        return found, notes + more

    def _thin(self, objective: Objective, full: Found, noises: Mask) -> tuple[Found, list[str]] | None:
        """Fits to readings so far apart that their errors are independent, if that finds the slow errors.

        The filter will see them all, so each is then given only its share of the weight of one.
        """
        space, found, every = self.space, full, 1
        sensors = sorted({name for each in compress(space.tunables, noises) for name in each.sensors})
        count = sum(name in sensors for run in objective.runs for step in run.steps for name, _ in step.fresh)
        while count / (every := 3 * every) >= _FEWEST_THINNED * len(sensors):
            self._progress(f"Errors are correlated in time; fitting to one reading in {every}")
            sparse = self.objective([run.thinned(sensors, every) for run in objective.runs])
            starts = [slide(sparse, found.x, noises), np.zeros(space.size)]
            found = max((maximise(sparse, x, self._iterations) for x in starts), key=lambda end: end.score)
            if not set(sensors) & set(self._correlated(sparse, found.x, 1.1, 2.0)):
                break
        else:
            if found is full or set(sensors) & set(self._correlated(sparse, found.x)):
                return None
            every //= 3
        grown = space.values(found.x) > 1.5 * space.values(full.x)
        process = space.noises & ~space.sensor_noises & ~loose(space, found, self._all)
        if (noises & loose(space, found, self._all)).any() or not (
            grown[noises].any() or not grown[process].any()
        ):
            return None
        # Few readings say little of the other numbers, which keep their values unless those object.
        free, notes = self._all, list[str]()
        if (others := ~space.noises).any():
            whole, said = settle(objective, full, others, self._iterations)
            kept = climb(sparse, np.where(others, whole.x, found.x), self._iterations, space.noises)
            if found.score - kept.score < chdtri(others.sum(), 0.01) / 2:
                found, free, notes = kept, space.noises, said
        found, more = settle(sparse, found, free, self._iterations)
        notes += more
        # A process noise that is too small gives false certainty, so it falls no further than it must.
        known = space.noises & ~noises & (np.diag(full.information) > 0)
        x = farthest_allowed(sparse, found.x, np.where(known, np.maximum(full.x - found.x, 0), 0.0))
        traces = objective.traces(x + noises * math.log(every) / 2)
        errors = [residuals.standardised(traces, self.tuning.sensors.index(name)) for name in sensors]
        factor = math.sqrt(np.mean([residuals.memory(own, 4 * every) for own in errors]))
        note = (
            f"The errors of {_listed(sensors)} are correlated in time, so the fit used one reading in "
            f"{every}, and made their noise {factor:.2g} times as large. That keeps the beliefs' "
            "intervals honest, though forecasts of single readings are then too wide."
        )
        return replace(found, x=x + noises * math.log(factor)), [note, *notes]

    def _calibrate(
        self, runs: Sequence[EntityRun], objective: Objective, joint: Found
    ) -> tuple[Found, list[str]]:
        """Where beliefs do not fit the labels, sets the noises by those alone (Abbeel et al. 2005)."""
        free, others, said = self._all, ~self.space.noises, []
        told = len(objective.tuning.sensors) > len(self.tuning.sensors)
        if told and others.any() and not others.all() and (names := self._correlated(objective, joint.x)):
            # Likelihood has tuned the noises to the quickest errors, and so let the slow ones go unmended.
            x = max(np.where(others, joint.x, 0.0), np.zeros(self.space.size), key=objective.total)
            joint, free = maximise(objective, x, self._iterations, others, self._progress), others
            said = [
                f"The errors of {_listed(names)} are correlated in time, so the other numbers were fitted "
                "with your noises. Those change only if the labels call for it."
            ]
        found, notes = settle(objective, joint, free, self._iterations)
        notes = [*said, *notes]
        if others.all():
            return found, notes
        restarts = self._restarts(runs, found.x)
        count = sum(int((~np.isnan(own)).sum()) for run in (*runs, *restarts) for own in run.labels.values())
        # The readings only decide what the labels say nothing about.
        emphasis = Emphasis(min(1.0, 0.02 * count / objective.readings), 1.0, _GATE)
        strict = self._as_run(runs, restarts, emphasis)
        self._progress("Setting the noises by the labels")
        # Slow errors may be put down to the sensors or to the process, and each way has a top of its own.
        sensors, noises = self.space.sensor_noises, self.space.noises
        starts = [
            slide(strict, slide(strict, found.x, first), noises) for first in (sensors, noises & ~sensors)
        ]
        x = max(starts, key=strict.total)
        tuned = maximise(strict, x, self._iterations, self.space.noises, self._progress)
        before, after = (strict.of_labels(strict.traces(x)).values() for x in (found.x, tuned.x))
        gain = sum(terms.total for terms in after) - sum(terms.total for terms in before)
        errors = [np.clip(terms.errors / terms.sds, -_GATE, _GATE) for terms in after]
        memory = residuals.memory([own[np.isfinite(own)] for own in errors])
        if gain / memory < 1 + self.space.noises.sum() / 2:
            return found, notes
        # Neighbouring labels err together, so they pin the noises down less than their number suggests.
        tempered = self._as_run(runs, restarts, Emphasis(emphasis.readings / memory, 1 / memory, _GATE))
        tuned = replace(tuned, information=tuned.information / memory)
        notes = settle(objective, joint, others, self._iterations)[1] if others.any() else []
        found, more = settle(tempered, tuned, self.space.noises, self._iterations)
        return found, [*said, "The noises are set so that the beliefs cover the labels.", *notes, *more]

    def _restarts(self, runs: Sequence[EntityRun], x: Floats) -> list[EntityRun]:
        """Stretches to filter afresh from the prior, since a few runs show few ways of starting.

        One begins only where the prior allows for the state.
        """
        names = [name for name, each in self._variables.items() if not each.states]
        prepared = [self.tuning.prepare(steps) for steps in ([Step()], *(run.steps for run in runs))]
        prior, *traces = self.tuning.trace(self.space.numbers(x), prepared, names)
        each, found = _RESTARTS // len(runs), []
        for run, trace in zip(runs, traces, strict=True):
            usual = np.ones(len(run), bool)
            for name in names:
                (mean,), (sd,) = prior.beliefs[name]
                usual &= np.abs(trace.beliefs[name][0] - mean) <= 2.5 * sd
            starts = [len(run) * place // (each + 1) for place in range(1, each + 1)]
            found += [run.part(at, at + max(1, len(run) // 4)) for at in starts if at and usual[at]]
        return found


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))
