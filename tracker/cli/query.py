"""`tracker query`, `graph` and `convert`: one question about a network file."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tracker import load_network
from tracker.base.files import file_errors
from tracker.base.scenarios import SCENARIOS
from tracker.errors import Invalid, TrackerError, excerpt

if TYPE_CHECKING:
    from tracker.networks.network import Network


def _many(flag: str, metavar: str, description: str, *short: str) -> Any:
    return typer.Option(flag, *short, metavar=metavar, help=description)


Many = list[str] | None
NetworkArgument = Annotated[
    Path,
    typer.Argument(metavar="NETWORK", help="A YAML, BIF, XMLBIF, .net or .xdsl file, or textbook/NAME."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Write JSON.")]
DrawOption = Annotated[Path | None, typer.Option(metavar="FILE.svg", help="Also save a picture.")]


def query(
    file: NetworkArgument,
    evidence: Annotated[
        Many, _many("--evidence", "VAR=STATE", "A state, or a number. Repeatable.", "-e")
    ] = None,
    likelihood: Annotated[
        Many, _many("--likelihood", "VAR=STATE:W,…", "Soft evidence: the likelihood of each state.")
    ] = None,
    scores: Annotated[
        Many, _many("--scores", "VAR=STATE:P,…", "A classifier's probabilities; its prior is divided out.")
    ] = None,
    trained_on: Annotated[
        Many, _many("--trained-on", "VAR=STATE:P,…", "That classifier's prior. Default: the network's.")
    ] = None,
    variables: Annotated[Many, _many("--variable", "VAR", "Show only this. Repeatable.", "-v")] = None,
    joint: Annotated[
        bool, typer.Option("--joint", help="Add the chosen variables' joint posterior.")
    ] = False,
    proposition: Annotated[
        str | None,
        typer.Option(
            "--probability",
            metavar="TEXT",
            help="Add the probability of a proposition, as in 'a=yes or b=yes | not c=no'.",
        ),
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Add each finding's weight, and the most probable explanation.")
    ] = False,
    decision: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Add the best of the actions in this YAML file.")
    ] = None,
    rank: Annotated[bool, typer.Option("--next", help="Rank what to measure next.")] = False,
    method: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="An exact or a sampling method of inference. By default it is chosen by estimated cost.",
        ),
    ] = "auto",
    samples: Annotated[int, typer.Option(min=1, help="For a sampling method.")] = 100_000,
    seed: Annotated[int, typer.Option(min=0, help="For a sampling method.")] = 0,
    as_json: JsonOption = False,
    draw: DrawOption = None,
) -> None:
    """Give the posteriors of a Bayesian network."""
    if joint and not variables:
        raise TrackerError("--joint needs its variables, each given by --variable")
    if rank and not (variables or decision):
        raise TrackerError("--next needs what to learn about, given by --variable or --decision")
    network = load_network(locate(file))
    findings = _findings(network, evidence, likelihood, scores, trained_on)
    observed = network.findings(findings).names()
    for name in findings:
        if name not in observed:
            typer.echo(f"warning: {findings[name]!r} means no value, so {name} is left unobserved", err=True)
    how: dict[str, Any] = {"method": method, "samples": samples, "seed": seed}
    if method == "auto" and not (explain or rank):
        method = network.one_off_method
    marginals = network.query(findings, variables or None, method=method, samples=samples, seed=seed)
    answer: dict[str, Any] = {
        "beliefs": marginals.beliefs(),
        "method": marginals.method,
        "log_evidence": marginals.log_evidence,
        "errors": marginals.errors,
    }
    if joint:
        table = network.joint(variables or [], findings, **how)
        errors = table.standard_errors
        answer["joint"] = [
            {
                "states": dict(zip(table.variables, case, strict=True)),
                "probability": float(table.probabilities.flat[at]),
                "standard_error": None if errors is None else float(errors.flat[at]),
            }
            for at, case in enumerate(product(*table.states))
        ]
    if proposition is not None:
        chance = network.probability(proposition, evidence=findings, **how)
        answer["proposition"] = {
            "text": proposition,
            "probability": float(chance),
            "standard_error": chance.standard_error,
            "method": chance.method,
        }
    if explain:
        from tracker.decisions.explanation import explain_network

        answer["weights"] = explain_network(network, findings, variables, **how)
        # The most probable states exist only for a discrete network that exact inference can afford.
        try:
            answer["explanation"] = asdict(network.most_probable(findings))
        except TrackerError as error:
            typer.echo(f"warning: no most probable explanation: {error}", err=True)
    if decision or rank:
        answer |= _advice(network, findings, variables, decision, rank, how)
    if draw:
        from tracker.networks.drawing import draw_network

        save_drawing(draw, draw_network(network, marginals, observed))
    typer.echo(_json(answer) if as_json else "\n".join(_lines(answer, observed)))


def graph(
    file: NetworkArgument,
    between: Annotated[
        tuple[str, str] | None, typer.Option(metavar="VAR VAR", help="Test these two for d-separation.")
    ] = None,
    given: Annotated[Many, _many("--given", "VAR", "A variable known in that test. Repeatable.")] = None,
    blanket: Annotated[
        str | None, typer.Option(metavar="VAR", help="List this one's Markov blanket.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Describe a network's structure: size, d-separation, Markov blankets."""
    from tracker.networks.graph import active_path, free_parameters, markov_blanket

    if given and not between:
        raise TrackerError("--given needs the two variables to test, as --between VAR VAR")
    network = load_network(locate(file))
    answer: dict[str, Any] = {
        "variables": len(network.nodes),
        "arcs": sum(len(node.parents) for node in network.nodes.values()),
        "free_parameters": free_parameters(network),
    }
    lines = [", ".join(f"{count:,} {what.replace('_', ' ')}" for what, count in answer.items())]
    if between:
        path = active_path(network, *between, given or ())
        answer |= {"d_separated": path is None, "active_path": path and path.variables}
        verdict = f"are connected by {path}" if path else "are d-separated"
        lines.append(
            f"{'Given ' + ', '.join(given) + ': ' if given else ''}{' and '.join(between)} {verdict}"
        )
    if blanket is not None:
        answer["markov_blanket"] = members = markov_blanket(network, blanket)
        lines.append(f"Markov blanket of {blanket}: {', '.join(members) or 'empty'}")
    typer.echo(_json(answer) if as_json else "\n".join(lines))


