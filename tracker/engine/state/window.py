"""How far back one model's entities can rewind for a late reading."""

from collections.abc import Iterable
from functools import cached_property

from tracker.base.packing import pack
from tracker.engine.observers import TimelineObserver
from tracker.estimators.stepper import Stepper

CHECKPOINT_EVERY = 8
MAX_CHECKPOINTS = 16
MAX_STAMPS = 500_000
MAX_BYTES = 2**27


class Window:
    """A count of readings and each input's `lateness` are promised. `window_time` holds while it is cheap."""

    def __init__(
        self, stepper: Stepper, most_bytes: int, grace: float, observer: TimelineObserver | None
    ) -> None:
        self.observer = observer
        self.stepper, estimator = stepper, stepper.estimator
        self.readings = estimator.config.window
        self.most_bytes = most_bytes
        self.ceiling = max(MAX_BYTES, most_bytes)
        """The bytes of an entity's readings past which the oldest go, even if they are promised."""
        self.stamp_bytes = self.ceiling // (2 * CHECKPOINT_EVERY)
        """Those at which one stamp is full, since the stamps after the last checkpoint always stay."""
        self._seconds = estimator.config.window_time
        self.grace = grace
        """In a partition, the seconds for which a `Reserve` keeps what leaves the window."""
        self._lateness = {name: source.config.lateness for name, source in estimator.inputs.items()}
        self._longest = max(self._lateness.values(), default=0.0)
        self._needed = MAX_CHECKPOINTS if self._longest else self.readings // CHECKPOINT_EVERY + 2

    def lateness_of(self, inputs: Iterable[str]) -> float:
        """How late a reading of these may be, however many have followed it."""
        return max([self._seconds, *(self._lateness.get(name, 0.0) for name in inputs)])

    def promises(self, ts: float, newest: float, newer: int) -> bool:
        """Whether a reading may still come for a time that so many newer ones follow."""
        return newer <= self.readings or (ts >= newest - self._longest and newer < MAX_STAMPS)

    def affords(self, ts: float, newest: float, reading_bytes: int) -> bool:
        """Whether `window_time` keeps a time too. Half of its bytes are for readings, and half for states."""
        return ts >= newest - self._seconds and 2 * reading_bytes < self.most_bytes and self._spare > 0

    def checkpoints_for(self, stamps: int) -> int:
        """Beyond those that are promised, one for each doubling of the stamps that are kept."""
        return min(
            self._needed + (stamps // (self.readings + CHECKPOINT_EVERY)).bit_length(), self.checkpoints
        )

    @cached_property
    def state_bytes(self) -> int:
        return len(pack(self.stepper.estimator.start()))

    @cached_property
    def checkpoints(self) -> int:
        """The most that an entity keeps."""
        return min(self._needed + self._spare, MAX_CHECKPOINTS)

    @cached_property
    def _spare(self) -> int:
        return self.most_bytes // (2 * self.state_bytes) if self._seconds else 0
