"""Fitted numbers and durations, as a config states them for people to read."""

import math

from tracker.base.times import DAY, HOUR, MINUTE
from tracker.config.model import ModelConfig

_UNITS = (("d", DAY), ("h", HOUR), ("min", MINUTE))


def rounded(number: float) -> float:
    """Four significant digits, which people can read and no data set outdoes."""
    return float(f"{number:.4g}")


def rounded_gaussian(mean: float, sd: float) -> dict[str, float]:
    """The mean keeps as many decimals as the spread."""
    return {"mean": round(mean, 3 - math.floor(math.log10(rounded(sd)))), "sd": rounded(sd)}


def duration(seconds: float) -> str:
    """Rounded, in the largest unit that it reaches."""
    unit, size = next(((u, s) for u, s in _UNITS if seconds >= s), ("s", 1))
    return f"{rounded(seconds / size):g}{unit}"


def exact_duration(seconds: float) -> str:
    """For a chain's period, at whose multiples since the epoch it steps."""
    unit, size = next(((u, s) for u, s in _UNITS if seconds >= s and 4 * seconds % s == 0), ("s", 1))
    return f"{seconds / size:.10g}{unit}"


def clock_settings(gap: float) -> dict[str, str]:
    """Lengthens the defaults by which an entity that reports every `gap` seconds would seem to be gone."""
    limits = {"stale_after": 3 * gap, "forget_after": 10 * gap}
    return {key: duration(s) for key, s in limits.items() if s > ModelConfig.model_fields[key].default}
