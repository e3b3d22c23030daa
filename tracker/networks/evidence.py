"""Turns evidence given by name into the indices and likelihoods that inference takes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tracker.errors import TrackerError, excerpt, suggest
from tracker.networks.dag import Dag
from tracker.networks.nodes import Node
from tracker.numerics.types import Floats
from tracker.values import Choice, Number

Evidence = Mapping[str, Any]
"""For each variable: a state, a number, `{"likelihood": …}`, `{"probs": …, "prior": …}`, or None."""


class ImpossibleEvidence(TrackerError):
    """The evidence has probability zero under the model."""


@dataclass(slots=True)
class Findings:
    """Evidence as the solvers take it, by variable."""

    hard: dict[str, int] = field(default_factory=dict)
    """The position of the observed state."""
    soft: dict[str, Floats] = field(default_factory=dict)
    """The likelihood of each state."""
    values: dict[str, float] = field(default_factory=dict)
    """Of continuous variables."""

    def names(self) -> list[str]:
        return [*self.hard, *self.soft, *self.values]

    def impossible(self) -> ImpossibleEvidence:
        names = self.names()
        shown = ", ".join(names[:12]) + (", …" if len(names) > 12 else "")
        return ImpossibleEvidence(
            f"the evidence on {shown} is impossible: the model gives it probability zero"
        )


def resolve(network: Dag, evidence: Evidence | None, prior_of: Callable[[str], Floats]) -> Findings:
    """Checks evidence against the network. A missing value, such as None, is left out.

    `prior_of` gives what is divided out of a classifier's probabilities that come without a prior.
    """
    if evidence is None:
        return Findings()
    positions = network.positions
    try:
        return Findings({name: positions[name][value] for name, value in evidence.items()}, {}, {})
    except (KeyError, TypeError):
        pass  # Something is not a state's exact name.
    except AttributeError:
        raise TrackerError(f"evidence maps variables to values, but got {excerpt(evidence)}") from None
    findings = Findings()
    for name, value in evidence.items():
        node = network.node(name)
        try:
            if not node.states:
                if (number := Number()(value)) is not None:
                    findings.values[name] = number
            elif isinstance(value, Mapping):
                findings.soft[name] = _likelihood(node, value, prior_of)
            elif (state := Choice(node.states)(value)) is not None:
                findings.hard[name] = positions[name][state]
        except ValueError as error:
            raise TrackerError(f"evidence on {name}: {error}") from None
    return findings


def _likelihood(node: Node, value: Mapping[str, Any], prior_of: Callable[[str], Floats]) -> Floats:
    if value.keys() == {"likelihood"}:
        return _weights(node, value, "likelihood")
    if "probs" not in value or not value.keys() <= {"probs", "prior"}:
        raise ValueError("expected a state, {likelihood: …}, or {probs: …} with an optional prior")
    scores = _distribution(node, value, "probs")
    if value.get("prior") is None:
        prior = prior_of(node.name)
    else:
        prior = _distribution(node, value, "prior")
        if ((prior == 0) & (scores > 0)).any():
            raise ValueError("prior is 0 for a state that probs allows")
    # Bayes' rule backwards: P(features | state) is proportional to P(state | features) / P(state).
    ratios: Floats = np.divide(scores, prior, out=np.zeros_like(scores), where=prior > 0)
    return ratios


def _distribution(node: Node, value: Mapping[str, Any], key: str) -> Floats:
    weights = _weights(node, value, key)
    if abs(weights.sum() - 1) > 0.02:
        raise ValueError(f"{key} sums to {weights.sum():g}, not 1")
    return weights / float(weights.sum())


def _weights(node: Node, value: Mapping[str, Any], key: str) -> Floats:
    given = value[key]
    if not isinstance(given, Mapping):
        raise ValueError(f"{key} must map each state to a number")
    parse = Choice(node.states)
    weights: dict[str, float] = {}
    for spelling, raw in given.items():
        if (state := parse(spelling)) is None:
            raise ValueError(f"{excerpt(spelling)} is not a known state; {suggest(spelling, node.states)}")
        if state in weights:
            raise ValueError(f"{key} gives {state!r} twice")
        if (weight := Number(0, np.finfo(float).max)(raw)) is None or math.isnan(weight):
            raise ValueError(f"{key} has no number for {state!r}")
        weights[state] = weight
    absent = [state for state in node.states if state not in weights]
    if len(absent) == 1 and key != "likelihood":
        weights[absent.pop()] = max(0.0, 1 - sum(weights.values()))
    if absent:
        raise ValueError(f"{key} has no number for {absent[0]!r}")
    return np.array([weights[state] for state in node.states])
