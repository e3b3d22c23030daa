"""One model's belief as another's input, for the same entity."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

from tracker.engine.ingest.readings import NOTES, Notes
from tracker.errors import Invalid, suggest
from tracker.estimators import Estimator
from tracker.estimators.protocol import named_states


@dataclass(frozen=True, slots=True)
class Tap:
    """Where in a posterior one input's value lies."""

    model: str
    variable: str
    part: str | None
    """A state, `mean`, `sd`, or None for all the probabilities."""

    def take(self, summary: Mapping[str, Any]) -> Any:
        if self.variable not in summary["beliefs"]:
            return summary["events"][self.variable]
        belief = summary["beliefs"][self.variable]
        return belief.get("probs", belief)[self.part] if self.part else {"probs": belief["probs"]}


Chains = dict[tuple[str, str], dict[str, Tap]]
"""(source model, model that it feeds) → input → tap."""


def chained_reading(
    source: Estimator[Any], taps: Mapping[str, Tap], posterior: Mapping[str, Any], read: Collection[str]
) -> dict[object, Any]:
    """What a posterior gives the next model: the beliefs that the inputs just `read` bear on.

    Any other is only a prediction. A posterior that is issued again for one time corrects the first.
    """
    reading: dict[object, Any] = {}
    suspects, doubts = posterior.get("health", {}).get("suspect", {}), {}
    for name, tap in taps.items():
        event = source.config.events.get(tap.variable)
        variable = event.variable if event else tap.variable
        if not any(not source.temporal or source.bears_on(each, variable) for each in read):
            continue
        reading[name] = tap.take(posterior)
        for each, trouble in suspects.items():
            if each not in source.inputs or source.bears_on(each, variable):
                doubts[name] = f"doubtful: {name} comes from {tap.model}, where this is wrong: {trouble}"
    identity: dict[object, Any] = {"ts": posterior["ts"], "id": f"{posterior['model']}@{posterior['ts']!r}"}
    return reading and {**reading, **identity, NOTES: Notes(doubts=doubts) if doubts else None}


def find_chains(models: Mapping[str, Estimator[Any]]) -> Chains:
    """Raises `Invalid` for a source that does not exist or does not fit its input, and for a cycle."""
    chains: Chains = {}
    for model, estimator in models.items():
        for name, target in estimator.inputs.items():
            if (source := target.config.source) is None:
                continue
            path = ("models", model, "inputs", name, "from")
            taps = _taps(models)
            if source not in taps:
                raise Invalid(f"there is no belief {source!r}; {suggest(source, taps)}", *path)
            _require_fit(models[taps[source].model], taps[source], estimator, name, path)
            chains.setdefault((taps[source].model, model), {})[name] = taps[source]
    graph = {model: [source for source, fed in chains if fed == model] for model in models}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        cycle = error.args[1]
        name = next(iter(chains[cycle[0], cycle[1]]))
        problem = (
            f"models feed each other in a cycle, which would count evidence without end: {' → '.join(cycle)}"
        )
        raise Invalid(problem, "models", cycle[1], "inputs", name, "from") from None
    return chains


def _taps(models: Mapping[str, Estimator[Any]]) -> dict[str, Tap]:
    taps = {}
    for model, estimator in models.items():
        for name in estimator.config.events:
            taps[f"{model}.{name}"] = Tap(model, name, None)
        for name, variable in estimator.variables.items():
            taps[f"{model}.{name}"] = Tap(model, name, None if variable.states else "mean")
            if not variable.states:
                taps |= {f"{model}.{name}.{part}": Tap(model, name, part) for part in ("mean", "sd")}
        for label, (name, state) in named_states(estimator.variables).items():
            taps[f"{model}.{label}"] = Tap(model, name, state)
    return taps


def _require_fit(
    source: Estimator[Any], tap: Tap, fed: Estimator[Any], name: str, path: tuple[str, ...]
) -> None:
    target = fed.inputs[name]
    config = target.config
    if config.kind == "sample" and not {"kind", "correlation_time"} & config.model_fields_set:
        raise Invalid(
            "each posterior repeats most of the last one's evidence, so say how this input counts: "
            "give it 'kind: held' or a 'correlation_time', or 'kind: sample' to count each in full",
            *path,
        )
    variable = source.variables.get(tap.variable)
    if variable and tap.part is None:
        example: Any = {"probs": dict.fromkeys(variable.states, 1 / len(variable.states))}
    elif target.parse.form == "number":
        return
    else:
        example = 0.5
    try:
        target.parse(example)
    except ValueError as error:
        hint = (
            "; give the input 'evidence: classifier', or name one state" if isinstance(example, dict) else ""
        )
        raise Invalid(f"the input cannot take this belief: {error}{hint}", *path) from None
