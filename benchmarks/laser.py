"""Scores the `laser` scenario through the engine, on real recordings and in simulation.

python benchmarks/laser.py real|degraded|wean|simulated [--data DATA] [--seeds N]
python benchmarks/laser.py survey FOLDER     draws a map from the even-numbered scans
"""

import argparse
import gzip
import json
import math
import os
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import distance_transform_edt, label

from tracker.engine import Config, Engine, load_config
from tracker.estimators.capabilities import OccupancyGrid
from tracker.estimators.localisation.laser.occupancy_grid import read_occupancy_grid
from tracker.models.continuous import wrapped

ROOT = Path(__file__).parent.parent
SETTLING = 40
"""Scans that are not scored."""
RECOVERY = 30
SURE, WRONG, JUMP = 1.0, 2.0, 1.0
"""Metres: the largest sd of a belief that is sure, the error at which it misleads, and the least jump."""
POSE = ("x", "y", "theta")

Array = NDArray[np.float64]
Readings = list[dict[str, Any]]


def payloads(path: Path) -> Readings:
    with gzip.open(path) as lines:
        return [json.loads(line)["payload"] for line in lines]


def recording(folder: Path) -> tuple[Readings, Array]:
    truth = np.loadtxt(folder / "truth.csv", delimiter=",", skiprows=1, usecols=(2, 3, 4))
    return payloads(folder / "messages.jsonl.gz"), truth


def scenario(map_file: Path | None = None) -> Config:
    """The shipped scenario, with nothing changed but its map."""
    if map_file is None:
        return load_config(ROOT / "scenarios" / "laser")
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(ROOT / "scenarios" / "laser" / "tracker.yaml", folder)
        shutil.copy(map_file, Path(folder) / "map.yaml")
        for image in map_file.parent.glob("*.p[gn][mg]"):
            shutil.copy(image, folder)
        config = load_config(Path(folder))
        assert config.models["laser"].version
        return config


def replay(config: Config, readings: Readings, truth: Array, seed: int) -> dict[str, Array]:
    """For each scan: the error of position, whether each 90% interval covers the truth, and more."""
    engine, rows, last = Engine(config), [], None
    for reading, pose in zip(readings, truth, strict=True):
        started = time.process_time()
        events = engine.read("laser", f"robot-{seed}", reading)
        cost = time.process_time() - started
        (posterior,) = (event.payload for event in events if event.topic.endswith("/posterior"))
        beliefs = [posterior["beliefs"][name] for name in POSE]
        mean, low, high = np.transpose(
            [(b["mean"], b["quantiles"]["0.05"], b["quantiles"]["0.95"]) for b in beliefs]
        )
        pose = np.array([*pose[:2], mean[2] + wrapped(pose[2] - mean[2])])
        covered = np.mean((low <= pose) & (pose <= high))
        error, suspect = math.dist(mean[:2], pose[:2]), "suspect" in posterior["health"]
        sure = max(belief["sd"] for belief in beliefs[:2]) < SURE
        jump, last = last is not None and math.dist(mean[:2], last) > JUMP, mean[:2]
        rows.append((error, covered, suspect, cost, sure and not suspect and error > WRONG, jump))
    return dict(
        zip(("error", "covered", "suspect", "cost", "misled", "jump"), np.transpose(rows), strict=True)
    )


def erase_walls(map_file: Path, folder: Path, share: float, seed: int) -> Path:
    """A copy of a map in which this share of the square metres have lost their walls."""
    grid, rng = read_occupancy_grid(map_file), np.random.default_rng(seed)
    rows, columns = (np.indices(grid.free.shape) * grid.resolution).astype(int)
    tiles = rng.permutation(np.unique((rows * grid.free.shape[1] + columns)[grid.occupied]))
    erased = grid.occupied & np.isin(rows * grid.free.shape[1] + columns, tiles[: round(share * len(tiles))])
    return _save(
        folder, np.select([grid.free | erased, grid.occupied], [254, 0], 205), grid.resolution, grid.origin
    )


