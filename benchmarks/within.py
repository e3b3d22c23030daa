"""How near the chances of events with `within` are to exact ones, and what they add to a posterior's time."""

import argparse
import json
import math
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from scipy.linalg import eigh_tridiagonal
from scipy.stats import norm

from tracker.engine import Config, Engine, Message
from tracker.estimators import EventConfig, Step, build_estimator

START = 1_772_442_900.0
PYTHON = """
import numpy as np
def start(n, rng): return {"y": rng.standard_normal(n)}
def move(state, dt, n, rng):
    return {"y": np.exp(-dt) * state["y"] + np.sqrt(-np.expm1(-2 * dt)) * rng.standard_normal(n)}
def read_y(state): return state["y"]
"""


def reverting_models(folder: Path) -> dict[str, dict[str, Any]]:
    """One process, with an sd of 1 and a timescale of 1 s, as each continuous family writes it."""
    (path := folder / "reverting.py").write_text(PYTHON)
    inputs, process = {"y": {"sd": 0.3}}, {"mean": 0, "sd": 1, "timescale": 1}
    equation = {"sd": 1, "rate": "-y", "wander": math.sqrt(2)}
    return {
        "kalman": {
            "family": "kalman",
            "components": {"y": {"type": "reverting", **process}},
            "inputs": inputs,
        },
        "vitals": {"family": "particle", "vitals": {"y": process}, "inputs": inputs},
        "state_space": {"family": "state_space", "states": {"y": equation}, "inputs": inputs},
        "with bounds": {"family": "state_space", "states": {"y": equation | {"min": -9}}, "inputs": inputs},
        "Python": {"family": "particle", "custom": {"file": str(path)}, "inputs": inputs},
    }


def exact(mean: float, sd: float, bound: float, seconds: float) -> float:
    """That process's chance of passing the bound, from its backward equation on a grid of 1,000 points."""
    places, width = np.linspace(-8, bound, 1000, endpoint=False, retstep=True)
    up, down = (np.exp((places**2 - (places + by) ** 2) / 4) / width**2 for by in (width, -width))
    down[0] = 0
    rates, modes = eigh_tridiagonal(-up - down, np.sqrt(up[:-1] * down[1:]))
    root = np.exp(-(places**2) / 4)
    passed = 1 - modes @ (np.exp(rates * seconds) * (root @ modes)) / root
    return float(norm.pdf(places, mean, sd) @ passed * width + norm.sf(bound - width / 2, mean, sd))


def accuracy(models: dict[str, dict[str, Any]], count: int) -> None:
    random = np.random.default_rng(0)
    cases = random.uniform([-1, 0.1, 0.5, math.log(0.1)], [1, 1, 4.5, math.log(20)], (count, 4))
    cases[:, 3] = np.exp(cases[:, 3])
    truths = np.array([exact(*case) for case in cases])
    rare = (truths > 1e-6) & (truths < 0.01)
    print(f"{count} beliefs, bounds and horizons; {rare.sum()} have a chance between 1e-6 and 0.01")
    for name, settings in models.items():
        model, found = build_estimator(settings), []
        for mean, sd, bound, seconds in cases.tolist():
            event = EventConfig.model_validate({"variable": "y", "above": bound, "within": seconds})
            state = model.start(0, {"y": {"mean": mean, "sd": sd}})
            found.append(model.first_passage(state, event, [Step(seconds, ts=seconds)]).chance)
        errors, ratios = np.abs(found - truths), (found / truths)[rare]
        print(
            f"{name:12} mean error {errors.mean():.4f}, largest {errors.max():.4f}; "
            f"rare ones are {ratios.min():.2f} to {ratios.max():.2f} times the exact"
        )


def message_time(settings: dict[str, Any], event: dict[str, Any], count: int) -> float:
    """Microseconds of CPU."""
    engine = Engine(Config.model_validate({"models": {"m": settings | {"events": {"e": event}}}}))
    engine.warm_up()
    readings = np.sin(np.arange(count + 20) / 3).tolist()
    for place, y in enumerate(readings):
        if place == 20:
            began = time.process_time()
        engine.handle(Message("sensors/m/e", json.dumps({"ts": START + place / 4, "y": y}).encode(), None))
    return 1e6 * (time.process_time() - began) / count


def speed(models: dict[str, dict[str, Any]], count: int) -> None:
    chain = {
        "family": "hmm",
        "variable": "s",
        "states": ["no", "yes"],
        "rates": {"no": {"yes": 0.5}, "yes": {"no": 1}},
        "inputs": {"y": {"gaussian": {"no": {"mean": 0, "sd": 1}, "yes": {"mean": 2, "sd": 1}}}},
    }
    print("Microseconds a message, with one event one timescale ahead: in, within, and with time_until")
    for name, settings in {"hmm": chain, **models}.items():
        condition = {"variable": "s", "is": "yes"} if name == "hmm" else {"variable": "y", "above": 1.5}
        kinds = ({"in": 1}, {"within": 1}, {"within": 1, "time_until": True})
        print(f"{name:12}", *(f"{message_time(settings, condition | kind, count):8,.0f}" for kind in kinds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--messages", type=int, default=200)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        models = reverting_models(Path(folder))
        if options.cases:
            accuracy(models, options.cases)
        if options.messages:
            speed(models, options.messages)


if __name__ == "__main__":
    main()
