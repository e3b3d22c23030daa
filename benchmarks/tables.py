"""Times `tracker replay --out` on a long table, as a whole command, and finds its peak memory.

python -m benchmarks.tables [ROWS]
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from tests.rig import TRACKER

CONFIG = """
models:
  hmm:
    family: hmm
    variable: bearing
    states: [sound, worn]
    rates: {sound: {worn: 0.001}, worn: {sound: 0.01}}
    inputs:
      x: {gaussian: {sound: {mean: 0, sd: 1}, worn: {mean: 2, sd: 1}}}
  kalman:
    family: kalman
    components:
      x: {type: level, sd: 2, wander: 0.01, per: 1s}
    inputs:
      x: {sd: 1}
"""


def save_readings(path, rows, entities):
    """Each entity is read once a second."""
    ts, entity = np.divmod(np.arange(rows), entities)
    noise = np.random.default_rng(0).normal(size=rows).round(4)
    pl.DataFrame({"ts": 1_772_442_900 + ts, "entity": entity, "x": noise}).write_csv(path)


def cost(*arguments):
    """Seconds of processor time, and peak megabytes."""
    command = [*TRACKER, "replay", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def main(rows=1_000_000):
    print("| Model | Entities | `--out` | With `--smooth` |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        config, readings, out = (Path(folder, name) for name in ("tracker.yaml", "in.csv", "out.parquet"))
        config.write_text(CONFIG)
        for model, entities in (("hmm", 1000), ("kalman", 1)):
            arguments = config, readings, "--model", model, "--out", out, "--force"
            save_readings(readings, 10, 1)
            cost(*arguments, "--smooth")  # Compiles the kernels.
            save_readings(readings, rows, entities)
            costs = ["{:.0f} s, {:,.0f} MB".format(*cost(*arguments, *more)) for more in ([], ["--smooth"])]
            assert pl.scan_parquet(out).select(pl.len()).collect().item() == rows
            print(f"| `{model}` | {entities:,} | {' | '.join(costs)} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
