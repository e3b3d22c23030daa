"""Scores the `battery` scenario on the drive cycles that it was not fitted to, from an unknown charge."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from tracker.engine import Engine, load_config

ROOT = Path(__file__).parent.parent
NAMES = ("DST", "US06", "FUDS")
FULL, EMPTY = 3.5, 2.005
"""Volts: above the first at rest, and below the second under load."""


def drive_cycles(folder: Path) -> dict[str, pl.DataFrame]:
    """Each from the end of the rest after a charge to the cut-off. `soc` counts coulombs from 1 to 0."""
    time, step_time, current, voltage = pl.read_csv(folder / "battery/a123.csv.gz").to_numpy().T
    steps = np.flatnonzero(np.diff(step_time) < 0) + 1
    starts = [row for row in steps if current[row - 1] == 0 and voltage[row - 1] > FULL]
    cycles = {}
    for name, start in zip(NAMES, starts, strict=True):
        rows = slice(start, start + np.argmax(voltage[start:] < EMPTY) + 1)
        drawn = np.append(0.0, np.cumsum(np.diff(time[rows]) * (current[rows][1:] + current[rows][:-1])))
        columns = {"time": time[rows] - time[start], "current": current[rows], "voltage": voltage[rows]}
        cycles[name] = pl.DataFrame(columns | {"soc": 1 - drawn / drawn[-1]})
    return cycles


def score(config: Path, cycle: pl.DataFrame) -> tuple[float, float]:
    """The RMSE of `soc`, and the share of rows that its 90% interval holds."""
    engine, errors, covered = Engine(load_config(config)), [], []
    for ts, current, voltage, soc in cycle.iter_rows():
        events = engine.read("battery", "cell", {"ts": ts, "current": current, "voltage": voltage})
        belief = next(e.payload for e in events if e.topic.endswith("/posterior"))["beliefs"]["soc"]
        errors.append(belief["mean"] - soc)
        covered.append(belief["quantiles"]["0.05"] <= soc <= belief["quantiles"]["0.95"])
    return float(np.sqrt(np.mean(np.square(errors)))), float(np.mean(covered))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = os.environ.get("TRACKER_TEST_DATA", ROOT.parent / "shared" / "data")
    parser.add_argument("--data", type=Path, default=default, help="the folder that holds battery/")
    parser.add_argument("--config", type=Path, default=ROOT / "scenarios/battery/tracker.yaml")
    parser.add_argument("--fit", action="store_true", help="first write that config, by a fit to DST")
    options = parser.parse_args()
    cycles = drive_cycles(options.data)
    if options.fit:
        with tempfile.TemporaryDirectory() as folder:
            cycles["DST"].write_csv(table := Path(folder, "dst.csv"))
            command = ["fit", table, "--from", ROOT / "scenarios/battery/start.yaml", "--label", "soc"]
            command += ["--fixed", "sd"]
            subprocess.run(
                [sys.executable, "-m", "tracker", *command, "-o", options.config, "--force"], check=True
            )
    print(f"{'Cycle':6} {'Joined at':>9} {'RMSE':>7} {'90% coverage':>13}")
    for name in NAMES[1:]:
        for charge in (1.0, 0.75, 0.5, 0.25):
            rows = cycles[name][int(np.argmax(cycles[name]["soc"].to_numpy() <= charge)) :]
            error, coverage = score(options.config, rows)
            print(f"{name:6} {charge:9.0%} {error:7.2%} {coverage:13.1%}")


if __name__ == "__main__":
    main()
