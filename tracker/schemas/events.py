"""The events' schemas. Objects are open, since a later release or another package's family may add fields."""

from typing import get_args

from tracker.engine.messages import Cause
from tracker.estimators.protocol import QUANTILES
from tracker.schemas.notices import NOTICES
from tracker.schemas.types import Schema

Fields = dict[str, Schema]

TEXT: Schema = {"type": "string"}
NUMBER: Schema = {"type": "number"}
FLAG: Schema = {"type": "boolean"}
COUNT: Schema = {"type": "integer", "minimum": 0}
SPREAD: Schema = {"type": "number", "minimum": 0}
PROBABILITY: Schema = {"type": "number", "minimum": 0, "maximum": 1}
TIME: Schema = {"type": "number", "description": "In epoch seconds"}


def _record(required: Fields, optional: Fields | None = None) -> Schema:
    return {"type": "object", "required": list(required), "properties": required | (optional or {})}


def _named(values: Schema, keys: str) -> Schema:
    return {"type": "object", "description": f"Keyed by {keys}", "additionalProperties": values}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _either(*choices: Schema) -> Schema:
    return {"anyOf": list(choices)}


def _nullable(schema: Schema) -> Schema:
    return _either(schema, {"type": "null"})


def _enum(*words: str | None) -> Schema:
    return {"enum": list(words)}


SCORE = _nullable(NUMBER)
CAUSE = _enum(*get_args(Cause))
SEVERITY = _enum("advisory", "warning", "urgent")
ENTITY = {"model": TEXT, "entity": TEXT}

PROBS = _named(PROBABILITY, "state") | {"minProperties": 1}
MOMENTS = {"mean": NUMBER, "sd": SPREAD}
AMOUNT = MOMENTS | {"quantiles": _record(dict.fromkeys(QUANTILES, NUMBER))}
BELIEFS = _named(
    _either(
        _record({"probs": PROBS}, {"raw": PROBS, "revision": TEXT}),
        _record(AMOUNT, {"raw": _record(AMOUNT), "revision": TEXT}),
    ),
    "variable",
)
EXTRAS = {
    "units": _named(TEXT, "variable"),
    "forecast": _named(BELIEFS, "seconds ahead"),
    "events": _named(PROBABILITY, "event"),
    "time_until": _named(
        _record({"quantiles": _record(dict.fromkeys(QUANTILES, _nullable(SPREAD))), "beyond": PROBABILITY}),
        "event",
    ),
    "decision": _record({"best": TEXT, "margin": SPREAD, "expected_utility": _named(NUMBER, "action")}),
    "health": _record(
        {},
        {
            "fit": NUMBER,
            "ess": SPREAD,
            "particles": COUNT,
            "volatility": SPREAD,
            "learning": {"const": True},
            "suspect": _named(TEXT, "input, or `filter`"),
        },
    ),
    "anomaly": _record(
        {
            "since": _nullable(TIME),
            "inputs": _list(
                _record(
                    {
                        "input": TEXT,
                        "since": TIME,
                        "what": _enum("level", "change", "noise", "relation"),
                        "sds": NUMBER,
                    }
                )
            ),
            "learning": _named(PROBABILITY, "input"),
        }
    ),
    "members": _named(PROBABILITY, "member of an ensemble"),
    "modes": _list(_record({"weight": PROBABILITY}) | {"additionalProperties": NUMBER}),
    "path": _list(_record({"ts": TIME, "state": TEXT})),
    "covariance": _list(_list(NUMBER)),
    "map": TEXT,
    "method": TEXT,
    "errors": _record(
        {"standard_errors": _named(_named({}, "state or moment"), "variable")},
        {"log_evidence": SCORE, "samples": COUNT, "ess": SCORE, "r_hat": SCORE},
    ),
}
"""What may stand beside `beliefs`."""

WEIGHT = {"likelihood_ratio": SCORE, "decibans": SCORE}
FINDING = {"input": _nullable(TEXT), "value": {}, "age": SCORE, "readings": COUNT}


