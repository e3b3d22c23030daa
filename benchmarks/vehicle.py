"""Scores the `vehicle` scenario through GPS outages, and with fixes alone against a tuned Kalman filter."""

import argparse
import json
import math
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from scipy.signal import lfilter

from tracker.engine import Config, load_config
from tracker.engine.ingest.recordings import read_recording
from tracker.engine.tabulation import Tabulation

ROOT = Path(__file__).parent.parent
START, PLACE = 1_767_225_600, (-33.9, 151.2)
FIX_SD = 3.0
"""The error that is added to each axis of a track, in metres."""
SETTLING = 10
"""Seconds at the start of a track that are not scored."""
GAITS = {"walking": (1.4, 0.7, 30), "cycling": (5.5, 1.0, 40), "driving": (15.0, 2.0, 40)}
"""Speed in m/s, acceleration along or across the path in m/s², and the mean seconds between manoeuvres."""
OUTAGES = {"car": (10, 40, (1.0, 0.01, 1.0)), "husky": (30, 60, (0.3, 0.005, 0.5))}
"""An outage's seconds, its period, and the plain EKF's noises, which were chosen on these same data."""

Readings = list[dict]


def metres_per_degree(lat: float) -> np.ndarray:
    """North and east, on WGS 84."""
    squash = 1 - 0.00669438 * math.sin(math.radians(lat)) ** 2
    across = math.radians(6_378_137 / math.sqrt(squash))
    return np.array([across * (1 - 0.00669438) / squash, across * math.cos(math.radians(lat))])


def beliefs(config: Config, runs: list[Readings], smooth: bool = False) -> list[pl.DataFrame]:
    """What `tracker replay --out` writes for each run."""
    tables = []
    with tempfile.TemporaryDirectory() as folder:
        recording, out = Path(folder, "run.jsonl"), Path(folder, "beliefs.parquet")
        topic = config.topics.of("sensors", next(iter(config.models)), "a")
        for run in runs:
            lines = (json.dumps({"topic": topic, "payload": each, "at": each["ts"]}) for each in run)
            recording.write_text("\n".join(lines))
            (tabulation := Tabulation(config, smooth=smooth)).write(recording, out)
            for note in tabulation.notes:
                print(f"  {note}")
            tables.append(pl.read_parquet(out).sort("ts"))
    return tables


def column(table: pl.DataFrame, part: str, truth: np.ndarray) -> np.ndarray:
    """Latitude and longitude at the times of `truth`, whose rows are (time, lat, lon)."""
    return np.column_stack(
        [np.interp(truth[:, 0], table["ts"], table[f"{it}.{part}"]) for it in ("lat", "lon")]
    )


def squared_errors(table: pl.DataFrame, truth: np.ndarray) -> np.ndarray:
    return (((column(table, "mean", truth) - truth[:, 1:]) * metres_per_degree(truth[0, 1])) ** 2).sum(axis=1)


def covers(table: pl.DataFrame, truth: np.ndarray) -> np.ndarray:
    return (column(table, "q05", truth) <= truth[:, 1:]) & (truth[:, 1:] <= column(table, "q95", truth))


def position(reading: dict) -> tuple[float, float, float]:
    gps = reading["gps"]
    return reading["ts"], gps.get("lat", gps.get("latitude")), gps.get("lon", gps.get("longitude"))


def car(data: Path) -> Readings:
    """Speed and yaw rate in every row, and the first new fix of each second."""
    readings, second, last = [], None, None
    for row in pl.read_csv(data / "drive/car.csv.gz", infer_schema_length=None).iter_rows(named=True):
        ts, place = row["millis"] / 1000, (row["latitude"], row["longitude"])
        readings.append({"ts": ts, "v": row["speed"] / 3.6, "omega": math.radians(row["yawrate"])})
        if place != last and int(ts) != second:
            readings[-1]["gps"], second = {"lat": place[0], "lon": place[1], "accuracy": row["epe"]}, int(ts)
        last = place
    return readings


def husky(data: Path) -> Readings:
    """As the types of the bag's topics imply."""
    messages = read_recording(data / "drive/husky.bag", load_config("vehicle"))
    return sorted((json.loads(each.payload) for each in messages), key=lambda each: each["ts"])


def withhold(readings: Readings, outage: float, period: float, delay: float) -> tuple[Readings, np.ndarray]:
    """The readings without the fixes of the last `outage` seconds of each period, and those fixes."""
    kept, withheld = [], []
    for reading in readings:
        elapsed = max(0.0, reading["ts"] - readings[0]["ts"] - delay)
        if "gps" in reading and elapsed % period >= period - outage:
            withheld.append(position(reading))
            reading = {key: value for key, value in reading.items() if key != "gps"}
        if len(reading) > 1:
            kept.append(reading)
    return kept, np.array(withheld)


