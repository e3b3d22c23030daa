"""Chooses the design for a label, where no family was named: each is fitted, and the best is kept."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from tracker.errors import TrackerError
from tracker.estimators.fitting import Fitted, Request
from tracker.estimators.learned.sensor import is_source
from tracker.learning.held_out import FoldScores, beats
from tracker.learning.labelled import is_numeric
from tracker.learning.learned import fit_outside_scores, fit_trees, grow_beside, score_columns
from tracker.learning.prequential import build_fitted
from tracker.learning.rates import MAX_STATES
from tracker.numerics.types import Floats, Indices
from tracker.tables import DataTable

FamilyFit = Callable[[DataTable, str, Request], Fitted]

_TREES = "boosted trees"
_SURE = 0.5
"""The standard errors by which a design must be beaten. The lead is then likelier real than not."""


def fit_best(table: DataTable, request: Request, fit_family: FamilyFit) -> Fitted:
    """A number with many values gets a `regression`. Among designs for states, the simpler wins a tie."""
    label = table.column(request.need_label("hmm"))
    if not request.states and is_numeric(label) and label.drop_nulls().n_unique() > MAX_STATES:
        return fit_family(table, "regression", request)
    if table.times is None:
        request.progress(
            "Found no column of times, so each row is a case. If there is one, name it with --time"
        )
    entrants, failures, said = {}, [], set[str]()

    def progress(message: str) -> None:
        if message not in said:
            said.add(message)
            request.progress(message)

    for name, fit in _designs(table, request, fit_family):
        progress(f"Trying {name}")
        try:
            entrants[name] = fit(replace(request, progress=progress))
        except TrackerError as error:
            failures.append(error)
            progress(f"Cannot fit {name}: {error}")
    if not entrants:
        raise failures[0]
    if len(entrants) == 1:
        return next(iter(entrants.values()))
    losses, groups = _losses(entrants)
    best = reduce(
        lambda kept, other: other if beats(losses[other], losses[kept], groups, _SURE) else kept, losses
    )
    lines = [
        f"Kept {best}. Log loss on the {len(groups):,} held-out rows that all scored; ties go to the first:"
    ]
    lines += [f"  {name}: {own.mean():.4f}" for name, own in losses.items()]
    kept = replace(entrants[best], summary=[*lines, *entrants[best].summary])
    few = table.times is not None and (kept.scores or {}).get("warning")
    if few and _TREES in entrants.keys() - {best}:
        return _with_second_opinion(kept, entrants[_TREES], table, replace(request, progress=progress))
    return kept


def _with_second_opinion(kept: Fitted, trees: Fitted, table: DataTable, request: Request) -> Fitted:
    """On a few cases, a model that trusts one sensor wholly never meets the day on which that is wrong."""
    (sensor,) = trees.config["learned"].values()
    model, text, own = build_fitted(kept.config["family"], kept), sensor["trees"], dict(sensor["inputs"])
    shared = [(model.inputs[name], own.pop(name)) for name in own.keys() & model.inputs.keys()]
    if not all(is_source(read) for read, _ in shared):
        return kept  # Trees without that reading would dispute whatever it alone shows.
    if any((read.config.kind != "sample") != ("kind" in its) for read, its in shared):
        # The model's settings of a reading hold for the trees too, and these were grown under others.
        grown = grow_beside(model, table, replace(request, inputs=list(sensor["inputs"])), {})[1]
        text, own = grown.trees, grown.inputs
    check = {"checks": kept.config["variable"], "trees": text} | ({"inputs": own} if own else {})
    note = (
        "With so few cases, the trees stay as a second opinion: a sure belief that they dispute is suspect."
    )
    return replace(
        kept, config=kept.config | {"learned": {"second_opinion": check}}, summary=[*kept.summary, note]
    )


def _designs(
    table: DataTable, request: Request, fit_family: FamilyFit
) -> Iterator[tuple[str, Callable[[Request], Fitted]]]:
    """From the simplest on."""
    label = table.column(str(request.label))
    two = len(request.states or label.drop_nulls().unique()) == 2
    if two and score_columns(table, request):
        yield "a filter of outside scores", partial(fit_outside_scores, table)
    if table.times is None:
        yield "naive Bayes", partial(fit_family, table, "naive_bayes")
    else:
        yield "an HMM of the readings", partial(fit_family, table, "hmm")
    if two and table.times is not None and not request.sensors:
        yield "an additive risk score", partial(fit_family, table, "logit")
    yield _TREES, partial(fit_trees, table)


def _losses(entrants: dict[str, Fitted]) -> tuple[dict[str, Floats], Indices]:
    """Each one's log loss on each row that all have scored, and the groups of those rows."""
    scores = {name: each.scores for name, each in entrants.items() if isinstance(each.scores, FoldScores)}
    rows = reduce(np.intersect1d, (each.rows for each in scores.values()))
    places = {name: np.intersect1d(each.rows, rows, return_indices=True)[1] for name, each in scores.items()}
    name, first = next(iter(scores.items()))
    return {name: each.losses[places[name]] for name, each in scores.items()}, first.groups[places[name]]
