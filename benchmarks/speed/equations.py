"""The `state_space` family's extended and unscented filters, and how soon a new model is ready.

A step is `model.step`, which integrates the equations and tracks the sensors' health. FilterPy is given the
closed form of the same motion, its Jacobians written by hand, and a fixed process noise. `radar` is a target
that flies straight, seen by range and bearing. `robot` is driven by a speed and a turn rate, and ranges one
anchor.
"""

import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from filterpy.kalman import ExtendedKalmanFilter, MerweScaledSigmaPoints, UnscentedKalmanFilter

from benchmarks.speed.measure import Row, race
from tracker.estimators import Step, build_estimator

STEPS, DT = 500, 0.1


class Radar:
    states = {  # noqa: RUF012
        "x": {"mean": 300, "sd": 3, "rate": "vx"},
        "y": {"mean": 200, "sd": 3, "rate": "vy"},
        "vx": {"mean": 2, "sd": 1, "wander": 0.1},
        "vy": {"mean": -1, "sd": 1, "wander": 0.1},
    }
    inputs = {  # noqa: RUF012
        "bearing": {"measures": "atan2(y, x)", "sd": 0.01},
        "range": {"measures": "hypot(x, y)", "sd": 0.5},
    }
    noise = np.kron([[DT**3 / 3, DT**2 / 2], [DT**2 / 2, DT]], np.eye(2)) * 0.01
    transition = np.kron([[1, DT], [0, 1]], np.eye(2))

    def controls(self, i):
        return {}

    def move(self, state, dt):
        return self.transition @ state

    def move_jacobian(self, state):
        return self.transition

    def read(self, state):
        return np.array([math.atan2(state[1], state[0]), math.hypot(state[0], state[1])])

    def read_jacobian(self, state):
        x, y = state[:2].tolist()
        square = x * x + y * y
        return np.array([[-y / square, x / square, 0, 0], [x / square**0.5, y / square**0.5, 0, 0]])


class Robot:
    states = {  # noqa: RUF012
        "x": {"sd": 0.1, "rate": "v * cos(theta)", "wander": 0.02},
        "y": {"sd": 0.1, "rate": "v * sin(theta)", "wander": 0.02},
        "theta": {"sd": 0.02, "rate": "omega", "wander": 0.003, "angle": True},
    }
    inputs = {  # noqa: RUF012
        "v": {"kind": "control"},
        "omega": {"kind": "control"},
        "range": {"measures": "hypot(x - 4, y + 3)", "sd": 0.1},
    }
    noise = np.diag([0.02, 0.02, 0.003]) ** 2 * DT

    def controls(self, i):
        return {"v": 0.5 + 0.2 * math.sin(i / 30), "omega": 0.2 + 0.1 * math.cos(i / 20)}

    def move(self, state, dt, v, omega):
        midway = state[2] + omega * dt / 2
        return state + np.array([v * math.cos(midway), v * math.sin(midway), omega]) * dt

    def move_jacobian(self, state, v, omega):
        midway = state[2] + omega * DT / 2
        return np.array([[1, 0, -v * DT * math.sin(midway)], [0, 1, v * DT * math.cos(midway)], [0, 0, 1]])

    def read(self, state):
        return np.array([math.hypot(state[0] - 4, state[1] + 3)])

    def read_jacobian(self, state):
        x, y = state[0] - 4, state[1] + 3
        return np.array([[x, y, 0]]) / math.hypot(x, y)


class Extended(ExtendedKalmanFilter):
    def predict_x(self, u):
        self.x = u


def step_row(case, method):
    model = build_estimator(
        {"family": "state_space", "method": method, "states": case.states, "inputs": case.inputs}
    )
    sensors = {name: source["sd"] for name, source in case.inputs.items() if "sd" in source}
    mean, sd = (
        np.array([state.get(key, 0.0) for state in case.states.values()], float) for key in ("mean", "sd")
    )
    random, truth, drives, readings = (
        np.random.default_rng(0),
        mean,
        list(map(case.controls, range(STEPS))),
        [],
    )
    for drive in drives:
        truth = case.move(truth, DT, **drive)
        readings.append(random.normal(case.read(truth), list(sensors.values())))
    steps = [
        Step(DT, list(zip(sensors, z.tolist(), strict=True)), u, u)
        for z, u in zip(readings, drives, strict=True)
    ]

    def ours():
        state = model.start()
        for step in steps:
            state, _ = model.step(state, step)
        weights, means, _ = model.moments(state)
        return weights @ means

    def theirs():
        n, points = len(mean), MerweScaledSigmaPoints(len(mean), alpha=1, beta=1, kappa=3 - len(mean))
        if method == "ekf":
            peer = Extended(n, len(sensors))
        else:
            peer = UnscentedKalmanFilter(n, len(sensors), DT, case.read, case.move, points)
        peer.x, peer.P, peer.Q, peer.R = (
            mean,
            np.diag(sd**2),
            case.noise,
            np.diag(list(sensors.values())) ** 2,
        )
        for reading, drive in zip(readings, drives, strict=True):
            if method == "ekf":
                peer.F = case.move_jacobian(peer.x, **drive)
                peer.predict(case.move(peer.x, DT, **drive))
                peer.update(reading, case.read_jacobian, case.read)
            else:
                peer.predict(**drive)
                peer.update(reading)
        return peer.x

    def copies():
        state = model.start()
        for _ in steps:
            state = state.copy()

    np.testing.assert_allclose(ours()[:2], theirs()[:2], atol=0.01)
    own, peer, floor = (seconds / STEPS for seconds in race(ours, theirs, copies))
    title, beside = f"`{method}` step, {type(case).__name__.lower()}", "EKF" if method == "ekf" else "UKF"
    return Row(title, own, f"FilterPy's {beside}", peer, 20, "a copy of its state", floor)


def ready_rows():
    """From the command to the first posterior, for a model that has never been seen."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "readings.csv").write_text("ts,x\n1800000000,1\n1800000001,1.1\n")
        for rate, title in (
            ("sin(x)", "The first `state_space` model on a machine"),
            ("-x^3", "A new `state_space` model"),
        ):
            states = f"states: {{x: {{sd: 1, wander: 1, rate: {rate}}}}}"
            (folder / "tracker.yaml").write_text(
                f"models: {{m: {{family: state_space, {states}, inputs: {{x: {{sd: 1}}}}}}}}"
            )
            command, start = (
                [sys.executable, "-m", "tracker", "replay", "tracker.yaml", "readings.csv"],
                time.perf_counter(),
            )
            cold = os.environ | {"NUMBA_CACHE_DIR": str(folder / "kernels")}
            subprocess.run(command, cwd=folder, env=cold, check=True, capture_output=True)
            yield Row(f"{title}, to its first posterior", time.perf_counter() - start, "the limit", 10.0, 1)


def rows(data):
    for case in (Radar(), Robot()):
        yield from (step_row(case, method) for method in ("ekf", "ukf", "auto"))
    yield from ready_rows()