def plain_ekf(run: Readings, noises: tuple[float, float, float], smooth: bool) -> pl.DataFrame:
    """East, north, heading, gyro bias and wheel scale, with a Rauch-Tung-Striebel smoother.

    `noises` are the sds of position and heading after a second, and of a fix. It is told its first heading.
    """
    fixes = np.array([position(each)[1:] for each in run if "gps" in each])
    origin, scale = fixes[0], metres_per_degree(fixes[0, 0])
    north, east = next(each for each in (fixes - origin) * scale if math.hypot(*each) > 6)
    x, P = np.array([0, 0, math.atan2(north, east), 0, 1]), np.diag([9, 9, 0.5, 1e-4, 1e-3])
    Q = np.diag([noises[0], noises[0], noises[1], 1e-5, 0]) ** 2
    v, omega, times, steps = 0.0, 0.0, [each["ts"] for each in run], []
    for reading, dt in zip(run, np.diff(times, prepend=times[0]), strict=True):
        ahead, F = v * dt * np.array([math.cos(x[2]), math.sin(x[2])]), np.eye(5)
        F[:2, 2], F[:2, 4], F[2, 3] = x[4] * ahead[::-1] * (-1, 1), ahead, -dt
        x, P = predicted = x + np.array([*x[4] * ahead, (omega - x[3]) * dt, 0, 0]), F @ P @ F.T + Q * dt
        v, omega = reading.get("v", v), reading.get("omega", omega)
        if "gps" in reading:
            K = P[:, :2] @ np.linalg.inv(P[:2, :2] + noises[2] ** 2 * np.eye(2))
            x, P = x + K @ (((position(reading)[1:] - origin) * scale)[::-1] - x[:2]), P - K @ P[:2]
        steps.append([x, P, F, *predicted])
    for step, (later, _, F, x, P) in zip(steps[-2::-1], steps[:0:-1], strict=True) if smooth else ():
        step[0] = step[0] + step[1] @ F.T @ np.linalg.solve(P, later - x)
    lat, lon = (origin + np.array([step[0][1::-1] for step in steps]) / scale).T
    return pl.DataFrame({"ts": times, "lat.mean": lat, "lon.mean": lon})


def outages(config: Config, readings: Readings, name: str, options: argparse.Namespace) -> None:
    """Each phase moves the outages later. The errors depend much on which turns fall into them."""
    outage, period, noises = OUTAGES[name]
    print(f"The {name}, with a {outage} s outage in each {period}: RMSE against the withheld fixes")
    delays = np.arange(options.phases) * period / options.phases
    runs, truths = zip(*(withhold(readings, outage, period, delay) for delay in delays), strict=True)

    def summary(tables: list[pl.DataFrame]) -> str:
        squares = list(map(squared_errors, tables, truths))
        each = ", ".join(f"{it.mean() ** 0.5:.2f}" for it in squares)
        return f"{np.concatenate(squares).mean() ** 0.5:.2f} m (by phase {each})"

    for kind in ("filtered", "smoothed")[: 1 if options.no_smoothing else 2]:
        began, tables = time.process_time(), beliefs(config, runs, kind == "smoothed")
        held, spent = np.concatenate(list(map(covers, tables, truths))), time.process_time() - began
        print(f"  {kind}: {summary(tables)}; 90% intervals hold {held.mean():.0%}; {spent:.1f} s")
        if options.ekf:
            print(f"    a plain EKF: {summary([plain_ekf(run, noises, kind == 'smoothed') for run in runs])}")


def wander(gait: str, seconds: int, random: np.random.Generator) -> np.ndarray:
    """Metres north and east at each second, along straights with corners, bends and stops."""
    cruise, push, between = GAITS[gait]
    step, place, heading, speed, track = 0.1, 0j, random.uniform(0, math.tau), cruise, []
    target, to_turn, sharpness, wait = cruise, 0.0, 1.0, 0.0
    for _ in range(round(seconds / step)):
        if not to_turn and not wait and random.random() < step / between * 2:
            kind, side = random.choice(["corner", "bend", "stop"]), random.choice([-1, 1])
            if kind == "stop":
                target, wait = 0.0, cruise / push + random.uniform(3, 20)
            elif kind == "corner":
                target, to_turn, sharpness = min(cruise, 5.0), side * math.pi / 2, 1.0
            else:
                to_turn, sharpness = side * random.uniform(0.2, 1.0), 0.3
        speed += np.clip(target - speed, -push * step, push * step)
        turn = 0.0
        if to_turn and speed <= target:
            turn = np.clip(to_turn, -(most := sharpness * min(1.0, push / max(speed, 0.1)) * step), most)
        busy = to_turn or wait
        heading, to_turn, wait = heading + turn, to_turn - turn, max(0.0, wait - step)
        if busy and not (to_turn or wait):
            target = cruise * random.uniform(0.8, 1.2)
        place += speed * step * np.exp(1j * heading)
        track.append((place.real, place.imag))
    return np.array(track[:: round(1 / step)])


def recorded_track(readings: Readings) -> np.ndarray:
    """A receiver's own track, in metres at each second, to stand as the truth."""
    fixes = np.array([position(each) for each in readings if "gps" in each])
    metres = (fixes[:, 1:] - fixes[0, 1:]) * metres_per_degree(fixes[0, 1])
    return np.column_stack(
        [np.interp(np.arange(fixes[0, 0], fixes[-1, 0]), fixes[:, 0], it) for it in metres.T]
    )


