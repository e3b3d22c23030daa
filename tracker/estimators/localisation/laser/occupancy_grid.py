"""Reads a ROS occupancy map: a YAML file and the image that it names."""

import hashlib
import warnings
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, model_validator

from tracker.base.documents import Document, File, Probability
from tracker.errors import Invalid, TrackerError
from tracker.estimators.capabilities import OccupancyGrid
from tracker.numerics.types import Mask, Singles

MAX_CELLS = 25_000_000

Coordinate = Annotated[float, Field(ge=-1e8, le=1e8)]


class _Description(BaseModel):
    """Other keys are ignored, since mapping tools add their own."""

    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    image: File
    resolution: float = Field(ge=0.001, le=10)
    origin: tuple[Coordinate, Coordinate, Coordinate]
    negate: bool = False
    occupied_thresh: Probability = 0.65
    free_thresh: Probability = 0.196
    mode: Literal["trinary", "scale", "raw"] = "trinary"

    @model_validator(mode="after")
    def _thresholds_ascend(self) -> Self:
        if self.free_thresh > self.occupied_thresh:
            raise Invalid(f"must not be above occupied_thresh, {self.occupied_thresh:g}", "free_thresh")
        return self


def _digest(path: Path) -> str:
    image = Document(path).validate(_Description).image
    return hashlib.sha256(path.read_bytes() + image.read_bytes()).hexdigest()


MapFile = Annotated[File, PlainSerializer(_digest, when_used="json")]
"""A map's YAML file. As JSON it is a digest of that file and its image."""


def read_occupancy_grid(path: Path) -> OccupancyGrid:
    """The map, cropped to the cells that are known."""
    described = Document(path).validate(_Description)
    shade, opaque = _read_image(described.image)
    if described.mode == "raw":
        occupancy, known = shade / 100, opaque & (shade <= 100)
    else:
        occupancy, known = shade / 255 if described.negate else 1 - shade / 255, opaque
    occupied = known & (occupancy > described.occupied_thresh)
    free = known & (occupancy < described.free_thresh)
    if described.mode == "trinary":
        # Map savers write 205 for unknown, which Nav2's usual free_thresh of 0.25 would make free.
        free &= shade != 205
    for name, cells in (("occupied", occupied), ("free", free)):
        if not cells.any():
            raise TrackerError(f"{path}: no cell of the map is {name}; check negate and the thresholds")
    rows, columns = (np.flatnonzero((occupied | free).any(axis=axis)) for axis in (1, 0))
    window = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    size = described.resolution
    corner = OccupancyGrid(occupied, free, size, described.origin).to_world(columns[0] * size, rows[0] * size)
    return OccupancyGrid(occupied[window].copy(), free[window].copy(), size, (*corner, described.origin[2]))


def _read_image(path: Path) -> tuple[Singles, Mask]:
    """Each pixel's shade from 0 to 255, and whether it is opaque, with the bottom row first."""
    from PIL import Image

    too_large = TrackerError(f"{path}: a map may have at most {MAX_CELLS:,} cells; coarsen or split it")
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path, formats=("PPM", "PNG", "BMP")) as image,
        ):
            if image.width * image.height > MAX_CELLS:
                raise too_large
            if image.mode.startswith("I"):
                shade = np.asarray(image, np.float32)[::-1] / np.float32(257)
                return shade, np.ones(shade.shape, bool)
            pixels = np.asarray(image.convert("RGBA"))[::-1]
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError, SyntaxError) as error:
        raise TrackerError(f"{path}: not a whole PGM, PNG or BMP image: {error}") from None
    return pixels[..., :3].mean(axis=2, dtype=np.float32), pixels[..., 3] == 255
