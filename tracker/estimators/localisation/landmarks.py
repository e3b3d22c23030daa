"""Reads a map of landmarks: a table with the columns id, x and y, in metres."""

from pathlib import Path

from tracker.errors import TrackerError, excerpt
from tracker.values import Number

MAX_LANDMARKS = 100_000
MAX_ID_LENGTH = 100
_COORDINATE = Number(-1e8, 1e8)


def landmark_id(raw: object) -> str:
    """One spelling for each id, so that 7, 7.0 and "007" name the same landmark."""
    text = str(raw).strip().casefold()
    if not isinstance(raw, str | int | float) or len(text) > MAX_ID_LENGTH:
        raise ValueError(
            f"{excerpt(raw)} is not a landmark id: a number, or up to {MAX_ID_LENGTH} characters"
        )
    whole, _, fraction = text.partition(".")
    return str(int(whole)) if whole.isdecimal() and not fraction.strip("0") else text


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