def _explained(fields: Fields, effect: Fields, finding: Fields) -> Schema:
    effects = dict.fromkeys(("alone", "given_others"), _record(effect))
    return _record(fields | {"findings": _list(_record(FINDING | effects | finding)), "text": _list(TEXT)})


REASONS = {
    "explanation": _named(
        _either(
            _explained(
                {"state": TEXT, "prior": PROBABILITY, "posterior": PROBABILITY, "frequency": TEXT, **WEIGHT},
                {"before": PROBABILITY, "after": PROBABILITY, **WEIGHT},
                {"interaction": _enum("weakened", "strengthened", "reversed", None)},
            ),
            _explained(
                dict.fromkeys(("prior", "posterior"), _record(MOMENTS)),
                {"mean_shift": NUMBER, "sd_before": SPREAD, "sd_after": SPREAD},
                {},
            ),
        ),
        "target",
    ),
    "next": _list(
        _either(
            _record({"input": TEXT, "bits": NUMBER}, dict.fromkeys(("value", "cost", "net"), NUMBER)),
            _record({"input": TEXT, "skipped": TEXT}),
        )
    ),
}

POSTERIOR = _record(
    {
        **ENTITY,
        "ts": TIME,
        "seq": COUNT,
        "version": TEXT,
        "status": _enum("ok", "learning", "suspect", "stale", "conflict", "error"),
        "beliefs": BELIEFS,
        "evidence": _record({"log_likelihood": NUMBER}, {"unusable": _named(TEXT, "input")}),
    },
    {
        **EXTRAS,
        **REASONS,
        "explanation_error": TEXT,
        "next_error": TEXT,
        "alarms": _named(SEVERITY, "raised rule"),
        "snoozed": _named(TIME, "rule"),
        "predicted_for": TIME,
    },
)


def _notice(kind: str, required: Fields, optional: Fields | None = None) -> Schema:
    head = {**ENTITY, "ts": TIME, "seq": COUNT, "kind": {"const": kind}, "message": TEXT}
    return _record(head | required, optional)


ALARM = _either(
    _notice(
        "alarm",
        {"rule": TEXT, "active": FLAG, "severity": SEVERITY, "probability": PROBABILITY},
        {"repeat": {"const": True}},
    ),
    _notice("snooze", {"rule": TEXT, "active": FLAG}),
    _notice("stale", {"active": FLAG}, {"inputs": _list(TEXT)}),
    _notice("suspect", {"source": TEXT, "active": FLAG}),
    _notice("conflict", {"inputs": _list(TEXT)}),
    _notice("error", {"inputs": _list(TEXT)}),
    _notice("rejected", {"cause": CAUSE, "inputs": _list(TEXT)}),
    _notice("clock", {"inputs": _list(TEXT)}),
    _notice("binding", {"device": TEXT, "since": TIME}),
)

ASKED: Fields = {**ENTITY, "id": {"type": ["string", "number", "boolean", "null"]}}
SUPPOSED = _record({"ts": TIME, "beliefs": BELIEFS}, EXTRAS)
REPLY = _either(
    _record(
        ASKED | {"seq": COUNT, "version": TEXT, "known": FLAG, "present": SUPPOSED, "what_if": SUPPOSED},
        REASONS | {"warning": TEXT},
    ),
    _record(ASKED | {"error": TEXT, "cause": CAUSE}),
)

