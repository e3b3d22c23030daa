"""Redraws docs/pictures from the tracker's own output on simulated data: python docs/_generate/pictures.py"""

import json
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from tracker.calibration import score_categorical
from tracker.engine import Config, Engine, load_config
from tracker.simulation import simulate

ROOT = Path(__file__).parents[2]
PICTURES = ROOT / "docs/pictures"
START = 1_767_225_600

# Mid tones on a clear background are legible on light and dark pages alike.
GREY, BLUE, ORANGE = "#808891", "#3987d9", "#d9772b"
STYLE = {
    "axes.edgecolor": GREY,
    "axes.labelcolor": GREY,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "figure.constrained_layout.use": True,
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "manual",
    "text.color": GREY,
    "xtick.color": GREY,
    "ytick.color": GREY,
}
TRUTH = {"color": ORANGE, "linewidth": 1.2, "linestyle": "--", "label": "truth"}
READINGS = {"color": GREY, "marker": ".", "markersize": 4, "linestyle": "", "label": "readings"}


def posteriors(model, name, seconds, values):
    """One entity's posterior after each value of the input `name`. A NaN only lets time pass."""
    engine = Engine(Config.model_validate({"models": {"m": model}}))
    return [
        event.payload
        for second, value in zip(seconds.tolist(), values.tolist(), strict=True)
        for event in engine.read("m", "e", {"ts": START + second, name: value})
        if event.topic.endswith("/posterior")
    ]


def chances(payloads):
    return np.array([payload["beliefs"]["x"]["probs"]["yes"] for payload in payloads])


def two_states(family, sd=1.0, **settings):
    sensor = {"gaussian": {"no": {"mean": 0, "sd": sd}, "yes": {"mean": 1, "sd": sd}}}
    return {"family": family, "variable": "x", "states": ["no", "yes"], "inputs": {"y": sensor}} | settings


def panels(rows=1):
    return plt.subplots(rows, figsize=(7, 1.4 + 1.2 * rows), sharex=True)[1]


def draw_belief(axes, times, payloads):
    beliefs = [payload["beliefs"]["x"] for payload in payloads]
    low, high = ([belief["quantiles"][level] for belief in beliefs] for level in ("0.05", "0.95"))
    axes.fill_between(times, low, high, color=BLUE, alpha=0.25, linewidth=0, label="90% interval")
    axes.plot(times, [belief["mean"] for belief in beliefs], color=BLUE, label="mean")


def shade(axes, times, where, label):
    top = axes.get_xaxis_transform()
    axes.fill_between(times, 0, 1, where, transform=top, color=ORANGE, alpha=0.2, linewidth=0, label=label)


def classifiers(rng):
    counts, values, axes = np.arange(1, 41), rng.normal(1, 1.5, 40), panels()
    for family, colour in (("bayes", BLUE), ("naive_bayes", ORANGE)):
        payloads = posteriors(two_states(family, sd=1.5), "y", counts, values)
        axes.plot(counts, chances(payloads), color=colour, label=family)
    axes.set(xlabel="readings", ylabel="P(true state)", ylim=(0, 1.03))


def hmm(rng):
    minutes = np.arange(0, 180, 2)
    running = (minutes >= 40) & (minutes < 130)
    drawing = running & (rng.random(len(minutes)) < 0.6)
    watts = np.where(drawing, rng.normal(300, 60, len(minutes)), rng.normal(6, 2, len(minutes)))
    idle, busy = {"mean": 6, "sd": 2}, {"mean": 300, "sd": 60}
    sensor = {
        "mixture": {"no": [idle | {"weight": 1}], "yes": [idle | {"weight": 0.4}, busy | {"weight": 0.6}]}
    }
    rates = {"no": {"yes": 0.1}, "yes": {"no": 0.7}}
    model = two_states("hmm", rates=rates, rates_per="1h", inputs={"y": sensor})
    above, below = panels(2)
    above.plot(minutes, watts, **READINGS)
    above.set(ylabel="watts")
    below.plot(minutes, chances(posteriors(model, "y", minutes * 60, watts)), color=BLUE, label="belief")
    shade(below, minutes, running, "really running")
    below.set(xlabel="minutes", ylabel="P(running)")


def draw_tracking(model, times, unit, values, truth):
    """The readings of `x`, the model's belief and the truth. A time of 1 is `unit` seconds."""
    axes = panels()
    axes.plot(times, values, **READINGS)
    draw_belief(axes, times, posteriors(model, "x", times * unit, values))
    axes.plot(times, truth, **TRUTH)
    return axes


def state_space(rng):
    hours = np.arange(0, 12, 0.125)
    truth = 2 + 0.4 * np.sin(hours / 2.5)
    values = np.where((hours > 5) & (hours < 8), np.nan, rng.normal(truth, 0.08))
    trend = {"type": "trend", "mean": 2, "sd": 0.3, "slope_sd": 0.1, "slope_wander": 0.08, "per": "1h"}
    model = {"family": "kalman", "components": {"x": trend}, "inputs": {"x": {"sd": 0.08}}}
    draw_tracking(model, hours, 3600, values, truth).set(xlabel="hours", ylabel="depth, m")