def convert(
    file: NetworkArgument,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A .yaml or .bif file, with or without .gz.")],
    force: Annotated[bool, typer.Option("--force", help="Replace OUT if it exists.")] = False,
) -> None:
    """Write a network as YAML or BIF."""
    from tracker.networks.formats import write_network

    if out.exists() and not force:
        raise TrackerError(f"{out} exists; add --force to replace it")
    write_network(load_network(locate(file)), out)


def save_drawing(path: Path, picture: str) -> None:
    """Writes the SVG that --draw asked for."""
    if path.suffix.lower() != ".svg":
        raise TrackerError(f"{path}: a picture is saved as .svg")
    with file_errors(path):
        path.write_text(picture, encoding="utf-8")


def _json(answer: dict[str, Any]) -> str:
    """Strict JSON, in which a number that is not finite is null."""
    return json.dumps(json.loads(json.dumps(answer), parse_constant=lambda _: None))


def locate(file: Path) -> Path:
    """The file itself, or the shipped one that textbook/NAME stands for."""
    if not file.exists() and file.parent == Path("textbook"):
        file = SCENARIOS / file.with_suffix(".yaml")
    return file


def _advice(
    network: "Network", findings: dict[str, Any], about: Many, file: Path | None, rank: bool, how: Any
) -> dict[str, Any]:
    """`decision` if a file gives utilities, and `next` if a ranking is wanted."""
    from tracker.base.documents import Document
    from tracker.config.decision import DecisionConfig
    from tracker.decisions.information import rank_network
    from tracker.decisions.utility import decide_network

    advice: dict[str, Any] = {}
    decision = None
    if file:
        document = Document(locate(file))
        decision = document.validate(DecisionConfig)
        try:
            advice["decision"] = decide_network(network, decision, findings, **how)
        except Invalid as error:
            raise TrackerError(document.describe(str(error), error.path[1:])) from None
    if rank:
        advice["next"] = rank_network(network, findings, about, decision=decision, **how)
    return advice


