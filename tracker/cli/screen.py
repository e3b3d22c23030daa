"""`tracker screen`: what a test's result means at a given prevalence."""

import json
from typing import Annotated, Any

import typer

from tracker.cli.query import DrawOption, JsonOption, save_drawing


def _probability(text: str | float) -> float:
    try:
        text = str(text).strip()
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise typer.BadParameter(f"expected a probability such as 0.95 or 95%, not {text!r}") from None


def _option(description: str) -> Any:
    return typer.Option(metavar="P", parser=_probability, help=description)


def screen(
    prevalence: Annotated[float, _option("P(condition), as 0.01 or 1%.")],
    sensitivity: Annotated[float, _option("P(positive | condition).")],
    specificity: Annotated[float, _option("P(negative | no condition).")],
    threshold: Annotated[float, _option("The posterior that counts as breaking even.")] = 0.5,
    as_json: JsonOption = False,
    draw: DrawOption = None,
) -> None:
    """Give a test's posterior, predictive values and break-even prevalence."""
    from tracker.networks.drawing import draw_screening
    from tracker.networks.screening import Screening

    test = Screening(prevalence, sensitivity, specificity, threshold)
    summary = test.summary()
    if draw:
        save_drawing(draw, draw_screening(test))
    if as_json:
        typer.echo(json.dumps(summary))
        return
    for label, value in {
        "P(condition | positive), the positive predictive value": test.posterior(True),
        "P(condition | negative)": test.posterior(False),
        "Negative predictive value": test.negative_predictive_value,
        "P(positive)": summary["positive_rate"],
        "Likelihood ratio of a positive": summary["likelihood_ratio"]["positive"],
        "Likelihood ratio of a negative": summary["likelihood_ratio"]["negative"],
        f"Break-even prevalence, where a positive gives {threshold:g}": test.break_even_prevalence,
    }.items():
        typer.echo(f"{label:<56}{_shown(value)}")
    typer.echo(f"\n{'prevalence':<12}{'if negative':<13}if positive")
    for at in summary["curve"]:
        bar = "#" * round(40 * (at["positive"] or 0))
        typer.echo(
            f"{at['prevalence']:<12g}{_shown(at['negative']):<13}{_shown(at['positive']):<13}{bar}".rstrip()
        )


def _shown(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.6g}"
