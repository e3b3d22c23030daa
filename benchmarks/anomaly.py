"""Scores the `anomaly` family through the engine, with default settings. Flagged means P(yes) > 0.5."""

import argparse
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl
from scipy.signal import lfilter
from scipy.stats import f as f_distribution

from tracker.base.times import DAY, HOUR, MINUTE
from tracker.engine import Config, Engine
from tracker.estimators.anomaly.update import UNKNOWN
from tracker.tables import read_table

ROOT = Path(__file__).parent.parent
LEARNING, MONTH, START = 400, 30 * DAY, 1_767_571_200.0


def track(times: np.ndarray, values: np.ndarray, **settings: object) -> np.ndarray:
    """P(yes) after each row of (rows, sensors), in which NaN is missing."""
    names = [f"x{place}" for place in range(values.shape[1])]
    model = {"family": "anomaly", "inputs": {name: {} for name in names}, **settings}
    engine, chances = Engine(Config.model_validate({"models": {"m": model}})), [0.0]
    for ts, row in zip(times.tolist(), values.tolist(), strict=True):
        events = engine.read("m", "e", {"ts": ts, **dict(zip(names, row, strict=True))})
        beliefs = [event.payload["beliefs"] for event in events if event.topic.endswith("/posterior")]
        chances.append(beliefs[-1]["anomalous"]["probs"]["yes"] if beliefs else chances[-1])
    return np.array(chances[1:])


def _squared_distances(values: np.ndarray) -> np.ndarray:
    centred = values - values[:LEARNING].mean(axis=0)
    precision = np.linalg.pinv(np.atleast_2d(np.corrcoef(centred[:LEARNING].T)))
    centred /= centred[:LEARNING].std(axis=0)
    return np.einsum("ti,ij,tj->t", centred, precision, centred)


