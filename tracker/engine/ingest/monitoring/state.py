"""What an entity stores of its inputs' behaviour. Times are on the entity's clock."""

import math

import msgspec


class InputRecord(msgspec.Struct, array_like=True, gc=False):
    """One input's."""

    ts: float = -math.inf
    """The stamp of its newest usable value."""
    value: float | str | None = None
    """That value, if it is a number or a short text."""
    credible: float | str | None = None
    former: float | str | None = None
    """The last two such values that were neither off scale nor repeats."""

    heard: float = -math.inf
    """Where its present gap began."""
    gap: float = 0.0
    """The usual one."""
    score: int = 0
    """Rises with each gap that is near the usual one, and falls with the others."""
    regular: bool = False
    gaps: int = 0
    """How many it has had."""
    pause: float = 0.0
    """The longest recent gap."""
    echo: str | None = None
    """The last state that it repeated."""
    heartbeat: bool = False
    """Whether it has repeated two states, and so reports more than their changes."""

    run: int = 0
    """How often the value has been repeated."""
    since: float = -math.inf
    """When that began."""
    changes: float = 0.0
    repeats: float = 0.0
    """Recent counts of each, before this run."""
    longest: float = 0.0
    """Of the recent runs."""
    grain: float = math.inf
    """Its smallest change, which shows how it rounds."""
    stuck_at: float | None = None
    """The value of the last run that was called stuck."""
    rested: bool = False
    """Whether a long run at 0 has ended by itself."""
    habit: float = 0.0
    """The run that is tolerated for a while, after such runs have ended by themselves more than once."""

    unusable: int = 0
    """How many of its values in a row could not be used."""
    strays: int = 0
    """How many in a row were off its scale."""


class Excursion(msgspec.Struct, array_like=True, gc=False):
    """Readings since a leap that looks like another unit, or an error code."""

    origin: float
    """The value before it."""
    low: float
    high: float
    count: int = 1


class Level(msgspec.Struct, array_like=True, gc=False):
    """Where an input has been, if its model sets it no bounds."""

    ts: float
    value: float
    least: float
    most: float
    low: float = math.inf
    high: float = -math.inf
    """Its range without the one value at each end, which may be an error code."""
    count: int = 1
    step: float = 0.0
    """Its largest recent change. Like those before, this leaves out excursions."""
    wild: list[float] = []
    """The different values that were refused since the last."""
    excursion: Excursion | None = None
    returned: bool = False
    """Whether an excursion with varying values has ended before."""
    shadow: float | None = None
    """From an excursion until its pull has faded, roughly where the filter stands."""


class InputHealth(msgspec.Struct, array_like=True, gc=False):
    """Every dict is keyed by input."""

    records: dict[str, InputRecord] = {}
    problems: dict[str, str] = {}
    """What is wrong now, in words."""
    due: float = math.inf
    """No input is overdue before this."""
    levels: dict[str, Level] | None = None
    rejections: int = 0
    """How many messages in a row had something refused."""

    def shift(self, seconds: float) -> None:
        self.due += seconds
        for record in self.records.values():
            record.ts += seconds
            record.heard += seconds
            record.since += seconds
        for level in (self.levels or {}).values():
            level.ts += seconds