def _assignments(network: "Network", texts: Many) -> Iterator[tuple[str, str]]:
    """Names and states may hold `=` themselves, as in `CO2Report=>=7.5`."""
    for text in texts or ():
        splits = [(text[:at].strip(), text[at + 1 :].strip()) for at, sign in enumerate(text) if sign == "="]
        if not splits:
            raise TrackerError(f"expected VAR=STATE, not {excerpt(text)}")
        name, value = next((split for split in splits if split[0] in network.nodes), splits[0])
        yield network.node(name).name, value


def _weights(text: str) -> dict[str, str]:
    pairs = [part.rpartition(":") for part in text.split(",")]
    weights = {state.strip(): weight for state, colon, weight in pairs if colon}
    if len(weights) != len(pairs):
        raise TrackerError(f"expected each state once, as in yes:0.8,no:0.2: {excerpt(text)}")
    return weights


def _findings(network: "Network", hard: Many, soft: Many, scores: Many, priors: Many) -> dict[str, Any]:
    given: list[tuple[str, Any]] = [*_assignments(network, hard)]
    given += [(name, {"likelihood": _weights(text)}) for name, text in _assignments(network, soft)]
    scored = [(name, {"probs": _weights(text)}) for name, text in _assignments(network, scores)]
    findings: dict[str, Any] = {}
    for name, value in (*given, *scored):
        if findings.setdefault(name, value) != value:
            raise TrackerError(f"{name} is given two different findings")
    for name, text in _assignments(network, priors):
        if name not in dict(scored):
            raise TrackerError(f"--trained-on {name} needs --scores for {name}")
        findings[name]["prior"] = _weights(text)
    return findings


def _number(value: float, error: float | None = None) -> str:
    return f"{value:.6g}" + ("" if error is None else f" ± {error:.2g}")


def _case(states: dict[str, str]) -> str:
    return ", ".join(f"{name}={state}" for name, state in states.items())


def _lines(answer: dict[str, Any], observed: list[str]) -> Iterator[str]:
    errors = answer["errors"] or {}
    for name, belief in answer["beliefs"].items():
        yield name + (" (evidence)" if name in observed else "")
        own = errors.get("standard_errors", {}).get(name, {})
        rows = belief.get("probs") or {
            "mean": belief["mean"],
            "sd": belief["sd"],
            **{f"quantile {level}": value for level, value in belief["quantiles"].items()},
        }
        width = max(map(len, rows))
        for label, value in rows.items():
            bar = "#" * round(30 * value) if "probs" in belief else ""
            number = _number(value, own.get(label)).ljust(22 if errors else 12)
            yield f"  {label:<{width}}  {number}{bar}".rstrip()
    facts = {"log evidence": answer["log_evidence"] if observed else None}
    facts |= {"effective samples": errors.get("ess"), "R-hat": errors.get("r_hat")}
    shown = "".join(f"; {label} {value:.6g}" for label, value in facts.items() if value is not None)
    yield f"\nMethod: {answer['method']}{shown}"
    for row in answer.get("joint", ()):
        yield f"P({_case(row['states'])}) = {_number(row['probability'], row['standard_error'])}"
    if row := answer.get("proposition"):
        yield f"P({row['text']}) = {_number(row['probability'], row['standard_error'])}"
    if best := answer.get("explanation"):
        yield f"Most probable explanation, at {_number(best['probability'])}: {_case(best['states'])}"
    for part in answer.get("weights", {}).values():
        yield "\n" + "\n  ".join(part["text"])
    if chosen := answer.get("decision"):
        values = ", ".join(f"{name} {value:.6g}" for name, value in chosen["expected_utility"].items())
        yield f"Best action: {chosen['best']}, by {chosen['margin']:.6g} ({values})"
    if "next" in answer:
        yield "Measure next:" if answer["next"] else "Nothing is left to measure."
    for row in answer.get("next", ()):
        worth = "".join(f", {key} {row[key]:.4g}" for key in ("value", "cost", "net") if key in row)
        yield f"  {row['input']}: " + (row.get("skipped") or f"{row['bits']:.4g} bits{worth}")