def particles(rng):
    minutes = np.arange(0, 30, 1 / 3)
    truth = 76 + 4 * np.sin(minutes / 3) + 35 * (minutes >= 20)
    values = rng.normal(truth, 3)
    values[[15, 38]] = 135, 35
    model = {
        "family": "particle",
        "vitals": {"x": {"mean": 80, "sd": 15, "timescale": "30min"}},
        "inputs": {"x": {"sd": 3, "outliers": 0.02}},
    }
    draw_tracking(model, minutes, 60, values, truth).set(xlabel="minutes", ylabel="beats a minute")


def localisation(rng):
    folder, truth, means = ROOT / "scenarios/robots", [], []
    engine = Engine(load_config(folder))
    for message in takewhile(lambda message: message.at < 90, simulate(folder, start=0, entities=1)):
        if message.topic.startswith("labels/"):
            truth.append([json.loads(message.payload)[axis] for axis in "xy"])
        for event in engine.handle(message):
            if event.topic.endswith("/posterior") and event.payload["ts"] >= 2:
                means.append([event.payload["beliefs"][axis]["mean"] for axis in "xy"])
    landmarks = np.loadtxt(folder / "landmarks.csv", delimiter=",", skiprows=1, usecols=(1, 2))
    axes = plt.subplots(figsize=(7, 3.6))[1]
    axes.plot(*landmarks.T, color=GREY, marker="^", linestyle="", label="landmarks")
    axes.plot(*np.transpose(means), color=BLUE, label="mean")
    axes.plot(*np.transpose(truth), **READINGS | {"color": ORANGE, "label": "truth"})
    axes.set(xlabel="x, m", ylabel="y, m", aspect="equal")


def ensembles(rng):
    hours = np.arange(0, 18, 1 / 6)
    volatile = (hours >= 6) & (hours < 11)
    values = rng.normal(np.cumsum(rng.normal(0, np.where(volatile, 10, 1) / 6**0.5)), 1)
    members = {
        name: {
            "family": "kalman",
            "components": {"x": {"type": "level", "sd": 10, "wander": wander, "per": "1h"}},
            "inputs": {"x": {"sd": 1}},
        }
        for name, wander in (("steady", 1), ("volatile", 10))
    }
    payloads = posteriors(
        {"family": "ensemble", "memory": "2h", "members": members}, "x", hours * 3600, values
    )
    above, below = panels(2)
    above.plot(hours, values, **READINGS)
    above.set(ylabel="level")
    weights = [payload["members"]["volatile"] for payload in payloads]
    below.plot(hours, weights, color=BLUE, label="volatile member")
    shade(below, hours, volatile, "really volatile")
    below.set(xlabel="hours", ylabel="weight")


def calibration(rng):
    truth = rng.random(4000) < 0.5
    values, labels = rng.normal(truth, 1.0), np.where(truth, "yes", "no").tolist()
    axes = plt.subplots(figsize=(5.6, 3.2))[1]
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle=":")
    for sd, colour, label in ((1.0, BLUE, "calibrated"), (0.5, ORANGE, "overconfident")):
        said = chances(posteriors(two_states("naive_bayes", sd), "y", np.arange(len(values)), values))
        bins = score_categorical(np.c_[1 - said, said], labels, ["no", "yes"])["reliability"]
        points = [(each["predicted"], each["observed"]) for each in bins if each["count"] >= 20]
        axes.plot(*np.transpose(points), color=colour, marker=".", label=label)
    axes.set(xlabel="probability given", ylabel="share that happened", aspect="equal")


def alarms(rng):
    minutes = np.arange(70)
    signal = np.interp(
        minutes, [0, 9, 11, 12, 14, 26, 31, 46, 54, 69], [0, 0, 2.2, 2.2, -0.5, 0, 1, 0.8, 0, 0]
    )
    rule = {"of": "x.yes", "raise": 0.7, "clear": 0.3, "dwell": "5min"}
    model = two_states("hmm", rates={"no": {"yes": 6}, "yes": {"no": 12}}, rates_per="1h", alarms={"a": rule})
    payloads, axes = posteriors(model, "y", minutes * 60, rng.normal(signal, 0.3)), panels()
    axes.plot(minutes, chances(payloads), color=BLUE, label="belief")
    shade(axes, minutes, [bool(payload.get("alarms")) for payload in payloads], "alarm raised")
    for level, dashes in (("raise", "--"), ("clear", ":")):
        axes.axhline(rule[level], color=GREY, linewidth=1, linestyle=dashes, label=level)
    axes.set(xlabel="minutes", ylabel="probability", ylim=(0, 1))


def main():
    plt.rcParams.update(STYLE)
    for draw in (classifiers, hmm, state_space, particles, localisation, ensembles, calibration, alarms):
        draw(np.random.default_rng(0))
        plt.gcf().legend(loc="outside right upper")
        path = PICTURES / f"{draw.__name__.replace('_', '-')}.svg"
        plt.savefig(path, transparent=True, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    query = ["query", "textbook/burglary", "-e", "john_calls=yes", "--draw", PICTURES / "networks.svg"]
    subprocess.run([sys.executable, "-m", "tracker", *query], check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    main()
