"""The costly extras of a posterior: why it is what it is, and what to measure next."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from tracker.decisions.explanation import Subset, explain
from tracker.engine.ingest.budget import WorkBudget
from tracker.engine.messages import Rejected
from tracker.engine.observers import Observers
from tracker.engine.output.posterior import PosteriorBuilder
from tracker.engine.state.timeline import Timeline
from tracker.engine.state.what_if import WhatIf
from tracker.engine.state.window import Window
from tracker.errors import Invalid, TrackerError
from tracker.estimators import Conflict, Estimator
from tracker.estimators.protocol import Beliefs
from tracker.estimators.quantities import Quantity, find_quantities
from tracker.estimators.stepper import FilterState

MAX_TARGETS = 64


def choose_targets(estimator: Estimator[Any], wanted: bool | Sequence[str]) -> dict[str, Quantity]:
    """True stands for every variable and event. Raises `Invalid`."""
    variables, events = estimator.variables, estimator.config.events
    labels = ([*variables, *events] if wanted else []) if isinstance(wanted, bool) else wanted
    if len(labels) > MAX_TARGETS:
        problem = f"at most {MAX_TARGETS} beliefs are explained at once, not {len(labels):,}; list some"
        raise Invalid(problem, "explain")
    try:
        return find_quantities(labels, variables, events) if labels else {}
    except Invalid as error:
        raise Invalid(str(error), "explain") from None


def _rank_next(estimator: Estimator[Any], estimate: FilterState) -> list[dict[str, Any]]:
    """Raises `TrackerError` if the model cannot rank its inputs."""
    from tracker.decisions.information import rank_inputs

    return rank_inputs(estimator, estimate.state, estimate.held.in_force, estimate.ts)


def check_explanations(estimator: Estimator[Any]) -> None:
    """Raises `Invalid` for an `explain` or a `next` that the model cannot give."""
    choose_targets(estimator, estimator.config.explain)
    if estimator.config.next:
        try:
            _rank_next(estimator, FilterState(0.0, 0, estimator.start()))
        except TrackerError as error:
            raise Invalid(str(error), "next") from None


class Explainer:
    """Runs an entity's recent past again without each finding, within `limits.query_steps`."""

    def __init__(
        self, window: Window, builder: PosteriorBuilder, budget: WorkBudget, observers: Observers
    ) -> None:
        self._window, self._builder, self._budget = window, builder, budget
        self._estimator = estimator = window.stepper.estimator
        self._rank = observers.around(partial(_rank_next, estimator))
        config = estimator.config
        self.active = bool(config.explain or config.next)
        """Whether there are any `extras`."""
        self._targets = choose_targets(estimator, config.explain)
        self._forecasts = len({*config.forecast, *(event.ahead for event in config.events.values())} - {0.0})

    def extras(self, timeline: Timeline, estimate: FilterState) -> dict[str, Any]:
        """What the model asks to have in every posterior. Trouble here never holds a posterior back."""
        extras: dict[str, Any] = {}
        if self._targets:
            try:
                every = self._estimator.config.explain is True
                extras["explanation"] = self.explain_present(timeline, estimate, self._targets, every)
            except (Rejected, Conflict, TrackerError) as error:
                extras["explanation_error"] = str(error)
        if self._estimator.config.next:
            try:
                extras["next"] = self.rank_next(estimate)
            except (Rejected, TrackerError) as error:
                extras["next_error"] = str(error)
        return extras

    def rank_next(self, estimate: FilterState) -> list[dict[str, Any]]:
        """What to measure next, within `limits.work_bytes`."""
        self._budget.afford_ranking()
        return self._rank(estimate)

    def explain_present(
        self,
        timeline: Timeline,
        estimate: FilterState,
        targets: Mapping[str, Quantity],
        skip_observed: bool = False,
    ) -> dict[str, Any]:
        """Explains an entity's estimate as it stands, with nothing supposed."""
        return self.explain(
            WhatIf(self._window, timeline, estimate.finite_ts), estimate, targets, skip_observed
        )

    def afford(self, what_if: WhatIf, runs: int) -> None:
        """Refuses so many runs through an entity's past if they pass the limit."""
        self._budget.afford_query(runs * (what_if.steps + self._forecasts), runs)

    def explain(
        self, what_if: WhatIf, outcome: FilterState, targets: Mapping[str, Quantity], skip_observed: bool
    ) -> dict[str, Any]:
        """How each finding bears on each target. With `skip_observed`, one that is read outright has none."""
        self.afford(what_if, 1)
        findings = what_if.findings(outcome)
        self.afford(what_if, 2 * len(findings) + 2)
        everything = frozenset(finding.input for finding in findings)
        present = self._beliefs(outcome, what_if.key)

        def believe(subset: Subset) -> Beliefs:
            if subset == everything:
                return present
            return self._beliefs(what_if.leaving_out(everything - subset), what_if.key)

        def observed(name: str) -> bool:
            belief = present[name]
            certain = 1 in belief["probs"].values() if "probs" in belief else belief["sd"] == 0
            return name in everything and certain

        if skip_observed:
            targets = {label: target for label, target in targets.items() if not observed(target.name)}
        return explain(believe, findings, targets)

    def _beliefs(self, estimate: FilterState, key: int) -> Beliefs:
        """As they would be published, with each event as a variable of two states."""
        summary = self._builder.summarise(estimate, key)
        events = {name: {"probs": {"no": 1 - p, "yes": p}} for name, p in summary.get("events", {}).items()}
        return {**summary["beliefs"], **events}
