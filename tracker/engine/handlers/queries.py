"""Answers what-if queries. Nothing here changes an entity, or adds one."""

import math
from copy import deepcopy
from typing import Any, NamedTuple, TypeGuard

import msgspec

from tracker.base.times import format_time
from tracker.calibration.recalibrator import Recalibrator
from tracker.engine.ingest.commands import Query, parse_command
from tracker.engine.ingest.readings import ID_FORM, Reading, is_id, require_id
from tracker.engine.messages import Event, Message, Rejected
from tracker.engine.output.explainer import Explainer, choose_targets
from tracker.engine.output.posterior import PosteriorBuilder, require_temporal
from tracker.engine.runtime import ModelRuntime
from tracker.engine.state.entity import Entity, require_near, require_not_ahead
from tracker.engine.state.what_if import WhatIf
from tracker.errors import Invalid, TrackerError
from tracker.estimators import Conflict


class Question(msgspec.Struct, array_like=True, gc=False):
    """A query with all that it reads, as that stood at its place in the log. It may be stored."""

    message: Message
    model: str
    version: str
    entity: Entity
    known: bool
    corrections: bytes


class _Subject(NamedTuple):
    entity: Entity
    known: bool
    builder: PosteriorBuilder
    explainer: Explainer


def is_query(command: object) -> TypeGuard[dict[str, Any]]:
    """Whether a command's payload says that it is one."""
    return isinstance(command, dict) and command.get("command") == "query"


def copy_entity(entity: Entity) -> Entity:
    """One that later messages leave as it is. Estimates never change, so it shares those."""
    timeline = entity.timeline
    return deepcopy(
        entity, {id(it): it for it in (timeline.estimate, timeline.previous, *timeline.checkpoints)}
    )


def take_question(runtime: ModelRuntime, name: str, message: Message) -> Question | None:
    """None where there can be no such entity, which `handle_query` is quick to say."""
    try:
        entity = copy_entity(runtime.find(name))
    except (Rejected, Invalid, Conflict, TrackerError):
        return None
    corrections = runtime.scorer.recalibrator.corrections()
    version, known = runtime.estimator.version, name in runtime.entities
    return Question(message, runtime.model, version, entity, known, corrections)


def handle_query(
    runtime: ModelRuntime,
    name: str,
    payload: dict[str, Any],
    at: float | None,
    out: list[Event],
    taken: Question | Rejected | None = None,
) -> None:
    """Replies even to a query that it refuses, since the asker is waiting.

    It reads the entity as it is now, or as it was `taken`. That may instead be a reason to refuse.
    """
    require_id(name)
    topic, id = runtime.config.topics.of("reply", runtime.model, name), payload.get("id")
    head = {"model": runtime.model, "entity": name, "id": id if is_id(id) else None}
    try:
        if id is not None and not is_id(id):
            raise Rejected("bad_command", f"query.id: expected {ID_FORM}")
        query = parse_command(payload)
        assert isinstance(query, Query)
        try:
            out.append(Event(topic, head | _answer(runtime, _subject(runtime, name, taken), query, at)))
        except (Invalid, Conflict, TrackerError) as error:
            place = ".".join(map(str, ("query", *getattr(error, "path", ()))))
            raise Rejected("bad_command", f"{place}: {error}") from None
    except Rejected as refusal:
        out.append(Event(topic, head | {"error": str(refusal)[:1000], "cause": refusal.cause}))
        raise


def _subject(runtime: ModelRuntime, name: str, taken: Question | Rejected | None) -> _Subject:
    builder, explainer = runtime.builder, runtime.explainer
    if taken is None:
        return _Subject(runtime.find(name), name in runtime.entities, builder, explainer)
    if isinstance(taken, Rejected):
        raise taken
    if taken.version != runtime.estimator.version:
        raise Rejected("bad_command", "the model was changed before this query was answered; ask again")
    if runtime.scorer.recalibrator.corrects:
        recalibrator, observers = Recalibrator(runtime.estimator), runtime.output.observers
        recalibrator.load(taken.corrections)
        builder = PosteriorBuilder(runtime.stepper, recalibrator, observers)
        explainer = Explainer(runtime.window, builder, runtime.budget, observers)
    return _Subject(taken.entity, taken.known, builder, explainer)


def _answer(runtime: ModelRuntime, subject: _Subject, query: Query, at: float | None) -> dict[str, Any]:
    entity, known, builder, explainer = subject
    estimator, timeline = runtime.estimator, entity.timeline
    readings = query.parsed(estimator, timeline.estimate.held.facts)
    if query.ahead:
        require_temporal(estimator, "in")
    targets = choose_targets(estimator, query.explain)
    now = _now(runtime, entity, query, at)
    absurd: list[Rejected] = []
    runtime.monitor.screen(deepcopy(entity.inputs), now, Reading(now, None, dict(readings)), absurd)
    if absurd:
        raise Invalid(str(absurd[0]), "readings")

    present = WhatIf(runtime.window, timeline, now).outcome()
    what_if = WhatIf(runtime.window, timeline, now, readings, query.without, query.ahead)
    if query.without:
        explainer.afford(what_if, 1)
    outcome = what_if.outcome()
    answer = {
        "seq": entity.seq,
        "version": estimator.version,
        "known": known,
        "present": {"ts": now, **builder.describe(entity, present)},
        "what_if": {"ts": now + query.ahead, **builder.describe(entity, outcome)},
    }
    if query.without and what_if.lumped:
        answer["warning"] = (
            f"readings up to {format_time(what_if.base.ts)} are older than the rewind window, "
            "so they could not be left out"
        )
    if targets:
        answer["explanation"] = explainer.explain(what_if, outcome, targets, query.explain is True)
    if query.next:
        answer["next"] = explainer.rank_next(outcome)
    return answer


def _now(runtime: ModelRuntime, entity: Entity, query: Query, at: float | None) -> float:
    """The query's stamp, or else the entity's clock, moved on by the time for which it has been idle."""
    clock, started = entity.ts, bool(entity.timeline.times)
    if query.ts is not None:
        require_not_ahead(query.ts, at, runtime.estimator.config.max_ahead)
        require_near(query.ts, clock if started else None)
        if query.ts < clock:
            raise Invalid(f"this is before the entity's newest reading, {format_time(clock)}", "ts")
        return query.ts
    if clock == -math.inf:
        return at or 0.0
    return clock + entity.idle_for(at) if started and runtime.stepper.predicts else clock