def gps_errors(count: int, memory: float, random: np.random.Generator) -> np.ndarray:
    """White, or with four fifths of the variance in a drift that is correlated over `memory` seconds."""
    white, shocks = random.normal(0, FIX_SD, (2, count, 2))
    if not memory:
        return white
    kept = math.exp(-1 / memory)
    shocks[1:] *= math.sqrt(1 - kept**2)
    return math.sqrt(0.2) * white + math.sqrt(0.8) * lfilter([1], [1, -kept], shocks, axis=0)


def best_constant_velocity(fixes: np.ndarray, truth: np.ndarray) -> float:
    """The least RMSE of Kalman filters over a grid of both noises. The arrays are (second, run, axis)."""
    grid = np.meshgrid(np.geomspace(1e-4, 1e3, 57), FIX_SD**2 * np.geomspace(1 / 16, 16, 9))
    q, r = (each.reshape(-1, 1, 1) for each in grid)
    x, v, xx, xv, vv, total = fixes[0] + 0 * q, 0.0, r, 0.0, 20.0**2, 0.0
    for second in range(1, len(fixes)):
        x, xx, xv, vv = x + v, xx + 2 * xv + vv + q / 3, xv + vv + q / 2, vv + q
        innovation, spread = fixes[second] - x, xx + r
        x, v = x + xx / spread * innovation, v + xv / spread * innovation
        xx, xv, vv = xx * r / spread, xv * r / spread, vv - xv**2 / spread
        total += (second >= SETTLING) * ((x - truth[second]) ** 2).sum(axis=2).mean(axis=1)
    return math.sqrt(total.min() / (len(fixes) - SETTLING))


def tracks(options: argparse.Namespace) -> Iterator[tuple[str, list[np.ndarray]]]:
    for gait in GAITS:
        yield (
            f"simulated {gait}",
            [wander(gait, 600, np.random.default_rng(it)) for it in range(options.seeds)],
        )
    yield "the Husky's track", [recorded_track(husky(options.data))] * options.seeds
    yield "the car's track", [recorded_track(car(options.data))] * options.seeds


def fixes_alone(config: Config, options: argparse.Namespace) -> None:
    print(f"  {'':20}{'errors':12}{'fixes':>7}{'tuned':>7}{'vehicle':>9}{'ratio':>7}{'90% holds':>11}")
    scale, stated = metres_per_degree(PLACE[0]), {"accuracy": options.accuracy} if options.accuracy else {}
    for number, (name, paths) in enumerate(tracks(options)):
        for errors, memory in (("white", 0), ("correlated", 60)):
            random, times = (
                np.random.default_rng([number, memory]),
                START + np.arange(len(paths[0]), dtype=float),
            )
            noisy = [path + gps_errors(len(path), memory, random) for path in paths]
            runs = [
                [
                    {"ts": ts, "gps": {"lat": lat, "lon": lon} | stated}
                    for ts, (lat, lon) in zip(times, PLACE + each / scale, strict=True)
                ]
                for each in noisy
            ]
            truths = [np.column_stack([times, PLACE + path / scale])[SETTLING:] for path in paths]
            tables = beliefs(config, runs)
            squares, covered = (list(map(score, tables, truths)) for score in (squared_errors, covers))
            fixes, truth = np.stack(noisy, axis=1), np.stack(paths, axis=1)
            raw = math.sqrt(((fixes - truth)[SETTLING:] ** 2).sum(axis=2).mean())
            ours, tuned = math.sqrt(np.mean(squares)), best_constant_velocity(fixes, truth)
            print(
                f"  {name:20}{errors:12}{raw:7.2f}{tuned:7.2f}{ours:9.2f}"
                f"{ours / tuned:7.2f}{np.mean(covered):11.0%}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = os.environ.get("TRACKER_TEST_DATA", ROOT.parent / "shared" / "data")
    parser.add_argument("parts", nargs="*", help="any of car, husky and fixes; by default all")
    parser.add_argument("--data", type=Path, default=default, help="the folder that holds drive/")
    parser.add_argument("--config", default="vehicle", help="a config to score in place of the scenario")
    parser.add_argument("--phases", type=int, default=4, help="how many placings of the outages to pool")
    parser.add_argument("--ekf", action="store_true", help="also run a plain EKF through the outages")
    parser.add_argument("--no-smoothing", action="store_true")
    parser.add_argument("--seeds", type=int, default=2, help="the runs of each track with fixes alone")
    parser.add_argument(
        "--accuracy", type=float, default=FIX_SD, help="what those fixes state; 0 for nothing"
    )
    options = parser.parse_args()
    config, parts = load_config(options.config), options.parts or ["car", "husky", "fixes"]
    if unknown := set(parts) - {"car", "husky", "fixes"}:
        parser.error(f"unknown parts: {', '.join(unknown)}")
    for name, read in (("car", car), ("husky", husky)):
        if name in parts:
            outages(config, read(options.data), name, options)
    if "fixes" in parts:
        print(f"Fixes alone at 1 Hz, with errors of {FIX_SD:g} m on each axis: RMSE in metres")
        fixes_alone(config, options)


if __name__ == "__main__":
    main()
