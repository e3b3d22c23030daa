"""How often 90% intervals hold the truth, on entities that are drawn from the model. Run it from the root.

A share is over all steps of all entities. Its standard error treats each entity as one case. Where the truth
and the end of an interval both rest on a bound, the share is a range: without those cases, and with them.
A categorical belief gives how often its likeliest state was true, and how often it said so.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML

from tracker.estimators import Estimator, build_estimator
from tracker.estimators.coverage import claims, track_draws
from tracker.estimators.sampling import Moment, draw_entity
from tracker.estimators.stepper import steps_of

START = 1_767_225_600.0
LEAST, MOST = 0.88, 0.92


def draw(case: dict[str, Any], entities: int, steps: int, seed: int) -> list[list[Moment]]:
    model, controls = build_estimator(case["model"]), case.get("controls", {})
    given = [
        (START + i * case.get("every", 1), {name: own[i % len(own)] for name, own in controls.items()})
        for i in range(steps)
    ]
    return [list(draw_entity(model, given, np.random.default_rng([seed, n]))) for n in range(entities)]


def believed(
    model: Estimator[Any], moments: list[Moment], seed: int, smooth: bool
) -> Iterator[tuple[Any, Any]]:
    """Each truth, with the beliefs about it."""
    if not smooth:
        return ((truth, model.summarise(own)["beliefs"]) for truth, own in track_draws(model, moments, seed))
    each = list(steps_of(model, (moment[:2] for moment in moments), seed << 32))
    smoothed, ends = model.smooth(list(chain(*each))), accumulate(map(len, each))
    return ((m.truth, smoothed[end - 1]) for m, end in zip(moments, ends, strict=True) if m.truth)


def score(model: Estimator[Any], drawn: list[list[Moment]], smooth: bool) -> dict[str, np.ndarray]:
    """Variable → (entities, steps, 3): whether its first claim held, its chance, and whether the next did."""
    found = defaultdict(list)
    for seed, moments in enumerate(drawn):
        for truth, beliefs in believed(model, moments, seed, smooth):
            for name, belief in beliefs.items():
                claim, opposite, *_ = claims(model.variables[name], belief, truth[name])
                found[name].append((claim.held, claim.chance, opposite.held))
    return {name: np.reshape(rows, (len(drawn), -1, 3)) for name, rows in found.items()}


def describe(name: str, found: np.ndarray, categorical: bool) -> str:
    held, said, outside = found.mean(axis=(0, 1))
    error = (found[..., 0] - found[..., 1]).mean(axis=1).std() / np.sqrt(len(found))
    if categorical:
        return f"{name} {held:.1%} ± {100 * error:.1f}, said {said:.1%}" + " MISS" * int(
            abs(held - said) > 0.02
        )
    share = f"{held:.1%}" if held + outside < 1.002 else f"{100 - 100 * outside:.1f} to {held:.1%}"
    return f"{name} {share} ± {100 * error:.1f}" + " MISS" * int(held < LEAST or 1 - outside > MOST)


def main() -> None:
    cases = YAML(typ="safe").load(Path(__file__).with_suffix(".yaml"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default all of: {', '.join(cases)}")
    parser.add_argument("--methods", nargs="+", help="only these methods of the state_space models")
    parser.add_argument("--entities", type=int, default=1000, help="particles need minutes for a thousand")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--smooth", action="store_true", help="score beliefs in hindsight")
    options = parser.parse_args()
    if unknown := set(options.cases) - cases.keys():
        parser.error(f"there is no case {min(unknown)!r}")
    print("| Model | Method | Coverage | CPU seconds |\n|---|---|---|---|")
    for title in options.cases or cases:
        case = cases[title]
        drawn = draw(case, options.entities, options.steps, options.seed)
        for method in case.get("methods", [None]):
            if method and options.methods and method not in options.methods:
                continue
            model = build_estimator(case["model"] | ({"method": method} if method else {}))
            if options.smooth and "smooth" not in model.capabilities:
                continue
            began = time.process_time()
            shares = [
                describe(n, own, bool(model.variables[n].states))
                for n, own in score(model, drawn, options.smooth).items()
            ]
            cells = (
                title,
                method or model.config.family,
                "; ".join(shares),
                f"{time.process_time() - began:.0f}",
            )
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