FAILED_CHECK = {"check": TEXT, "observed": NUMBER, "expected": NUMBER}
SUPERVISION = {
    "drift": _nullable(_record({"active": FLAG}, FAILED_CHECK)),
    "recalibration": _nullable(
        _record(
            {
                "method": _enum("logistic", "base_rate", "temperature", "intervals"),
                "applied": FLAG,
                "count": COUNT,
                "lead": SCORE,
            },
            {"slope": NUMBER, "offsets": _named(NUMBER, "state"), "scale": SPREAD},
        )
    ),
}
TRIAL = {"revision": TEXT, "count": COUNT, "loss": SCORE, "lead": NUMBER}
LEARNING = _record(
    {
        "count": COUNT,
        "takeovers": COUNT,
        "score": _enum("log_loss", "quantile_loss"),
        "live": _nullable(_record(TRIAL | {"base_loss": SCORE, "widening": SPREAD})),
        "challengers": _list(_record(TRIAL | {"live_loss": SCORE, "learnt_from": COUNT, "progress": SPREAD})),
    }
)


def _summary(measures: str) -> Fields:
    numbers = dict.fromkeys(measures.split(), SCORE)
    return {
        "count": COUNT,
        "cases": COUNT,
        "warning": _nullable(TEXT),
        **numbers,
        "errors": _record(numbers),
        "errors_by": _enum("entity", "day", None),
    }


OF_NUMBERS = _summary("coverage width bias rmse crps")
OF_STATES = _summary(
    "brier log_loss brier_reliability brier_resolution brier_uncertainty brier_within_bins "
    "calibration_error observed_over_expected slope auroc"
)


def _scores(summary: Fields, details: Fields, own: Fields) -> Schema:
    fields = summary | details | {"recent": _record(summary | details)} | SUPERVISION | own
    return _record(fields, {"learning": LEARNING} if "unmatched" in own else None)


def _continuous(own: Fields) -> Schema:
    details = {"level": PROBABILITY, "pit": _list(SCORE), "pit_errors": _list(SCORE)}
    return _scores(OF_NUMBERS, details, own)


BIN = {"low": PROBABILITY, "high": PROBABILITY, "count": COUNT}
BY_STATE = {
    "state": _nullable(TEXT),
    "outcomes": _named(COUNT, "state"),
    "only_outcome": _nullable(TEXT),
    "reliability": _list(_record(BIN | dict.fromkeys(("predicted", "observed", "error"), SCORE))),
}
CATEGORICAL = _scores(OF_STATES, BY_STATE, {"unmatched": COUNT})
OF_EVENT = _record(OF_STATES | BY_STATE | {"recent": _record(OF_STATES | BY_STATE)})
BY_SOURCE = {"labels": _nullable(OF_EVENT), "readings": _named(OF_EVENT, "input")}
CALIBRATION = _record(
    {
        "model": TEXT,
        "version": TEXT,
        "variables": _named(_either(CATEGORICAL, _continuous({"unmatched": COUNT})), "variable"),
        "forecasts": _named(_named(_continuous({"variable": TEXT}), "input"), "seconds ahead"),
        "earlier": _named(_named(_either(_record(OF_STATES), _record(OF_NUMBERS)), "variable"), "version"),
    },
    {
        "events": _named(
            _record({"variable": TEXT} | BY_SOURCE, {"time_until": _record(BY_SOURCE)}),
            "event",
        )
    },
)

DRIFT = _record(
    {
        "model": TEXT,
        "version": TEXT,
        "variable": TEXT,
        "horizon": _nullable(TEXT),
        "active": FLAG,
        "message": TEXT,
    },
    FAILED_CHECK | dict.fromkeys(("revision", "replaces"), _nullable(TEXT)),
)

REJECTED = _record({"topic": TEXT, "cause": CAUSE, "reason": TEXT, "count": COUNT, "excerpt": TEXT})

SERVICE_NOTICE = _either(
    *(
        _record({"kind": {"const": kind}, "ts": TIME, "message": TEXT, "suppressed": COUNT} | fields)
        for kind, fields in NOTICES.items()
    )
)

EVENTS = {
    "posterior": POSTERIOR,
    "alarm": ALARM,
    "reply": REPLY,
    "calibration": CALIBRATION,
    "drift": DRIFT,
    "rejected": REJECTED,
    "notices": SERVICE_NOTICE,
}
