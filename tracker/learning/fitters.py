"""Runs the fit that a family declares, and adds what the fits of all families share."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from tracker.errors import Invalid, TrackerError
from tracker.estimators.fitting import Fitted, Fitter, Request
from tracker.estimators.registry import find_family, working_families
from tracker.learning.contest import fit_best
from tracker.learning.learned import fit_with_sensors, has_sensors_to_fit
from tracker.learning.monitoring import tune_monitoring
from tracker.learning.prequential import fit_and_score
from tracker.learning.screening.skill import require_skill
from tracker.learning.screening.table import design_of, screen
from tracker.learning.silences import allow_silences
from tracker.learning.units import declare_units
from tracker.tables import DataTable, for_model, join_tables
from tracker.tables.conversion import bare_names

DEFAULT_FAMILY = "hmm"


def fit(table: DataTable | Sequence[DataTable], family: str | None = None, **options: Any) -> Fitted:
    """The options are those of `Request`. By default the family is that of `start`; or else, with a label,
    whichever design does best on held-out rows; or else `hmm`.

    Several tables are joined as `read_tables` joins files.
    """
    request = Request(**options)
    find_fitter(family, request)  # A wrong option shows before anything is said of the table.
    tables = [table] if isinstance(table, DataTable) else table
    screened = screen(_in_units(tables, request), request)
    if request.label and not (family or request.start):
        fitted = fit_best(screened.table, request, fit_family)
    else:
        fitted = fit_family(screened.table, family, request)
    fitted = allow_silences(require_skill(fitted, screened, request), screened.table, request)
    fitted = screened.annotate(tune_monitoring(fitted, screened.table, clock=request.start is None))
    return declare_units(fitted, screened.table)


def _in_units(tables: Sequence[DataTable], request: Request) -> DataTable:
    """One table: in the units of the model that the fit starts from, or else with names free of units."""
    design = design_of(request) if any(table.units for table in tables) else None
    whole = join_tables([for_model(it, design) if design else it for it in tables], notify=request.progress)
    return whole if request.start or request.network else whole.renamed(bare_names(whole))


def fit_family(table: DataTable, family: str | None, request: Request) -> Fitted:
    """One family's fit, with held-out scores."""
    family, fitter = find_fitter(family, request)
    fitted = fitter.load()(table, request)
    fitted = replace(fitted, config={"family": family, **fitted.config})
    return fitted if fitted.scores is not None else fit_and_score(table, request, fitter, fitted)


def find_fitter(family: str | None, request: Request) -> tuple[str, Fitter]:
    """The family's name and its fitter. Raises `TrackerError` if it has none that suits the request."""
    started = (request.start or {}).get("family")
    family = family or str(started or DEFAULT_FAMILY)
    try:
        fitter = find_family(family).fitter
    except Invalid as error:
        raise TrackerError(str(error)) from None
    if has_sensors_to_fit(request.start):
        options = {*(fitter.options if fitter else ()), "start", "label", "inputs", "sensors", "fixed"}
        fitter = Fitter(
            partial(fit_with_sensors, fit_family=lambda rows, own: fit_family(rows, None, own)), options
        )
    if fitter is None:
        raise TrackerError(f"the family {family!r} cannot be fitted; these can: {', '.join(_fitters())}")
    for option in fitter.unused(request):
        users = [name for name, other in _fitters().items() if option in other.options]
        advice = fitter.advice.get(option, f"it is for --family {', '.join(users)}")
        request.refuse(f"the family {family!r}; {advice}", option)
    if request.start is not None and started != family:
        raise TrackerError(f"--from has the family {started!r}, not {family!r}")
    return family, fitter


def _fitters() -> dict[str, Fitter]:
    """This imports every family, so only an error's advice asks for it."""
    return {name: family.fitter for name, family in working_families().items() if family.fitter}
