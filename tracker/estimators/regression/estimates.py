"""Parses an estimate of a number."""

from tracker.errors import excerpt
from tracker.values import Number

_SPREAD = Number(0.0)


class EstimateParser:
    """A number, or a mean with its error's sd, as `[mean, sd]`. An sd of 0 stands for none."""

    form = "estimate"

    def __init__(self, low: float, high: float) -> None:
        self._mean = Number(low, high)

    def __call__(self, raw: object) -> list[float] | None:
        if isinstance(raw, dict) and "mean" not in raw:
            raise ValueError(f'expected a number, or one such as {{"mean": 3, "sd": 1}}, not {excerpt(raw)}')
        mean, sd = (raw["mean"], raw.get("sd")) if isinstance(raw, dict) else (raw, None)
        return None if (number := self._mean(mean)) is None else [number, _SPREAD(sd) or 0.0]
