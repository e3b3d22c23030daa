"""How near the chances of zones are to a dense simulation's, and what they add to the time of a message."""

import argparse
import math
import time

import numpy as np
import shapely

from tracker.engine import Config, Engine

PATHS, STEPS = 8000, 1500
START = 1.8e9


def model(kind, events):
    """Where a walk's position wanders by 1 in a second, a vehicle's velocity does."""
    part = {"type": "level", "sd": 100, "wander": 1, "per": 1}
    if kind == "vehicle":
        part |= {"type": "trend", "wander": 0.001, "slope_sd": 2, "slope_wander": 1}
    settings = {"components": dict.fromkeys("xy", part), "inputs": {name: {"sd": 0.3} for name in "xy"}}
    if kind == "robot":
        return {"family": "particle", "robot": {}, "events": events}
    return {"family": "kalman", **settings, "events": events}


def engine_of(kind, events):
    return Engine(Config.model_validate({"models": {"m": model(kind, events)}}))


def star(random, corners, size):
    angles = (np.arange(corners) + random.uniform(0, 0.9, corners)) * math.tau / corners
    return size * (random.uniform(0.5, 1, corners) * [np.cos(angles), np.sin(angles)]).T


def simulated(kind, random):
    """(paths, steps + 1, 2) over a second, from the belief after a reading of 0."""
    kicks = random.standard_normal((PATHS, STEPS, 2)).cumsum(axis=1) / math.sqrt(STEPS)
    if kind == "vehicle":
        kicks = (kicks + random.normal(0, 2, (PATHS, 1, 2))).cumsum(axis=1) / STEPS
    return np.pad(kicks, ((0, 0), (1, 0), (0, 0))) + random.normal(0, 0.3, (PATHS, 1, 2))


def accuracy(kind, cases):
    """Zones are round or thin, from a tenth of the paths' reach to three times it, and entered or left."""
    random = np.random.default_rng(0)
    paths, errors = simulated(kind, random), []
    lines = shapely.linestrings(paths)
    for case in range(cases):
        side, turn = "outside" if case % 4 == 0 else "inside", random.uniform(0, math.pi)
        ring = star(random, 12, 3) if side == "outside" else star(random, 12, 10 ** random.uniform(-1, 0.5))
        ring *= [1, 0.01 if case % 4 == 1 else 1]
        ring = ring @ [[math.cos(turn), math.sin(turn)], [-math.sin(turn), math.cos(turn)]]
        shapely.prepare(polygon := shapely.Polygon(ring := ring + random.normal(0, 0.8, 2)))
        then = shapely.contains_xy(polygon, paths[:, -1]).mean()
        truths = [then, shapely.intersects(polygon, lines).mean()]
        if side == "outside":
            truths = [1 - then, 1 - shapely.contains_properly(polygon, lines).mean()]
        events = {key: {side: ring.tolist(), key: 1} for key in ("in", "within")}
        posterior = engine_of(kind, events).read("m", "e", {"ts": START, "x": 0, "y": 0})[0].payload
        errors.append(np.subtract(list(posterior["events"].values()), truths))
    sizes = np.abs(errors)
    return f"| {kind} | " + " | ".join(f"{it.mean():.4f} | {it.max():.3f}" for it in sizes.T) + " |"


def microseconds(kind, events):
    """The quickest of five batches, since other work may share the core."""
    engine, times = engine_of(kind, events), []
    for batch in range(6):
        began = time.process_time()
        for second in range(30 * batch, 30 * batch + 30):
            place = {"x": 0.01 * (second % 3), "y": 0}
            engine.read("m", "e", {"ts": START + second, **({"fix": place} if kind == "robot" else place)})
        times.append((time.process_time() - began) / 30)
    return 1e6 * min(times[1:])


def speed(kind):
    angles = np.linspace(0, math.tau, 10_000, endpoint=False)
    near, fine = (
        np.array([[0.2, -2], [4, -2], [4, 2], [0.2, 2]]),
        2 * np.c_[np.cos(angles) + 1.1, np.sin(angles)],
    )
    events = [{"inside": ring.tolist()} for ring in (near, fine)]
    events += [{"inside": ring.tolist(), "within": 5} for ring in (near + 1000, near, fine)]
    times = [microseconds(kind, each) for each in ({}, *({"e": event} for event in events))]
    return f"| {kind} | " + " | ".join(f"{it:,.0f}" for it in times) + " |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=40)
    cases = parser.parse_args().cases
    print("| Motion | `in`: mean error | Largest | `within`: mean error | Largest |")
    for kind in ("walk", "vehicle") if cases else ():
        print(accuracy(kind, cases), flush=True)
    print("| Microseconds | No zone | Now | 10,000 corners | `within`, far | Near | 10,000 corners |")
    for kind in ("vehicle", "robot"):
        print(speed(kind), flush=True)
