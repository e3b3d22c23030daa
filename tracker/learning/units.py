"""Writes into a fitted model the units that its table had."""

from copy import deepcopy
from dataclasses import replace

from tracker.config.model import TRUE
from tracker.errors import TrackerError
from tracker.estimators.fitting import Fitted
from tracker.learning.monitoring import input_sections
from tracker.learning.prequential import build_fitted
from tracker.tables import DataTable


def declare_units(fitted: Fitted, table: DataTable) -> Fitted:
    """With a `unit` for each numeric input and labelled variable that has none, and whose column has one."""
    if not table.units:
        return fitted
    model, config = build_fitted(fitted.config["family"], fitted), deepcopy(fitted.config)
    sections, apart = dict(input_sections(config)), dict[str, str]()
    for name, wanted in model.units.inputs.items():
        if not wanted.unit and (unit := table.units.get(table.find(name) or "")):
            if isinstance(sections.get(name), dict):
                sections[name]["unit"] = unit
            else:
                apart[name] = unit
    for name, wanted in model.units.variables.items():
        column = table.find(model.config.table.labels.get(name, TRUE + name))
        if not wanted.unit and (unit := table.units.get(column or "")):
            apart.setdefault(name, unit)
    if apart:
        config["units"] = {**config.get("units", {}), **apart}
    declared = replace(fitted, config=config)
    try:
        build_fitted(config["family"], declared)
    except TrackerError as error:
        cause = str(error).rpartition(": ")[2].partition(";")[0]
        return replace(fitted, summary=[*fitted.summary, f"Caution: the columns' units disagree: {cause}."])
    return declared
