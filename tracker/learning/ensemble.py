"""Refits an ensemble, member by member."""

from dataclasses import replace

from tracker.errors import TrackerError
from tracker.estimators.fitting import Fitted, Request, table_section
from tracker.learning.fitters import find_fitter, fit_family
from tracker.tables import DataTable


def fit_ensemble(table: DataTable, request: Request) -> Fitted:
    """Refits each member by itself. Members that differ only in their numbers may end up alike."""
    if request.start is None:
        raise TrackerError("an ensemble is refitted member by member; name its config with --from")
    # A member is fitted to the inputs that its ensemble derives, and to the labels that it names.
    shared = {key: request.start[key] for key in ("derived", "table") if key in request.start}
    requests = {name: replace(request, start=shared | own) for name, own in request.start["members"].items()}
    for name, own in requests.items():
        try:
            find_fitter(None, own)
        except TrackerError as error:
            raise TrackerError(f"the member {name!r} cannot be refitted: {error}") from None
    members, scores, summary, section = {}, {}, [], dict(request.start.get("table", {}))
    for name, own in requests.items():
        request.progress(f"Member {name}")
        fitted = fit_family(table, None, own)
        if fitted.files:
            raise TrackerError(
                f"the member {name!r} cannot be refitted here, since it needs files of its own"
            )
        members[name], scores[name] = dict(fitted.config), fitted.scores
        section |= members[name].pop("table", {})
        members[name].pop("derived", None)
        summary += [f"{name}: {line}" for line in fitted.summary]
    return Fitted(
        {**request.start, "members": members, "table": section | table_section(table)}, summary, scores
    )
