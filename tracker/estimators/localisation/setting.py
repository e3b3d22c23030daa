"""Where the kernels find each number of the config."""

import math
from typing import Any

import numpy as np

from tracker.estimators.localisation.config import RobotConfig
from tracker.numerics.types import Floats

SETTINGS: list[str] = []
"""The numbers of the config that the kernels read. The landmarks' `biases` follow them."""


def _places(section: str, names: str) -> range:
    SETTINGS.extend(f"{section}.{name}" for name in names.split())
    return range(len(SETTINGS) - len(names.split()), len(SETTINGS))


LAG, SPEED_GAIN, TURN_GAIN, TURN_SLIP = _places("motion", "lag speed_gain turn_gain turn_slip")
FORWARD_NOISE, SIDEWAYS_NOISE, VEER_NOISE = _places("motion", "forward_noise sideways_noise veer_noise")
TURN_NOISE, TURN_SHIFT, DRIFT, NOISE_RANGE = _places("motion", "turn_noise turn_shift drift noise_range")
SPEED_GAIN_SD, TURN_GAIN_SD, GYRO_BIAS_SD = _places("motion", "speed_gain_sd turn_gain_sd gyro_bias_sd")
LAG_SD, ACCELERATION, COASTING = _places("motion", "lag_sd acceleration coast")
DEPTH, RANGE_GAIN, RANGE_OFFSET, HEIGHT = _places("sightings", "range_is range_gain range_offset height")
RANGE_GAIN_SD, RANGE_SD, RANGE_SD_PER_METRE = _places(
    "sightings", "range_gain_sd range_sd range_sd_per_metre"
)
BEARING_SD, BEARING_OFFSET, MISREAD = _places("sightings", "bearing_sd bearing_offset outliers")
RSSI_AT_1M, PATH_LOSS, PATH_LOSS_SD, RSSI_SD = _places(
    "sightings", "rssi_at_1m path_loss path_loss_sd rssi_sd"
)
RANGE_BIAS_SD, RSSI_BIAS_SD, BIAS_METRES = _places("sightings", "range_bias_sd rssi_bias_sd bias_metres")
(SIGHTING_DELAY,) = _places("sightings", "delay")
FIX_SD, THETA_SD, FIX_DELAY, STRAYS = _places("fixes", "sd theta_sd delay outliers")
HEADING_SD, HEADING_OFFSET, VELOCITY_SD = _places("fixes", "heading_sd heading_offset velocity_sd")
SITE = len(SETTINGS)
"""The centre's x and y, and the width, of where a lost robot may be."""
ADAPTS = SITE + 3
"""Whether noises grow under strain. A fit turns that off, since it would excuse noises that are too small."""
FIRST_BIAS = ADAPTS + 1


def as_number(setting: Any) -> float:
    """A setting as the kernels read it."""
    return math.nan if setting is None else float(setting == "depth" if isinstance(setting, str) else setting)


def settings_of(config: RobotConfig, site: tuple[float, float, float]) -> Floats:
    """In the order of `SETTINGS`, and then the site and the biases."""
    places = (name.split(".") for name in SETTINGS)
    numbers = [as_number(getattr(getattr(config, section), key)) for section, key in places]
    return np.array([*numbers, *site, 1.0, *config.sightings.biases.values()])
