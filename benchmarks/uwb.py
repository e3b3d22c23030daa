"""Fits a robot among ultra-wideband anchors, and scores it against a camera.

The `uwb` scenario is fitted to the first half of the log and scored on the second. The equations of
docs/examples/uwb are fitted to all the messages, with no truth.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl

ROOT = Path(__file__).parent.parent


def tracker(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "tracker", *map(str, arguments)], check=True, capture_output=True)


def scores(beliefs: pl.DataFrame, truth: pl.DataFrame) -> tuple[float, float, float]:
    """The RMSE, and the coverage of x and of y."""
    rows = truth.sort("ts").join_asof(beliefs.sort("ts"), on="ts", strategy="nearest")
    squares = sum((rows[f"{name}.mean"] - rows[name]) ** 2 for name in "xy")
    covered = [rows[name].is_between(rows[f"{name}.q05"], rows[f"{name}.q95"]).mean() for name in "xy"]
    return squares.mean() ** 0.5, *covered


def show(title: str, config: Path, messages: Path, truth: pl.DataFrame, out: Path) -> None:
    print(f"{title}: {len(truth):,} positions")
    for name, flags in (("filtered", []), ("smoothed", ["--smooth"])):
        tracker("replay", config, messages, "--out", out, "--force", *flags)
        rmse, x, y = scores(pl.read_csv(out), truth)
        print(f"  {name}: RMSE {rmse:.4f} m, 90% intervals cover {x:.1%} and {y:.1%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = os.environ.get("TRACKER_TEST_DATA", ROOT.parent / "shared" / "data")
    parser.add_argument("--data", type=Path, default=default, help="the folder that holds uwb/")
    parser.add_argument(
        "--config", type=Path, help="a config to score on the second half, in place of the fits"
    )
    options = parser.parse_args()
    messages, true = options.data / "uwb/messages.jsonl.gz", options.data / "uwb/truth.csv.gz"
    lines, truth = gzip.decompress(messages.read_bytes()).splitlines(keepends=True), pl.read_csv(true)
    later = truth.filter(pl.col("ts") >= json.loads(lines[len(lines) // 2])["payload"]["ts"])
    with tempfile.TemporaryDirectory() as folder:
        config, out, half = (Path(folder, name) for name in ("tracker.yaml", "beliefs.csv", "half.jsonl"))
        if options.config:
            show("The second half", options.config, messages, later, out)
            return
        half.write_bytes(b"".join(lines[: len(lines) // 2]))
        start = ROOT / "scenarios/uwb/start.yaml"
        show("The second half, with no fit", start, messages, later, out)
        for title, flags in (("with truth", ["--truth", true]), ("without truth", [])):
            tracker("fit", half, "--from", start, "--out", config, "--force", *flags)
            show(f"The second half, fitted to the first {title}", config, messages, later, out)
        tracker("fit", messages, "--from", ROOT / "docs/examples/uwb", "--out", config, "--force")
        show("All of it, by equations fitted without truth", config, messages, truth, out)


if __name__ == "__main__":
    main()
