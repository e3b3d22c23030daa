"""Learns models from data. `fit` is what `tracker fit` runs."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from tracker.errors import TrackerError, suggest
from tracker.learning.request import Request

if TYPE_CHECKING:
    from tracker.learning.fitted import Fitted
    from tracker.tables import Table

__all__ = ["FITTERS", "Request", "fit"]

FITTERS = {
    "bayes": "tracker.learning.classifier:fit_bayes",
    "dynamic_network": "tracker.learning.networks.slices:fit_dynamic_network",
    "ensemble": "tracker.learning.continuous:fit_ensemble",
    "hmm": "tracker.learning.hmm:fit_hmm",
    "kalman": "tracker.learning.continuous:fit_kalman_model",
    "logit": "tracker.learning.risk:fit_risk_model",
    "naive_bayes": "tracker.learning.classifier:fit_naive_bayes",
    "network": "tracker.learning.networks.model:fit_network_model",
    "particle": "tracker.learning.continuous:fit_vitals",
}
"""Each takes a `Table` and a `Request`, and returns a `Fitted`."""


def fit(table: "Table", family: str | None = None, **options: Any) -> "Fitted":
    """The options are those of `Request`. By default the family is that of `start`, or else `hmm`."""
    request = Request(**options)
    if (family := choose_family(family, request)) != "network":
        of_networks = ("network", "require", "forbid", "max_parents", "score", "bins", "prior")
        request.refuse(f"the family {family!r}; it is for --family network", *of_networks)
    from tracker.learning.habits import note_habits

    return note_habits(resolve_name(FITTERS[family])(table, request), table)


def choose_family(family: str | None, request: Request) -> str:
    family = family or str((request.start or {}).get("family", "hmm"))
    if family not in FITTERS:
        raise TrackerError(f"the family {family!r} cannot be fitted; {suggest(family, FITTERS)}")
    return family
