"""Runs the product and its peers side by side, and prints a Markdown table of the ratios.

python -m benchmarks.speed [PART…]
"""

import argparse
import importlib
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.speed.measure import NoData

PARTS = (
    "service",
    "latency",
    "families",
    "replay",
    "scale",
    "startup",
    "hmm",
    "kalman",
    "equations",
    "particle",
    "laser",
    "inference",
    "sampling",
    "learning",
)
HEAD = "| Work | Time | Beside | Its time | Ratio | Target | Floor |\n|---|---|---|---|---|---|---|"


def duration(seconds):
    unit, size = next((u for u in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= u[1]), ("ns", 1e-9))
    return f"{figure(seconds / size)} {unit}"


def figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def line(row):
    ratio = f"{figure(row.ratio)}×" + ("" if row.ratio >= row.target else " (missed)")
    floor = f"{figure(row.ours / row.floor)}× {row.floor_name}" if row.floor else ""
    cells = (
        row.work,
        duration(row.ours),
        row.peer_name,
        duration(row.peer),
        ratio,
        f"{row.target:.2g}×",
        floor,
    )
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--data", type=Path, default=os.environ.get("TRACKER_TEST_DATA", "../shared/data"))
    parser.add_argument("--rows-only", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part {min(unknown)!r}")
    if options.rows_only:
        try:
            for row in importlib.import_module(f"benchmarks.speed.{options.parts[0]}").rows(options.data):
                print(line(row), flush=True)
        except NoData as error:
            print(f"{options.parts[0]}: rows left out, since {error}", file=sys.stderr)
        return
    print(HEAD, flush=True)
    # A process for each part, so that one peer's threads and memory do not weigh on the next.
    command = [sys.executable, "-m", "benchmarks.speed", "--rows-only", "--data", options.data]
    sys.exit(max([subprocess.run([*command, part]).returncode for part in options.parts or PARTS]))


if __name__ == "__main__":
    main()
