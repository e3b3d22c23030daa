"""Saves an engine to a state store, and builds it again from there, whatever edits its models have had."""

import logging
from collections import Counter
from collections.abc import AsyncIterator, Collection, Mapping
from typing import Any, NamedTuple, Protocol

from tracker.calibration import History
from tracker.engine import Engine
from tracker.engine.runtime import ModelRuntime
from tracker.errors import TrackerError

log = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    """All that is stored of an engine at one position of its log, but for its entities and their history."""

    position: int
    cursor: dict[str, Any]
    """What the log needs to go on from there."""
    models: dict[str, tuple[dict[str, str], bytes]]
    """Each one's layout, and the state that belongs to no entity."""


class StateStore(Protocol):
    """Holds one engine's last checkpoint. A model that left the config keeps its part, for its return."""

    def history(self, model: str) -> History:
        """A model's history, which each checkpoint stores too."""

    async def read(self) -> Checkpoint:
        """The last checkpoint, or else an empty one at position 0."""

    def entities(self) -> AsyncIterator[list[tuple[str, str, bytes]]]:
        """After `read`: the model, name and state of each entity in the config's models, some at a time."""

    def discard(self, models: Collection[str]) -> None:
        """After `entities`: drops all that these have stored."""

    async def write(self, checkpoint: Checkpoint, runtimes: Mapping[str, ModelRuntime]) -> bool:
        """Stores it with the entities that changed, all or nothing. False if it may be tried again."""


async def save(engine: Engine, store: StateStore, position: int, cursor: dict[str, Any]) -> bool:
    """The engine must stand still meanwhile. False if the store cannot be written at present."""
    models = {name: (each.estimator.layout(), each.dump_shared()) for name, each in engine.runtimes.items()}
    if written := await store.write(Checkpoint(position, cursor, models), engine.runtimes):
        for runtime in engine.runtimes.values():
            runtime.changed.clear()
    return written


async def restore(engine: Engine, store: StateStore, *, discard: bool = False) -> tuple[Checkpoint, bool]:
    """Fills a fresh engine. Also says whether some model is not stored as the config now has it.

    If an edit leaves a model's states unusable, this raises, or with `discard` drops them.
    """
    checkpoint, runtimes = await store.read(), engine.runtimes
    stored = {name: each for name, each in checkpoint.models.items() if name in runtimes}
    edits = {name: _edits(layout, runtimes[name].estimator.layout()) for name, (layout, _) in stored.items()}
    incompatible = {
        name: reasons
        for name in stored
        if (
            reasons := [
                text for key, text in edits[name].items() if key not in runtimes[name].estimator.renewable
            ]
        )
    }
    for name, (_, shared) in stored.items():
        if name not in incompatible:
            runtimes[name].load_shared(shared)
        elif engine.partition:
            runtimes[name].load_numbering(shared)
    lost: Counter[str] = Counter()
    async for page in store.entities():
        for name, entity, state in page:
            if name in incompatible:
                lost[name] += 1
            elif discard or not incompatible:
                runtimes[name].load(entity, state)
    where = f" in partition {engine.partition.index} alone" if engine.partition else ""
    losses = [
        f"model {name!r} no longer fits its stored state ({'; '.join(reasons)}), so the beliefs of "
        f"{lost[name]:,} entities{where}, their history and the model's scores would be lost"
        for name, reasons in incompatible.items()
    ]
    if losses and not discard:
        raise TrackerError("\n".join([*losses, "undo the edit, or start once with --discard-state"]))
    for loss in losses:
        log.warning("%s", loss.replace("would be", "are"))
    store.discard(incompatible)
    for runtime in (runtimes[name] for name in stored if edits[name]):
        for entity in runtime.entities:
            runtime.entities[entity].timeline.convert_states(runtime.estimator.renew)
        runtime.changed.update(runtime.entities)
    layouts = {name: layout for name, (layout, _) in stored.items()}
    return checkpoint, layouts != {name: each.estimator.layout() for name, each in runtimes.items()}


def _edits(stored: dict[str, str], present: dict[str, str]) -> dict[str, str]:
    return {
        key: f"{key} was {value!r} and is {'now ' + repr(present[key]) if key in present else 'gone'}"
        for key, value in stored.items()
        if present.get(key) != value
    }
