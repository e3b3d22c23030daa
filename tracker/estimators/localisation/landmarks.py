"""Reads a map of landmarks: a table with the columns id, x and y, in metres."""

from pathlib import Path

from tracker.errors import TrackerError
from tracker.estimators.localisation.sightings import landmark_id
from tracker.values import Number

MAX_LANDMARKS = 100_000
_COORDINATE = Number(-1e8, 1e8)


def read_landmarks(path: Path) -> dict[str, tuple[float, float]]:
    """Id → (x, y). A row may be repeated, but one id cannot stand in two places."""
    from tracker.tables import read_table

    table = read_table(path)
    if table.frame.height > MAX_LANDMARKS:
        raise TrackerError(f"{path}: a map may hold at most {MAX_LANDMARKS:,} landmarks")
    landmarks: dict[str, tuple[float, float]] = {}
    for row, (raw_id, *cells) in enumerate(zip(*map(table.column, ("id", "x", "y")), strict=True)):
        try:
            x, y = map(_COORDINATE, cells)
            if raw_id is None or x is None or y is None:
                raise ValueError("a landmark needs an id, x and y")
            if landmarks.setdefault(name := landmark_id(raw_id), (x, y)) != (x, y):
                raise ValueError(f"landmark {name} is already at {landmarks[name]}")
        except ValueError as error:
            raise table.error(row, str(error)) from None
    return landmarks
