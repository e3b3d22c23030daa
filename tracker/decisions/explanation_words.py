"""Puts an explanation's numbers into sentences that a clinician and a patient can both read."""

import math
from typing import Any

from tracker.base.times import format_duration
from tracker.errors import excerpt
from tracker.models.zones.positions import is_coordinate

RAREST = 10**6
_NOTICEABLE = 1.05
"""A likelihood ratio nearer to 1 than this is called no change."""
_CONTRAST = 2.0
"""How many times larger or smaller the other findings must make a ratio for that to be said."""


def natural_frequency(probability: float) -> str:
    """Such as "about 7 in 10" or "about 3 in 10,000". It never says none or all."""
    rare = min(probability, 1 - probability)
    common = probability > 0.5
    if rare < 0.95 / RAREST:
        return f"more than {RAREST - 1:,} in {RAREST:,}" if common else f"fewer than 1 in {RAREST:,}"
    size = 10
    # Rounding to a count of 1 or 2 can be off by half, so the group grows until it is off by a fifth.
    while size < RAREST and abs(round(rare * size) - rare * size) > 0.2 * rare * size:
        size *= 10
    count = round(rare * size)
    return f"about {size - count if common else count:,} in {size:,}"


def percent(probability: float) -> str:
    """With two digits of whichever is smaller, it or its complement, and never 0% or 100%."""
    rare = min(probability, 1 - probability)
    if rare < 1 / RAREST:
        return "over 99.9999%" if probability > 0.5 else "under 0.0001%"
    text = f"{100 * probability:.{max(0, -1 - math.floor(math.log10(rare)))}f}"
    return (text.rstrip("0").rstrip(".") if "." in text else text) + "%"


def word_chance(subject: str, part: dict[str, Any]) -> list[str]:
    """Sentences for the explanation of a probability: the overall change, then each finding's part."""
    prior, posterior = part["prior"], part["posterior"]
    lines = [
        f"The chance of {subject} is {percent(posterior)}, or {natural_frequency(posterior)}. "
        f"Before any findings it was {percent(prior)}, or {natural_frequency(prior)}."
    ]
    for row in part["findings"]:
        given, alone = row["given_others"], row["alone"]
        line = f"{_finding(row)} {_effect(given, subject)}."
        if row["interaction"]:
            why = _INTERACTIONS[row["interaction"]]
            line += f" On its own it {_effect(alone, subject)}: the other findings {why}."
        lines.append(line)
    return lines


def word_amount(subject: str, part: dict[str, Any]) -> list[str]:
    """Sentences for the explanation of a continuous belief: the overall change, then each finding's part."""
    prior, posterior = part["prior"], part["posterior"]
    lines = [f"{subject} is estimated at {_amount(posterior)}. Before any findings it was {_amount(prior)}."]
    for row in part["findings"]:
        shift = row["given_others"]
        moves, spread = shift["mean_shift"], shift["sd_after"] - shift["sd_before"]
        small = 0.01 * shift["sd_after"]
        mean = "hardly moves the estimate"
        if abs(moves) > small:
            mean = f"{'raises' if moves > 0 else 'lowers'} the estimate by {_figure(abs(moves))}"
        width = ""
        if _figure(shift["sd_before"]) != _figure(shift["sd_after"]) and abs(spread) > small:
            width = (
                f", and {'widens' if spread > 0 else 'narrows'} its uncertainty "
                f"from {_figure(shift['sd_before'])} to {_figure(shift['sd_after'])}"
            )
        lines.append(f"{_finding(row)} {mean}{width}.")
    return lines


def interaction(alone: float, given_others: float) -> str | None:
    """What the other findings do to one's log likelihood ratio, if it is enough to mention."""
    if alone == given_others or not abs(alone - given_others) >= math.log(_CONTRAST):
        return None
    if alone * given_others < 0 and min(abs(alone), abs(given_others)) > math.log(_NOTICEABLE):
        return "reversed"
    return "weakened" if abs(given_others) < abs(alone) else "strengthened"


_INTERACTIONS = {
    "weakened": "already account for some of it",
    "strengthened": "make it count for more",
    "reversed": "turn its meaning round",
}


def _finding(row: dict[str, Any]) -> str:
    age = row["age"]
    when = [] if age is None else [f"{format_duration(age)} ago" if age >= 1 else "just now"]
    if row["input"] is None:
        return f"Earlier evidence, taken together (up to {when[0]}),"
    name, value = row["input"], row["value"]
    shown = []
    if isinstance(value, str | int | float):
        digits = 10 if is_coordinate(name) else 6
        shown = [f"{value:.{digits}g}" if isinstance(value, float) else excerpt(value).strip("'")]
    if row["readings"] > 1:
        # The weight is that of all the readings, so it must not seem to be the latest one's.
        return f"{name} ({row['readings']:,} readings, the latest {', '.join([*shown, *when])})"
    return " = ".join([name, *shown]) + "".join(f" ({text})" for text in when)


def _effect(weight: dict[str, Any], subject: str) -> str:
    ratio = weight["likelihood_ratio"]
    if ratio is None or ratio == 0:
        return f"counts {'against' if ratio == 0 else 'for'} {subject} as strongly as the model allows"
    if 1 / _NOTICEABLE < ratio < _NOTICEABLE:
        return "makes next to no difference"
    factor = max(ratio, 1 / ratio)
    size = "over a million" if factor > RAREST else _figure(factor)
    change = "more likely, multiplying" if ratio > 1 else "less likely, dividing"
    return f"makes {subject} {change} the odds by {size} (likelihood ratio {_figure(ratio)})"


def _amount(belief: dict[str, float]) -> str:
    """The mean is shown to the second digit of the spread."""
    mean, sd = belief["mean"], belief["sd"]
    digits = min(9, max(0, 1 - math.floor(math.log10(sd)))) if sd > 0 else 3
    return f"{mean:,.{digits}f}, give or take {_figure(sd)}"


def _figure(number: float) -> str:
    return f"{float(f'{number:.2g}'):,g}"
