"""Fits the equations of docs/examples/uwb to a robot's messages alone, and scores them against a camera."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl

ROOT = Path(__file__).parent.parent


def tracker(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "tracker", *map(str, arguments)], check=True, capture_output=True)


def scores(beliefs: pl.DataFrame, truth: pl.DataFrame) -> str:
    rows = truth.sort("ts").join_asof(beliefs.sort("ts"), on="ts", strategy="nearest")
    squares = sum((rows[f"{name}.mean"] - rows[name]) ** 2 for name in "xy")
    covered = [rows[name].is_between(rows[f"{name}.q05"], rows[f"{name}.q95"]).mean() for name in "xy"]
    return f"RMSE {squares.mean() ** 0.5:.4f} m, 90% intervals cover {covered[0]:.1%} and {covered[1]:.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = os.environ.get("TRACKER_TEST_DATA", ROOT.parent / "shared" / "data")
    parser.add_argument("--data", type=Path, default=default, help="the folder that holds uwb/")
    parser.add_argument("--config", type=Path, help="a config to score as it is, in place of a fit")
    options = parser.parse_args()
    messages, truth = options.data / "uwb/messages.jsonl.gz", pl.read_csv(options.data / "uwb/truth.csv.gz")
    with tempfile.TemporaryDirectory() as folder:
        config, out = options.config or Path(folder, "tracker.yaml"), Path(folder, "beliefs.csv")
        if not options.config:
            tracker("fit", messages, "--from", ROOT / "docs/examples/uwb", "--out", config)
            print(config.read_text())
        print(f"{len(truth):,} positions, from an unknown start")
        for name, flags in (("Filtered", []), ("Smoothed", ["--smooth"])):
            tracker("replay", config, messages, "--out", out, "--force", *flags)
            print(f"{name}: {scores(pl.read_csv(out), truth)}")


if __name__ == "__main__":
    main()
