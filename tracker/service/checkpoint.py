"""Saves an engine to a state store."""

from collections.abc import AsyncIterator, Collection, Mapping
from typing import Any, NamedTuple, Protocol

from tracker.calibration import History
from tracker.engine import Config, Engine
from tracker.engine.edits.layouts import layouts
from tracker.engine.runtime import ModelRuntime
from tracker.service.configs import NO_RECORD, ConfigRecord


class Checkpoint(NamedTuple):
    """All that is stored of an engine at one position of its log, but for its entities and their history."""

    position: int
    cursor: dict[str, Any]
    """What the log needs to go on from there."""
    models: dict[str, tuple[dict[str, str], bytes]]
    """Each one's layout, and the state that belongs to no entity."""
    unfinished: bytes = b""
    """Work from up to that position which the stored models have yet to do; see `Unfinished`."""
    config: ConfigRecord = NO_RECORD
    """The last that the log had by then."""


class StateStore(Protocol):
    """Holds one engine's last checkpoint. A model that left the config keeps its part, for its return."""

    def open(self, config: Config) -> None:
        """Lets go of all that is loaded, to serve a fresh engine of this config."""

    def history(self, model: str) -> History:
        """A model's history, which each checkpoint stores too."""

    async def read(self) -> Checkpoint:
        """The last checkpoint, or else an empty one at position 0."""

    def amend(self, moves: Mapping[str, str | None], layouts: Mapping[str, dict[str, str]]) -> None:
        """After `read`: gives all that some models have stored to others, or drops it, and replaces layouts.

        Histories show that from `entities` on, but only the next `write` stores it.
        """

    def entities(self, models: Collection[str]) -> AsyncIterator[list[tuple[str, str, bytes]]]:
        """After `read`, once: the stored model, name and state of these models' entities, some at a time."""

    async def write(self, checkpoint: Checkpoint, runtimes: Mapping[str, ModelRuntime]) -> bool:
        """Stores it with the entities that changed, all or nothing. False if it may be tried again.

        A model that is not among `runtimes` may be at work meanwhile, and stays stored as it was.
        """


async def save(
    engine: Engine,
    store: StateStore,
    position: int,
    cursor: dict[str, Any],
    unfinished: bytes = b"",
    busy: Collection[str] = (),
    config: ConfigRecord = NO_RECORD,
) -> bool:
    """All but the `busy` models must stand still meanwhile. False if the store cannot be written now."""
    runtimes = {name: runtime for name, runtime in engine.runtimes.items() if name not in busy}
    present = layouts(engine.config)
    models = {name: (present[name], runtime.dump_shared()) for name, runtime in runtimes.items()}
    if written := await store.write(Checkpoint(position, cursor, models, unfinished, config), runtimes):
        for runtime in runtimes.values():
            runtime.changed.clear()
    return written
