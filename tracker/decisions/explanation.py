"""Why a belief is what it is: the weight of each finding, alone and given the others.

The weight of evidence of a finding e for a hypothesis h, given other findings c, is Good's
log P(e | h, c) / P(e | not h, c). By Bayes' rule that is the change in the log-odds of h that e makes,
so any model that can be recomputed from a subset of its findings can be explained.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from tracker.decisions.explanation_words import interaction, natural_frequency, word_amount, word_chance
from tracker.errors import Invalid, TrackerError
from tracker.estimators.protocol import Beliefs, Value, Variable
from tracker.estimators.quantities import Quantity, find_quantities
from tracker.values import is_affirmative

if TYPE_CHECKING:
    from tracker.networks import Network

Subset = frozenset[str | None]


@dataclass(frozen=True)
class Finding:
    """One input's evidence, which an explanation weighs as a whole."""

    input: str | None
    """None stands for all the evidence that is too old to be told apart."""
    value: Value = None
    """The latest."""
    age: float | None = None
    """Seconds since the latest reading, if that is known."""
    readings: int = 1


def explain(
    believe: Callable[[Subset], Beliefs],
    findings: Sequence[Finding],
    targets: Mapping[str, Quantity],
) -> dict[str, Any]:
    """An explanation of each target. `believe` gives the beliefs that follow from some of the inputs.

    It is called at most 2n + 2 times for n findings, however many targets there are.
    """
    believe = cache(believe)
    everything = frozenset(finding.input for finding in findings)
    answer = {}
    for label, target in targets.items():

        def belief(subset: Subset, name: str = target.name) -> dict[str, Any]:
            return believe(subset)[name]

        prior, posterior = belief(frozenset()), belief(everything)
        cases = [
            (finding, belief(frozenset({finding.input})), belief(everything - {finding.input}))
            for finding in findings
        ]
        if "probs" in posterior:
            answer[label] = _explain_chance(target, prior["probs"], posterior["probs"], cases)
        else:
            answer[label] = _explain_amount(target, prior, posterior, cases)
    return answer


def explain_network(
    network: "Network", evidence: Mapping[str, Any], targets: Sequence[str] | None = None, **how: Any
) -> dict[str, Any]:
    """Explains each VARIABLE or VARIABLE.STATE; by default, every variable that has no finding.

    `how` holds the `method`, `samples` and `seed` of the queries.
    """
    observed = network.findings(evidence).names()
    variables = {name: Variable(node.states) for name, node in network.nodes.items()}
    try:
        chosen = find_quantities(targets or [name for name in variables if name not in observed], variables)
    except Invalid as error:
        raise TrackerError(str(error)) from None
    names = [target.name for target in chosen.values()]

    def believe(subset: Subset) -> Beliefs:
        return network.query(
            {name: evidence[name] for name in observed if name in subset}, names, **how
        ).beliefs()

    return explain(believe, [Finding(name, evidence[name]) for name in observed], chosen)


Cases = list[tuple[Finding, dict[str, Any], dict[str, Any]]]
"""Each finding, the belief with it alone, and the belief with all the others."""


def _explain_chance(
    target: Quantity, prior: dict[str, float], posterior: dict[str, float], cases: Cases
) -> dict[str, Any]:
    state = target.part or _of_interest(prior, posterior)
    ranked = []
    for finding, only, others in cases:
        alone = _log_ratio(prior, only["probs"], state)
        given = _log_ratio(others["probs"], posterior, state)
        row = asdict(finding) | {
            "alone": _weight(alone) | {"before": prior[state], "after": only["probs"][state]},
            "given_others": _weight(given) | {"before": others["probs"][state], "after": posterior[state]},
            "interaction": interaction(alone, given),
        }
        ranked.append((-abs(given), row))
    part = {
        "state": state,
        "prior": prior[state],
        "posterior": posterior[state],
        "frequency": natural_frequency(posterior[state]),
        **_weight(_log_ratio(prior, posterior, state)),
        "findings": [row for _, row in sorted(ranked, key=lambda pair: pair[0])],
    }
    subject = target.name if state.casefold() in ("yes", "true") else f"{target.name} = {state}"
    return part | {"text": word_chance(subject, part)}


def _of_interest(prior: dict[str, float], posterior: dict[str, float]) -> str:
    """Of two states, the affirmative or else the rarer one. Of more, the most probable."""
    if len(prior) > 2:
        return max(posterior, key=posterior.__getitem__)
    return min(reversed(prior), key=lambda state: (not is_affirmative(state), prior[state]))


def _log_ratio(before: dict[str, float], after: dict[str, float], state: str) -> float:
    """The change in log-odds, which is 0 where both are certain of the same."""
    start, end = _log_odds(before, state), _log_odds(after, state)
    return 0.0 if start == end else end - start


def _log_odds(probs: dict[str, float], state: str) -> float:
    # The rest is summed, since 1 − p loses it when p is near 1.
    own, rest = probs[state], math.fsum(p for name, p in probs.items() if name != state)
    return -math.inf if own <= 0 else math.inf if rest <= 0 else math.log(own) - math.log(rest)


def _weight(log_ratio: float) -> dict[str, float | None]:
    """JSON has no infinity, so that is None."""
    return {
        "likelihood_ratio": math.exp(log_ratio) if log_ratio < 700 else None,
        "decibans": 10 * log_ratio / math.log(10) if math.isfinite(log_ratio) else None,
    }


def _explain_amount(
    target: Quantity, prior: dict[str, Any], posterior: dict[str, Any], cases: Cases
) -> dict[str, Any]:
    def shift(before: dict[str, Any], after: dict[str, Any]) -> dict[str, float]:
        moved = after["mean"] - before["mean"]
        return {
            "mean_shift": math.remainder(moved, target.turn) if target.turn else moved,
            "sd_before": before["sd"],
            "sd_after": after["sd"],
        }

    rows = [
        asdict(finding) | {"alone": shift(prior, only), "given_others": shift(others, posterior)}
        for finding, only, others in cases
    ]
    part = {
        "prior": {"mean": prior["mean"], "sd": prior["sd"]},
        "posterior": {"mean": posterior["mean"], "sd": posterior["sd"]},
        "findings": sorted(rows, key=lambda row: -abs(row["given_others"]["mean_shift"])),
    }
    return part | {"text": word_amount(target.name, part)}
