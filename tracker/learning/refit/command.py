"""`tracker fit --from` an `hmm` or a `room`: fits without each fold to score it, and then to everything."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec.structs import replace

from tracker.errors import Conflict, TrackerError
from tracker.estimators import build_estimator
from tracker.estimators.fitting import Fitted, Request, table_section
from tracker.estimators.hmm.model import HiddenMarkov
from tracker.estimators.protocol import Step
from tracker.estimators.tuning import Place, written
from tracker.learning.continuous.command import label_columns
from tracker.learning.continuous.runs import EntityRun, at_most, read_runs, undecorated
from tracker.learning.continuous.space import free_tunables
from tracker.learning.held_out import score_folds
from tracker.learning.labelled import Labelled, fold_groups, in_order
from tracker.learning.refit.course import Course, Expected, Piece
from tracker.learning.refit.numbers import ChainNumbers, Numbers, RoomNumbers
from tracker.learning.rounding import duration
from tracker.numerics.types import Floats, Indices
from tracker.tables import DataTable

MAX_STATES = 32
_MOST_STEPS, _MOST_CELLS = 100_000, 5_000_000
"""Of a long table it uses so many steps, or steps times states squared."""
_FOLDS, _MOST_ITERATIONS, _SETTLED = 4, 60, 2e-3
_WORSE = 0.01
"""The share by which the held-out loss must rise for the given numbers to be kept."""
_MOVES = 0.1
"""The least that some state's probability must vary by."""
_MOST_NAMED = 12


def refit_room(table: DataTable, request: Request) -> Fitted:
    """With no config to start from, it starts from the defaults."""
    return _refit(table, request, request.start or {"family": "room"}, RoomNumbers)


def refit_hmm(table: DataTable, request: Request) -> Fitted:
    """Improves the numbers of `request.start`."""
    request.refuse("a fit --from a config, whose design is kept", "states", "inputs", "sensors", "restarts")
    return _refit(table, request, request.start or {}, ChainNumbers)


