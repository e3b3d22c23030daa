"""Answers what-if queries. Nothing here writes to an entity or to its fleet."""

import math
from copy import deepcopy
from typing import Any

from tracker.base.times import format_time
from tracker.engine.ingest.commands import Query, parse_command
from tracker.engine.ingest.readings import MAX_ID_LENGTH, Reading
from tracker.engine.messages import Event, Rejected
from tracker.engine.output.explainer import choose_targets, rank_next
from tracker.engine.runtime import ModelRuntime
from tracker.engine.state.entity import Entity, require_near, require_not_ahead
from tracker.engine.state.what_if import WhatIf
from tracker.errors import Invalid, TrackerError
from tracker.estimators import Conflict


class Queries:
    def __init__(self, runtime: ModelRuntime) -> None:
        self._runtime = runtime

    def handle(self, name: str, payload: dict[str, Any], at: float | None, out: list[Event]) -> None:
        """Replies even to a query that it refuses, since the asker is waiting."""
        runtime = self._runtime
        if not 0 < len(name) <= MAX_ID_LENGTH:
            raise Rejected("limit", f"an entity's id needs 1 to {MAX_ID_LENGTH} characters")
        topic = runtime.config.topics.of("reply", runtime.model, name)
        id = payload.get("id")
        fits = isinstance(id, str | int | float) and len(str(id)) <= MAX_ID_LENGTH
        head = {"model": runtime.model, "entity": name, "id": id if fits else None}
        try:
            if id is not None and not fits:
                problem = f"query.id: expected a number, or text of at most {MAX_ID_LENGTH} characters"
                raise Rejected("bad_command", problem)
            query = parse_command(payload)
            assert isinstance(query, Query)
            try:
                out.append(Event(topic, head | self._answer(name, query, at)))
            except (Invalid, Conflict, TrackerError) as error:
                place = ".".join(map(str, ("query", *getattr(error, "path", ()))))
                raise Rejected("bad_command", f"{place}: {error}") from None
        except Rejected as rejection:
            out.append(Event(topic, head | {"error": str(rejection)[:1000], "cause": rejection.cause}))
            raise

    def _answer(self, name: str, query: Query, at: float | None) -> dict[str, Any]:
        runtime = self._runtime
        estimator, explainer = runtime.estimator, runtime.explainer
        # An entity that `create` gives joins the fleet only if it is kept.
        entity = runtime.entities.get(name) or runtime.create(name)
        timeline = entity.timeline
        facts = timeline.estimate.findings.facts if timeline.estimate.findings else {}
        readings = query.parsed(estimator.inputs, facts)
        if query.ahead and not estimator.temporal:
            family = estimator.config.family
            raise Invalid(f"a {family} model does not change with time, so it cannot look ahead", "in")
        targets = choose_targets(estimator, query.explain)
        now = self._now(entity, query, at)
        absurd: list[Rejected] = []
        runtime.monitor.screen(deepcopy(entity.inputs), now, Reading(now, None, dict(readings)), absurd)
        if absurd:
            raise Invalid(str(absurd[0]), "readings")

        present = WhatIf(estimator, runtime.window, timeline, now).outcome()
        supposed = WhatIf(estimator, runtime.window, timeline, now, readings, query.without, query.ahead)
        if query.without:
            explainer.afford(supposed, 1)
        outcome = supposed.outcome()
        describe = runtime.publisher.describe
        answer = {
            "seq": entity.seq,
            "version": estimator.version,
            "known": name in runtime.entities,
            "present": {"ts": now, **describe(entity, present)},
            "what_if": {"ts": now + query.ahead, **describe(entity, outcome)},
        }
        if query.without and supposed.lumped:
            answer["warning"] = (
                f"readings up to {format_time(supposed.base.ts)} are older than the rewind window, "
                "so they could not be left out"
            )
        if targets:
            every = query.explain is True
            answer["explanation"] = explainer.explain(supposed, outcome, targets, timeline.key, every)
        if query.next:
            answer["next"] = rank_next(estimator, outcome)
        return answer

    def _now(self, entity: Entity, query: Query, at: float | None) -> float:
        """The query's stamp, or else the entity's clock, moved on by the silence since it last moved."""
        estimator, clock = self._runtime.estimator, entity.timeline.estimate.ts
        if query.ts is not None:
            require_not_ahead(query.ts, at, estimator.config.max_ahead)
            require_near(query.ts, clock if entity.timeline.times else None)
            if query.ts < clock:
                raise Invalid(f"this is before the entity's newest reading, {format_time(clock)}", "ts")
            return query.ts
        if clock == -math.inf:
            return at or 0.0
        predicts = estimator.temporal and estimator.config.refresh and entity.timeline.times
        return clock + max(0.0, at - entity.anchor) if predicts and at is not None else clock
