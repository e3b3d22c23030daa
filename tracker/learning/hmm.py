"""Fits a hidden Markov model to a table whose rows carry the true state.

Rates and sensor models come from the labels. Taken at face value they are overconfident, since
real readings repeat their neighbours and each other. So how far each input is trusted is chosen
by the log loss of the filter on whole entities or days that were left out.
"""

import math
from typing import Any

import numpy as np

from tracker.config.model import ModelConfig
from tracker.errors import TrackerError
from tracker.estimators.fitting import Fitted, Request, table_section
from tracker.learning.hmm_search import search
from tracker.learning.hmm_validation import (
    Hyperparameters,
    InputSettings,
    InputSource,
    Parameters,
    Validation,
)
from tracker.learning.labelled import Labelled, label_table
from tracker.learning.rates import MAX_STATES, rate_settings
from tracker.learning.refit.command import refit_hmm
from tracker.learning.rounding import clock_settings, duration, rounded
from tracker.learning.unlabelled import fit_unlabelled
from tracker.tables import DataTable


def fit_hmm(table: DataTable, request: Request) -> Fitted:
    """A model of the label's column or, with no label, of hidden states."""
    if request.start is not None:
        return refit_hmm(table, request)
    request.refuse("an hmm fit without --from", "fixed")
    if request.label is None:
        return fit_unlabelled(table, request)
    request.refuse("an hmm fit with a label", "restarts")
    progress = request.progress
    data = label_table(table, request.label, request)
    if len(data.states) > MAX_STATES:
        raise TrackerError(
            f"{table.path}: {data.label!r} has {len(data.states)} states, and the limit is {MAX_STATES}"
        )
    progress(f"Fitting {len(data.labels):,} rows, leaving out whole {data.unit} in {data.fold_count} folds")
    validation = Validation(data)
    settings = search(validation, progress)
    whole = Parameters(data, validation.sources, np.ones(len(data.labels), dtype=bool))
    notes = []
    if idle := [f.name for f, own in zip(data.features, settings.inputs, strict=True) if not own.weight]:
        notes.append(f"These inputs did not help, and have weight 0: {', '.join(map(repr, idle))}.")
    if settings.rate_multiplier != 1:
        notes.append(
            f"Rates are {settings.rate_multiplier:g} times those of the labels, which scored better."
        )
    if settings.balanced:
        notes.append(
            "Some states are left sooner than the labels show, or they would fill too much of the time."
        )
    scores, lines = validation.score(settings)
    return Fitted(
        _config(data, validation.sources, whole, settings), [*lines, *notes], scores, name=data.label
    )


def _config(
    data: Labelled, sources: list[InputSource], fit: Parameters, settings: Hyperparameters
) -> dict[str, Any]:
    config: dict[str, Any] = {"family": "hmm", "variable": data.variable, "states": list(data.states)}
    if data.unit == "entities":
        config["prior"] = dict(zip(data.states, map(rounded, fit.prior), strict=True))
    config |= rate_settings(data.states, fit.generator(settings))
    config["inputs"] = {
        source.feature.name: _trust(source, own) | fit.describe(index, own)
        for index, (source, own) in enumerate(zip(sources, settings.inputs, strict=True))
    }
    if settings.refresh and settings.refresh != ModelConfig.model_fields["refresh"].default:
        config["refresh"] = duration(settings.refresh)
    if sampled := [source.gap for source in sources if not source.held]:
        config |= clock_settings(min(sampled))
    return config | {"table": table_section(data.table, {data.variable: data.label})}


def _trust(source: InputSource, own: InputSettings) -> dict[str, Any]:
    expires = own.patience * source.lapse if source.held else math.inf
    return {
        **({"kind": "held"} if source.held else {}),
        **({"expires": duration(expires)} if expires < math.inf else {}),
        **({} if own.weight == 1 else {"weight": own.weight}),
        **({} if own.switch else {"correlation_time": duration(own.correlation_gaps * source.gap)}),
    }
