"""`tracker decide`: solves a decision tree."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from tracker.cli.query import JsonOption, locate


def decide(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A decision tree in YAML, or textbook/NAME.")],
    vary: Annotated[
        str | None,
        typer.Option(
            metavar="PROBABILITY",
            help="Find where choices flip, as in medicine/recover or 'test=yes | ill=yes'.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Solve a decision tree: the best choices and their expected utilities."""
    from tracker.decisions.trees import load_tree, policy
    from tracker.decisions.trees_flips import flips
    from tracker.decisions.utility import verdict

    tree = load_tree(locate(file))
    choices = tree.solve()
    first = choices[()]
    answer: dict[str, Any] = {"best": first.best, "expected_utility": first.expected_utility}
    if len(first.expected_utility) > 1:
        answer["margin"] = verdict(first.expected_utility)["margin"]
    answer["policy"] = policy(choices)
    if probability := vary or tree.vary:
        answer["sensitivity"] = flips(tree, probability)
    typer.echo(json.dumps(answer) if as_json else "\n".join(_lines(answer)))


def _when(route: list[str]) -> str:
    return f"After {'/'.join(route)}" if route else "First"


def _lines(answer: dict[str, Any]) -> Iterator[str]:
    for choice in answer["policy"]:
        yield f"{_when(choice['after'])}{'' if choice['followed'] else ' (not reached)'}: {choice['best']}"
        width = max(map(len, choice["expected_utility"]))
        for option, value in choice["expected_utility"].items():
            yield f"  {option:<{width}}  {value:.10g}"
    if sweep := answer.get("sensitivity"):
        yield f"\nVarying P({sweep['probability']}), now {sweep['value']:.6g}:"
        for flip in sweep["flips"]:
            yield f"  {_when(flip['after'])}: {flip['below']} below {flip['at']:.6g}, {flip['above']} above"
        if not sweep["flips"]:
            yield "  No choice changes between 0 and 1."
