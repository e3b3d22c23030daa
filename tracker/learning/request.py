"""What a user asks of a fit. Each family reads the options that it has a use for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tracker.errors import TrackerError


@dataclass(frozen=True, kw_only=True)
class Request:
    label: str | None = None
    """The column of true states."""
    variable: str | None = None
    """The belief's name; by default the label's."""
    states: Sequence[str] | None = None
    inputs: Sequence[str] | None = None
    start: Mapping[str, Any] | None = None
    """One model's section of a config, to start from."""
    fixed: Sequence[str] = ()
    """Patterns for the paths in `start` that keep their numbers."""
    horizon: float | None = None
    """Seconds ahead at which forecasts count too."""
    sensors: Mapping[str, str] | None = None
    """Column → its sensor model, where the one chosen from its values is wrong."""
    ngrams: int | None = None
    min_count: int | None = None
    max_terms: int | None = None
    restarts: int | None = None
    network: Path | str | None = None
    """A network file, whose arcs and kinds of node are kept."""
    require: Sequence[str] = ()
    """Arcs, each as `PARENT:CHILD`; so is `forbid`."""
    forbid: Sequence[str] = ()
    max_parents: int | None = None
    score: str | None = None
    bins: int | None = None
    prior: float | None = None
    """Imaginary rows for each of a network's distributions."""
    seed: int = 0
    progress: Callable[[str], None] = lambda message: None

    def need_label(self, family: str) -> str:
        if self.label is None:
            raise TrackerError(
                f"the family {family!r} learns from true states; name their column with --label"
            )
        return self.label

    def refuse(self, fit: str, *options: str) -> None:
        """Raises if one of these options was given, so that none is silently ignored."""
        for option in options:
            if getattr(self, option):
                flag = {"start": "from", "sensors": "sensor"}.get(option, option).replace("_", "-")
                raise TrackerError(f"--{flag} has no use in {fit}")