def block(readings: Readings, share: float, seed: int, held: int = 1) -> Readings:
    """Puts something 0.4 to 1.5 m away across this share of each scan, and moves it every `held` scans."""
    rng, blocked = np.random.default_rng(seed), []
    for index, reading in enumerate(readings):
        ranges = np.array(reading["scan"]["ranges"])
        count = round(share * len(ranges))
        if index % held == 0:
            first, distance = rng.integers(len(ranges) - count + 1), rng.uniform(0.4, 1.5)
        hidden = ranges[first : first + count]
        np.minimum(hidden, rng.normal(distance, 0.03, count), out=hidden)
        blocked.append(reading | {"scan": reading["scan"] | {"ranges": ranges.tolist()}})
    return blocked


def spoil(readings: Readings, truth: Array, noise: float, every: int) -> Readings:
    """Multiplies the error of each step of odometry by `noise`, and keeps one beam in `every`."""
    odom = np.array([[reading["odom"][name] for name in POSE] for reading in readings])
    real, said = _steps(truth), _steps(odom)
    poses = _integrate(real + noise * (said - real))
    spoilt = []
    for reading, pose in zip(readings, poses, strict=True):
        scan = reading["scan"]
        thinned = {"ranges": scan["ranges"][::every], "angle_increment": scan["angle_increment"] * every}
        spoilt.append(reading | {"odom": dict(zip(POSE, pose.tolist(), strict=True)), "scan": scan | thinned})
    return spoilt


def _steps(poses: Array) -> Array:
    moved = (np.diff(poses[:, 0]) + 1j * np.diff(poses[:, 1])) * np.exp(-1j * poses[:-1, 2])
    return np.column_stack([moved.real, moved.imag, wrapped(np.diff(poses[:, 2]))])


def _integrate(steps: Array) -> Array:
    theta = np.r_[0, steps[:, 2].cumsum()]
    place = np.r_[0, ((steps[:, 0] + 1j * steps[:, 1]) * np.exp(1j * theta[:-1])).cumsum()]
    return np.column_stack([place.real, place.imag, wrapped(theta)])


def cast(grid: OccupancyGrid, pose: Array, angles: Array, reach: float = 12.0) -> Array:
    """Ranges to the first occupied cell, or infinity, from a pose in metres along the map's own axes."""
    along = np.arange(0.005, reach, 0.01)
    ends = (pose[0] + 1j * pose[1] + np.exp(1j * (pose[2] + angles))[:, None] * along) / grid.resolution
    rows, columns = np.floor(ends.imag).astype(int), np.floor(ends.real).astype(int)
    height, width = grid.occupied.shape
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    hits = inside & grid.occupied[rows.clip(0, height - 1), columns.clip(0, width - 1)]
    return np.where(hits.any(axis=1), along[hits.argmax(axis=1)], np.inf)


def simulate(
    grid: OccupancyGrid, scans: int, seed: int, beams: int = 180, noise: float = 1.0, carried: int = -1
) -> tuple[Readings, Array]:
    """A robot that wanders 0.3 m between scans of 180°, and is carried off before scan `carried`.

    Ranges have 0.02 m of noise, and one in twenty is cut short. Odometry errs by `noise` times
    0.05 m and 0.05 rad for each √(metre + radian).
    """
    rng, size = np.random.default_rng(seed), grid.resolution
    regions = label(distance_transform_edt(np.pad(grid.free, 1))[1:-1, 1:-1] * size > 0.25)[0]
    roomy = regions == np.bincount(regions[regions > 0]).argmax()
    places, angles = (np.argwhere(roomy)[:, ::-1] + 0.5) * size, np.linspace(-np.pi / 2, np.pi / 2, beams)
    pose, poses, steps, all_ranges = np.zeros(3), [], [], []
    for index in range(scans):
        step = np.array([0.0, 0.0, 0.5])
        if index in (0, carried):
            pose, step = (
                np.r_[rng.choice(places) + rng.uniform(-size, size, 2) / 2, rng.uniform(-3, 3)],
                0 * step,
            )
        else:
            for turn in rng.normal(0, 1, 8) * np.linspace(0.1, 0.6, 8):
                path = pose[:2] + np.outer([0.1, 0.2, 0.3], [np.cos(pose[2] + turn), np.sin(pose[2] + turn)])
                cells = np.minimum((path[:, ::-1] / size).astype(int), np.subtract(roomy.shape, 1))
                if roomy[*cells.T].all():
                    step, pose = (
                        np.array([0.3 * np.cos(turn), 0.3 * np.sin(turn), turn]),
                        np.r_[path[-1], pose[2]],
                    )
                    break
            pose = pose + np.r_[0, 0, step[2]]
        steps.append(step + rng.normal(0, 0.05 * noise, 3) * np.sqrt(np.hypot(*step[:2]) + abs(step[2])))
        ranges = cast(grid, pose, angles) + rng.normal(0, 0.02, beams)
        all_ranges.append(np.where(rng.random(beams) < 0.05, ranges * rng.random(beams), ranges))
        poses.append((*grid.to_world(*pose[:2]), pose[2] + grid.origin[2]))
    scan = {"angle_min": angles[0].item(), "angle_increment": np.pi / (beams - 1), "range_max": 12.0}
    return [
        {
            "ts": 1e9 + index,
            "odom": dict(zip(POSE, odom, strict=True)),
            "scan": scan | {"ranges": ranges.tolist()},
        }
        for index, (odom, ranges) in enumerate(
            zip(_integrate(np.array(steps[1:])).tolist(), all_ranges, strict=True)
        )
    ], np.array(poses)