def _refit(
    table: DataTable, request: Request, settings: Mapping[str, Any], kind: type[ChainNumbers | RoomNumbers]
) -> Fitted:
    outer = build_estimator(settings)
    given: HiddenMarkov = undecorated(outer)
    if (size := len(given.states)) > MAX_STATES:
        raise TrackerError(f"--from has {size} states, and the limit is {MAX_STATES}")
    numbers, columns = kind(given), label_columns(outer, table, request)
    free = {each.place: each for each in free_tunables(numbers.tunables, request.fixed, math.inf)}
    everything, rejected = read_runs(outer, table, columns, held=True)
    runs = at_most(everything, min(_MOST_STEPS, _MOST_CELLS // size**2))
    folds = _Folds(table, given, runs, columns.get(given.variable))
    course = Course(given, list(folds.pieces()), numbers.allowed)

    def model_with(values: Numbers) -> HiddenMarkov:
        model: HiddenMarkov = undecorated(build_estimator(written(settings, values)))
        return model

    def fit(without: int | None) -> tuple[Numbers, bool]:
        model, values = given, Numbers()
        for iteration in range(_MOST_ITERATIONS):
            # Sensors' numbers may be far out, and would then invent moves between one label and the next.
            blind = not iteration and folds.labelled and len(numbers.allowed) == size
            found = numbers.maximise(course.expect(model, without, blind), model, free)
            before, values = values, {at: float(it) for at, it in found.items() if it != free[at].value}
            if not blind and _has_settled(before, values, {at: each.value for at, each in free.items()}):
                return values, True
            model = model_with(values)
        return values, False

    request.progress(f"Fitting without some {folds.data.unit} in turn, to score on")
    scores, lines, worse = folds.compare(given, [model_with(fit(fold)[0]) for fold in folds.scored])
    request.progress(f"Fitting all {sum(map(len, runs)):,} steps")
    values, converged = ({}, True) if worse else fit(None)

    alike = not folds.labelled and not _tells_apart(course.expect(model_with(values), None))
    used, total = (sum(map(len, each)) for each in (runs, everything))
    absent = [repr(n) for n in outer.inputs if not table.find(n) and n not in outer.config.derived]
    same = [] if worse else _unchanged(list(free), list(values))
    notes = {
        "Caution: fitted numbers scored worse than yours, so yours are all kept.": worse,
        "Caution: the fitted states explain all readings alike, so its beliefs will hardly move. "
        "Start from numbers nearer to the readings, or give a --label.": alike,
        f"Refitted {len(values)} of {len(numbers.tunables)} numbers.": not worse,
        f"Kept, since the data agree or say nothing: {_listed(same)}.": same,
        f"Kept, since they are not refitted: {_listed(numbers.kept)}.": numbers.kept,
        f"No column holds these inputs: {_listed(absent)}.": absent,
        f"To be quick, it used {used:,} of {total:,} steps.": used < total,
        f"Left out {rejected:,} cells that the model rejects.": rejected,
        "The fit was still improving; run it again --from this result.": not converged,
    }
    config = written(
        settings, {at: duration(v) if free[at].kind == "duration" else v for at, v in values.items()}
    )
    config["table"] = table_section(table, dict(outer.config.table.labels) | columns, config)
    return Fitted(
        config, [*lines, *(note for note, holds in notes.items() if holds)], scores, name=given.variable
    )


def _tells_apart(expected: Expected) -> bool:
    """Whether the likely state differs from one reading to another, if any input is a reading at all."""
    weights = [own[own.sum(axis=1) > 0] for _, own in expected.readings.values()]
    shares = [own / own.sum(axis=1, keepdims=True) for own in weights if len(own)]
    return not shares or any(np.ptp(own, axis=0).max() > _MOVES for own in shares)


def _has_settled(before: Numbers, after: Numbers, given: Numbers) -> bool:
    """A mean is judged by the sd beside it, since its own size says nothing."""
    old, new = given | before, given | after
    sizes = {at: new.get((*at[:-1], "sd"), it) if at[-1] == "mean" else it for at, it in new.items()}
    return all(abs(new[at] - old[at]) <= _SETTLED * abs(sizes[at]) for at in new)


def _unchanged(places: Sequence[Place], changed: Sequence[Place]) -> list[str]:
    """The largest sections in which nothing changed, down to a row or a state's sensor model."""
    touched = {place[:depth] for place in changed for depth in range(len(place) + 1)}
    heads = (next((at[:n] for n in range(1, len(at) + 1) if at[:n] not in touched), ()) for at in places)
    named = (head for head, at in zip(heads, places, strict=True) if head and len(head) < max(len(at), 2))
    return [".".join(map(str, head)) for head in dict.fromkeys(named)]


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


class _Folds:
    """Deals the steps out by entity, day or stretch, and scores models on those that they did not see."""

    def __init__(
        self, table: DataTable, model: HiddenMarkov, runs: list[EntityRun], label: str | None
    ) -> None:
        order, times, entities = in_order(table)
        positions, labels = np.argsort(order), np.full(len(order), -1)
        self._runs, self._rows = runs, [positions[run.rows] for run in runs]
        self._truths = [run.labels.get(model.variable, np.full(len(run), np.nan)) for run in runs]
        counted = np.zeros(len(order), dtype=bool)
        for rows, truth in zip(self._rows, self._truths, strict=True):
            labels[rows[~np.isnan(truth)]] = truth[~np.isnan(truth)]
            counted[rows] = True
        self.labelled = label is not None
        if (counted := labels >= 0 if self.labelled else counted).sum() < 2 * _FOLDS:
            raise TrackerError(
                f"{table.path}: there are too few {'labelled ' * self.labelled}rows to refit to"
            )
        states = model.variables[model.variable].states
        groups, unit = fold_groups(times, entities, counted)
        self.data = Labelled(
            table, label or "", model.variable, states, labels, (), times, entities, groups, unit
        )
        self._folds: list[Indices] = [groups[rows] % _FOLDS for rows in self._rows]
        self.scored = list(range(min(_FOLDS, groups.max() + 1))) if self.labelled else [1]
        """Without labels a fit takes longer, and one fold has readings enough."""

    def pieces(self) -> Iterator[Piece]:
        for run, folds, truth in zip(self._runs, self._folds, self._truths, strict=True):
            for start, stop in pairwise([0, *(np.flatnonzero(np.diff(folds)) + 1).tolist(), len(run)]):
                yield Piece(run.part(start, stop).steps, truth[start:stop], folds.item(start), not start)

    def compare(
        self, given: HiddenMarkov, fitted: list[HiddenMarkov]
    ) -> tuple[dict[str, Any], list[str], bool]:
        """The scores of the model to be written, lines for both, and whether the fitted one is the worse."""
        old = self._score([(given, self.scored)])
        new = self._score([(model, [fold]) for model, fold in zip(fitted, self.scored, strict=True)])
        if not self.labelled:
            before, after = (each[0]["log_likelihood"] for each in (old, new))
            line = (
                f"Log-likelihood a row of left-out {self.data.unit}: {before:.4f} before, {after:.4f} after."
            )
            lines, worse = (
                [f"Fitted to {len(self.data.times):,} rows of {self.data.table.path.name!r}.", line],
                after < before - _WORSE,
            )
            return (old if worse else new)[0] | {"before": old[0]}, lines, worse
        worse = new[0]["log_loss"] > (1 + _WORSE) * old[0]["log_loss"]
        scores, lines = old if worse else new
        figures = (
            f"{name} the refit: Brier {own['brier']:.4g}, log loss {own['log_loss']:.4g}, "
            f"accuracy {own['accuracy']:.1%}."
            for name, own in (("Before", old[0]), ("After", new[0]))
        )
        return scores | {"before": old[0]}, [*lines, *figures], worse

    def _score(self, models: list[tuple[HiddenMarkov, list[int]]]) -> tuple[dict[str, Any], list[str]]:
        """Each model on its own folds."""
        found: dict[int, Any] = {}
        for model, own in models:
            for run, rows, folds, truth in zip(
                self._runs, self._rows, self._folds, self._truths, strict=True
            ):
                wanted = np.isin(folds, own) & ~(self.labelled & np.isnan(truth))
                for index, state, log_likelihood in _published(
                    model, run.steps, set(np.flatnonzero(wanted).tolist())
                ):
                    if self.labelled:
                        found[rows[index]] = list(
                            model.summarise(state)["beliefs"][model.variable]["probs"].values()
                        )
                    else:
                        found[rows[index]] = found.get(rows[index], 0.0) + log_likelihood
        known = sorted(found)
        figures = np.array([found[row] for row in known])
        if self.labelled:
            return score_folds(self.data, np.array(known), figures)
        return {"log_likelihood": float(figures.mean()), "count": len(known)}, []


def _published(
    model: HiddenMarkov, steps: Sequence[Step], wanted: set[int]
) -> Iterator[tuple[int, Floats, float]]:
    """For each wanted step, the state that subscribers had by then, and the log-likelihood of its news."""
    state, waited, refresh = model.start(), 0.0, model.config.refresh
    for index, step in enumerate(steps[: max(wanted, default=-1) + 1]):
        waited, shown, log_likelihood = waited + step.elapsed, state, 0.0
        if step.fresh or step.after != step.during:
            try:
                state, log_likelihood = model.step(state, replace(step, elapsed=waited))
                shown, waited = state, 0.0
            except Conflict:
                log_likelihood = math.log(1e-30)  # The engine leaves out what is impossible, and goes on.
        elif index in wanted and refresh and waited >= refresh:
            lag = waited % refresh
            shown = model.step(state, replace(step, elapsed=waited - lag, ts=step.ts - lag))[0]
        if index in wanted:
            yield index, shown, log_likelihood
