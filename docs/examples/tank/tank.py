"""A tank that a pump fills and a hole drains. Levels are metres, and flows are litres a second."""

import numpy as np

LONGEST_STEP = 10.0  # Seconds.
MOST_STEPS = 200  # A silence may last for years, and the tank has long settled by then.


def start(n, rng, parameters):
    return {"level": rng.uniform(0, parameters["height"], n)}


def move(state, dt, controls, rng, parameters):
    steps = min(int(np.ceil(dt / LONGEST_STEP)), MOST_STEPS)
    step = min(dt / steps, LONGEST_STEP)
    level = state["level"]
    for _ in range(steps):
        flow = controls["pump"] - read_outflow({"level": level}, parameters)
        level = level + step * flow / parameters["litres_per_metre"]
        level += parameters["slosh"] * np.sqrt(step) * rng.standard_normal(len(level))
        level = level.clip(0, parameters["height"])
    return {"level": level}


def read_outflow(state, parameters):
    """What a perfect flow meter would read, by Torricelli's law. The config gives its noise."""
    return parameters["drain"] * np.sqrt(state["level"])


def weigh_float_switch(state, value):
    """The log-likelihood of a switch that reads 1 above 1.5 m, and is wrong one time in twenty."""
    return np.log(np.where((state["level"] > 1.5) == value, 0.95, 0.05))