def _row(name: str, runs: list[dict[str, Array]], scored: slice, *more: str) -> None:
    error, covered, suspect, cost, misled, _ = (
        np.concatenate([run[key][scored] for run in runs]) for key in runs[0]
    )
    shares = (f"{np.mean(share):.1%}" for share in (error <= 0.3, covered, suspect, misled))
    print(
        "",
        name,
        f"{np.median(error):.3f}",
        *shares,
        f"{1e3 * cost.mean():.1f}",
        *more,
        "",
        sep=" | ",
        flush=True,
    )


def real(data: Path, seeds: int) -> None:
    readings, truth = recording(data / "laser")
    shipped, own = scenario(), scenario(data / "laser" / "map.yaml")
    shipped.models["laser"].warm_up()
    for name, config, given in [
        ("Shipped map", shipped, readings),
        ("The data's map", own, readings),
        ("The same, odometry errors doubled", own, spoil(readings, truth, 2, 1)),
        ("The same, doubled, 30 beams", own, spoil(readings, truth, 2, 6)),
    ]:
        _row(name, [replay(config, given, truth, seed) for seed in range(seeds)], np.s_[SETTLING + 1 :: 2])


def degraded(data: Path, seeds: int) -> None:
    readings, truth = recording(data / "laser")
    for name, held in [
        ("Walls erased, scans blocked at random", 1),
        ("The same, in one place throughout", 1000),
    ]:
        runs = []
        for seed in range(seeds):
            with tempfile.TemporaryDirectory() as folder:
                config = scenario(erase_walls(data / "laser" / "map.yaml", Path(folder), 0.2, seed))
            config.models["laser"].warm_up()
            runs.append(replay(config, block(readings, 0.25, seed, held), truth, seed))
        worst = min(np.mean(run["error"][SETTLING + 1 :: 2] <= 0.3) for run in runs)
        _row(name, runs, np.s_[SETTLING + 1 :: 2], f"worst seed {worst:.1%}")


def wean_run(folder: Path, number: int) -> tuple[Readings, Array]:
    """A run, and its reference where there is one, which has no headings. Elsewhere that is NaN."""
    readings = payloads(folder / f"run{number}.jsonl.gz")
    reference = np.full((len(readings), 3), np.nan)
    if (path := folder / f"reference{number}.csv").exists():
        table = np.loadtxt(path, delimiter=",", skiprows=1)
        reference[np.searchsorted([reading["ts"] for reading in readings], table[:, 0] - 1e-4), :2] = table[
            :, 1:
        ]
    return readings, reference


