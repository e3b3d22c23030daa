"""The settings under `robot.laser`."""

from pydantic import Field

from tracker.base.documents import Section


class LaserConfig(Section):
    """How scans are laid over the map."""

    sd: float = Field(default=0.03, ge=1e-3, le=1)
    """The least error of a range. Half a cell of the map is added to it, in quadrature, and each robot learns
    how much more there is."""
    beams: int = Field(default=90, ge=4, le=2000)
    """The most returns used from one scan."""
    independent_beams: float = Field(default=20, gt=0)
    """How many independent beams a scan is worth. A repeat from one spot counts in part, by the `fresh_after`
    settings of `sightings`."""
    outliers: float = Field(default=0.1, ge=1e-3, lt=1)
    """The share of beams that usually miss the map. `fit` is measured against it, and each robot learns the
    share at its own site, starting from it."""