def hotelling(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The median of five T², against twice its 99.9% limit."""
    count = values.shape[1]
    factor = count * (LEARNING**2 - 1) / (LEARNING * (LEARNING - count))
    limit = factor * f_distribution.ppf(0.999, count, LEARNING - count)
    return pl.Series(_squared_distances(values)).rolling_median(5, min_samples=1).to_numpy() > 2 * limit


def innovations(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """T² of AR(5) errors, averaged over 30 rows, against 1.5 times its most in learning."""
    errors = np.zeros_like(values)
    for column, series in enumerate(values.T):
        lags = np.lib.stride_tricks.sliding_window_view(series[:-1], 5)
        design = np.column_stack([lags, np.ones(len(lags))])
        weights = np.linalg.lstsq(design[: LEARNING - 5], series[5:LEARNING], rcond=None)[0]
        errors[5:, column] = series[5:] - design @ weights
    smoothed = lfilter(np.ones(30) / 30, 1, _squared_distances(errors))
    return smoothed > 1.5 * smoothed[:LEARNING].max()


METHODS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "tracker": track,
    "Smoothed AR(5) innovations": innovations,
    "Hotelling": hotelling,
}


def runs(flags: np.ndarray) -> np.ndarray:
    """Numbers each run of true flags from 1, and the rest 0."""
    return np.cumsum(flags & ~np.r_[False, flags[:-1]]) * flags


def hits(flags: np.ndarray, truth: np.ndarray) -> tuple[int, int]:
    """The faults in which an alarm is up, and the alarms that touch no fault."""
    return len(set(runs(truth)[flags]) - {0}), int(runs(flags).max()) - len(set(runs(flags)[truth]) - {0})


def reliability(chances: np.ndarray, truth: np.ndarray) -> None:
    for low, high in ((0, 0.15), (0.15, 0.5), (0.5, 0.9), (0.9, 1)):
        if (rows := (low < chances) & (chances <= high) & (chances != UNKNOWN)).any():
            print(
                f"  {rows.sum():,} rows at {low} to {high}: "
                f"said {chances[rows].mean():.2f}, were {truth[rows].mean():.2f}"
            )


def pump(folder: Path, methods: dict = METHODS) -> dict[str, tuple[float, float]]:
    """Each method's F1, and share of normal rows flagged."""
    tables, scores = [read_table(path) for path in sorted(folder.iterdir())], {}
    truths = [table.frame["anomaly"].to_numpy()[LEARNING:] > 0 for table in tables]
    truth = np.concatenate(truths)
    for name, method in methods.items():
        each = [method(table.times, table.frame[:, 1:9].to_numpy())[LEARNING:] for table in tables]
        noticed = sum((own > 0.5)[fault].any() for own, fault in zip(each, truths, strict=True))
        flags = (chances := np.concatenate(each)) > 0.5
        scores[name] = f1, false = (
            2 * (flags & truth).sum() / (flags.sum() + truth.sum()),
            flags[~truth].mean(),
        )
        print(f"pump, {name}: F1 {f1:.3f}, {false:.1%} of normal rows, {noticed} of {len(tables)} faults")
        if method is track:
            reliability(chances, truth)
    return scores


def temperature(folder: Path, methods: dict = METHODS) -> dict[str, tuple[int, float]]:
    """Each method's fault windows found, and the worse series' false alarms in two weeks."""
    faults, scores = pl.read_csv(folder / "faults.csv", try_parse_dates=True), {}
    faults = faults.with_columns(pl.col("start", "end").dt.epoch("s"))
    for name, method in methods.items():
        found, worst = 0, 0.0
        for series in ("ambient", "machine"):
            table = read_table(folder / f"{series}.csv.gz")
            times, windows = table.times, faults.filter(series=series).rows()
            truth = np.any([(start <= times) & (times <= end) for _, start, end in windows], axis=0)
            flags = (chances := method(times, table.frame.select("value").to_numpy())) > 0.5
            flags[:LEARNING] = False
            seen, false = hits(flags, truth)
            rate = false * 14 * DAY / np.diff(times)[LEARNING:][~truth[LEARNING + 1 :]].sum()
            found, worst = found + seen, max(worst, rate)
            print(
                f"{series}, {name}: {seen} of {len(windows)} windows, {false} false alarms "
                f"({rate:.2f} in two weeks), {flags[~truth].mean():.1%} of normal rows"
            )
            if method is track:
                reliability(chances, truth)
        scores[name] = found, worst
    return scores


def healthy_streams(times: np.ndarray, random: np.random.Generator) -> Iterator[tuple[str, np.ndarray]]:
    """Three sensors of each kind."""
    shape, hours = (len(times), 3), (times % DAY / HOUR)[:, None]

    def noise(memory: float = 0.0, sensors: int = 3) -> np.ndarray:
        return lfilter(
            [(1 - memory**2) ** 0.5], [1, -memory], random.normal(size=(len(times), sensors)), axis=0
        )

    yield "White noise", noise()
    yield "Student's t, ν = 3", random.standard_t(3, shape)
    yield "Lognormal, σ = 1.5", np.exp(1.5 * noise())
    yield "AR(1), 0.99", noise(0.99)
    yield "Random walk in noise", 0.05 * noise().cumsum(axis=0) + noise()
    yield "Daily wave", 5 * np.sin(hours / 24 * 2 * np.pi) + noise(0.8)
    yield "Working hours", 10 * ((hours >= 8) & (hours < 17) & (times[:, None] // DAY % 7 < 5)) + noise()
    yield "Slow and quantised", np.round(0.7 * noise(0.999))
    yield "On and off", (random.random(shape) < 0.02).cumsum(axis=0) % 2.0
    yield "Counters that wrap", random.poisson(3, shape).cumsum(axis=0) % 50_000.0
    yield "Rare counts", random.poisson(0.01, shape) * 1.0
    related = noise(0.95, 1) + 0.2 * noise()
    yield "Related, 60% missing", np.where(random.random(shape) < 0.6, np.nan, related)


def simulated() -> None:
    """The rate allows one alarm in each 30 days."""
    for gap, days, entities in ((HOUR, 360, 4), (MINUTE, 60, 2)):
        times, found = START + np.arange(0, days * DAY, gap), {}
        for seed in range(entities):
            for kind, values in healthy_streams(times, np.random.default_rng([seed, int(gap)])):
                found.setdefault(kind, []).append(track(times, values) > 0.5)
        print(f"Every {gap:g} s, where {entities * days * DAY / MONTH:.2g} alarms are allowed:")
        for kind, each in found.items():
            print(
                f"  {kind}: {sum(runs(own).max() for own in each)}, {np.mean(each):.1%} of rows", flush=True
            )


def others(folder: Path, office: Path) -> None:
    """Sets that the design was not made on. docs/evidence/accuracy.md says where each file is from."""
    plain = [(sorted(office.glob("data*.txt")), 4), ([folder / "testing.csv"], 26)]
    for paths, sensors in plain + [([path], 7) for path in sorted(folder.glob("ETTh*.csv"))]:
        tables = sorted(map(read_table, paths), key=lambda table: table.times[0])
        times = np.concatenate([table.times for table in tables])
        values = np.vstack([table.frame[:, 1 : 1 + sensors].cast(float).to_numpy() for table in tables])
        flags = track(times, values) > 0.5
        allowed = np.ptp(times) / MONTH
        print(
            f"{paths[0].name}: {runs(flags).max()} alarms, {allowed:.1f} allowed, {flags.mean():.1%} of rows"
        )
    totals = np.zeros(6)
    for table in map(read_table, sorted(folder.glob("data/*/*.csv"))):
        chances = track(table.times, table.frame.select("Value").cast(float).to_numpy())
        if (watched := np.flatnonzero(chances != UNKNOWN)).size:
            flags, truth = chances[watched] > 0.5, table.frame["Label"].to_numpy()[watched] > 0
            months = np.ptp(table.times[watched]) / MONTH
            totals += [*hits(flags, truth), runs(truth).max(), months, flags[~truth].sum(), (~truth).sum()]
    seen, false, faults, months, flagged, normal = totals
    print(
        f"Cloud: {seen:g} of {faults:g} faults, {false:g} false alarms, "
        f"{months:.0f} allowed, {flagged / normal:.1%} of rows"
    )
    healthy, *faulty = map(np.loadtxt, sorted(folder.glob("d??_te.dat")))
    times = START + 180 * np.arange(1920)  # Four days, of a plant with no cycle.
    flags = np.array([track(times, np.r_[healthy, run], learning=LEARNING) > 0.5 for run in faulty])
    during, before = flags[:, 1120:], flags[:, LEARNING:1120]
    print(
        f"Tennessee Eastman: {(during.mean(axis=1) > 0.1).sum()} of {len(faulty)} faults, "
        f"{during.mean():.0%} of faulty rows, {before.mean():.1%} of normal rows"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = os.environ.get("TRACKER_TEST_DATA", ROOT.parent / "shared" / "data")
    parser.add_argument(
        "--data", type=Path, default=default, help="the folder that holds pump/ and temperature/"
    )
    parser.add_argument(
        "--simulated", action="store_true", help="count alarms on healthy streams, for minutes"
    )
    parser.add_argument("--others", type=Path, help="a folder of other public sets, to score instead")
    options = parser.parse_args()
    if options.simulated:
        simulated()
    elif options.others:
        others(options.others, options.data / "occupancy")
    else:
        pump(options.data / "pump")
        temperature(options.data / "temperature")


if __name__ == "__main__":
    main()