def wean(data: Path, seeds: int) -> None:
    config = scenario(data / "wean" / "map.yaml")
    config.models["laser"].warm_up()
    print("| Run | Seed | Within 1 m | Misled | Jumps | Without a notice | Suspect | ms a scan |")
    for number in (1, 2):
        readings, reference = wean_run(data / "wean", number)
        scored = np.isfinite(reference[:, 0])
        for seed in range(seeds):
            run = replay(config, readings, reference, seed)
            shares = [
                f"{each[scored].mean():.1%}" if scored.any() else ""
                for each in (run["error"] <= 1, run["misled"])
            ]
            jumps = int(run["jump"].sum()), int(run["jump"] @ (1 - run["suspect"]))
            rest = f"{run['suspect'].mean():.1%}", f"{1e3 * run['cost'].mean():.1f}"
            print("", number, seed, *shares, *jumps, *rest, "", sep=" | ", flush=True)


def solid(grid: OccupancyGrid) -> OccupancyGrid:
    """The building in which whatever is not free stops a beam."""
    return replace(grid, occupied=~grid.free)


def simulated(data: Path, seeds: int) -> None:
    for path in sorted(data.glob("maps/*/*.yaml")):
        config, grid = scenario(path), read_occupancy_grid(path)
        config.models["laser"].warm_up()
        for walls, world in [("not free", solid(grid)), ("occupied", grid)]:
            for beams, noise in [(180, 1), (45, 2)]:
                drives = (simulate(world, 115, seed, beams, noise, carried=80) for seed in range(seeds))
                runs = [replay(config, *made, seed) for seed, made in enumerate(drives)]
                found = sum(run["error"][80 + RECOVERY - 1 :].max() <= 0.3 for run in runs)
                name = f"{path.parent.name}, {walls}, {beams} beams, noise ×{noise}"
                _row(name, runs, np.s_[SETTLING:80], f"{found}/{seeds}")


def survey(data: Path, folder: Path, size: float = 0.05) -> None:
    """A cell is a wall if enough of the beams that reach it end there."""
    readings, truth = recording(data / "laser")
    corner = np.floor(truth[:, :2].min(axis=0)) - 5
    width, height = ((np.ceil(truth[:, :2].max(axis=0)) + 5 - corner) / size).astype(int)
    hits, passes = np.zeros((2, height, width))
    for reading, (x, y, theta) in zip(readings[::2], truth[::2], strict=True):
        scan = reading["scan"]
        ranges = np.array(scan["ranges"])
        directions = np.exp(
            1j * (theta + scan["angle_min"] + scan["angle_increment"] * np.arange(len(ranges)))
        )
        directions, ranges = directions[ranges < 20], ranges[ranges < 20]
        along = np.arange(0, 20, size)
        crossed = (directions[:, None] * along)[along < ranges[:, None] - 2 * size]
        for counts, points in ((hits, directions * ranges), (passes, crossed)):
            cells = np.floor((np.c_[points.real + x, points.imag + y] - corner) / size).astype(int)
            np.add.at(counts, tuple(cells[((cells >= 0) & (cells < (width, height))).all(axis=1)].T[::-1]), 1)
    _save(folder, np.select([hits > 0.3 * passes, passes > 0], [0, 254], 205), size, (*corner, 0))


def _save(folder: Path, shades: Array, size: float, origin: tuple[float, ...]) -> Path:
    Image.fromarray(shades[::-1].astype(np.uint8)).save(folder / "map.png", optimize=True)
    (folder / "map.yaml").write_text(
        f"image: map.png\nresolution: {size}\norigin: {[float(part) for part in origin]}\n"
        "negate: 0\noccupied_thresh: 0.65\nfree_thresh: 0.196\n"
    )
    return folder / "map.yaml"


def main() -> None:
    tasks = {task.__name__: task for task in (real, degraded, wean, simulated)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=[*tasks, "survey"])
    parser.add_argument("folder", nargs="?", type=Path, default=Path())
    data = os.environ.get("TRACKER_TEST_DATA", ROOT.parent / "shared" / "data")
    parser.add_argument("--data", type=Path, default=data)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.task == "survey":
        survey(arguments.data, arguments.folder)
        return
    if arguments.task != "wean":
        print(
            "| Case | Median error (m) | Within 0.3 m | Covered | Suspect | Misled | ms a scan | Recovered |"
        )
    tasks[arguments.task](arguments.data, arguments.seeds)


if __name__ == "__main__":
    main()
