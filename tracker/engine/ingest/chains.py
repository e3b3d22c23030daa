"""One model's belief as another's input, for the same entity."""

from collections.abc import Collection, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from tracker.base.quantities import WantedUnit
from tracker.base.units import same_unit
from tracker.engine.ingest.readings import NOTES, Notes
from tracker.errors import Invalid, suggest
from tracker.estimators import Estimator, Input
from tracker.estimators.quantities import Quantity, probabilities

Chains = dict[tuple[str, str], dict[str, Quantity]]
"""(source model, model that it feeds) → input → what it takes from the source's posteriors."""


def chained_reading(
    source: Estimator[Any],
    inputs: Mapping[str, Quantity],
    posterior: Mapping[str, Any],
    read: Collection[str],
) -> dict[object, Any]:
    """What a posterior gives the next model: the beliefs that the inputs just `read` bear on.

    Any other is only a prediction. A posterior that is issued again for one time corrects the first.
    """
    reading: dict[object, Any] = {}
    suspects, doubts = posterior.get("health", {}).get("suspect", {}), {}
    model = posterior["model"]
    for name, quantity in inputs.items():
        if not any(not source.temporal or quantity.rests_on(source, each) for each in read):
            continue
        reading[name] = quantity.read(posterior)
        for each, trouble in suspects.items():
            if each not in source.inputs or quantity.rests_on(source, each):
                doubts[name] = f"doubtful: {name} comes from {model}, where this is wrong: {trouble}"
    identity: dict[object, Any] = {"ts": posterior["ts"], "id": f"{model}@{posterior['ts']!r}"}
    return reading and {**reading, **identity, NOTES: Notes(doubts=doubts) if doubts else None}


def find_chains(models: Mapping[str, Estimator[Any]]) -> Chains:
    """Raises `Invalid` for a source that does not exist or does not fit its input, and for a cycle."""
    chains: Chains = {}
    for model, estimator in models.items():
        for name, target in estimator.inputs.items():
            if (source := target.config.source) is None:
                continue
            path = ("models", model, "inputs", name, "from")
            outputs = _outputs(models)
            if source not in outputs:
                raise Invalid(f"there is no belief {source!r}; {suggest(source, outputs)}", *path)
            origin, quantity = outputs[source]
            _require_fit(models[origin], quantity, target, path)
            if quantity.event is None:
                given = models[origin].units.variables.get(quantity.variable)
                _require_unit(source, given, estimator.units.inputs.get(name), path)
            chains.setdefault((origin, model), {})[name] = quantity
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


def _outputs(models: Mapping[str, Estimator[Any]]) -> dict[str, tuple[str, Quantity]]:
    """What each MODEL.… stands for. A continuous variable alone stands for its mean."""
    outputs: dict[str, tuple[str, Quantity]] = {}
    for model, estimator in models.items():
        own = probabilities({}, estimator.config.events)
        for name, variable in estimator.variables.items():
            own[name] = Quantity(name, None if variable.states else "mean")
            if not variable.states:
                own |= {f"{name}.{part}": Quantity(name, part) for part in ("mean", "sd")}
        own |= probabilities(estimator.variables)
        outputs |= {f"{model}.{label}": (model, quantity) for label, quantity in own.items()}
    return outputs


def _require_unit(
    source: str, given: WantedUnit | None, wanted: WantedUnit | None, path: tuple[str, ...]
) -> None:
    if given and wanted and given.unit and wanted.unit and not same_unit(given.unit, wanted.unit):
        raise Invalid(f"{source} is in {given.unit!r}, and this input is in {wanted.unit!r}", *path)


def _require_fit(source: Estimator[Any], quantity: Quantity, target: Input, path: tuple[str, ...]) -> None:
    config = target.config
    if config.kind == "sample" and not {"kind", "correlation_time"} & config.model_fields_set:
        raise Invalid(
            "each posterior repeats most of the last one's evidence, so say how this input counts: "
            "give it 'kind: held' or a 'correlation_time', or 'kind: sample' to count each in full",
            *path,
        )
    if quantity.part is None:
        states = source.variables[quantity.variable].states
        example: Any = {"probs": dict.fromkeys(states, 1 / len(states))}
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
