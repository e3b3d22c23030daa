"""Builds an engine again from a state store, whatever edits its config has had."""

import logging
from collections import Counter
from typing import NamedTuple

from tracker.engine import Engine, Event
from tracker.engine.edits.layouts import differences, layouts, misfits
from tracker.errors import TrackerError
from tracker.service.checkpoint import Checkpoint, StateStore

log = logging.getLogger(__name__)


class Restored(NamedTuple):
    """The store is as it was until the next checkpoint, so after a crash the edits are made again."""

    checkpoint: Checkpoint
    outdated: bool
    """Whether some model is not stored as the config now has it."""
    events: list[Event]
    """What the edits caused. These and the engine's forwards must be delivered before the next checkpoint."""
    left: dict[str, int]
    """How many entities each model leaves in the store that has now gone from the config."""


async def restore(
    engine: Engine, store: StateStore, *, discard: bool = False, at: float | None = None
) -> Restored:
    """Fills a fresh engine, and applies the config's edits at the arrival time `at`.

    If an edit leaves a model's states unusable, this raises, or with `discard` drops them.
    """
    checkpoint, runtimes = await store.read(), engine.runtimes
    stored = {name: each for name, each in checkpoint.models.items() if name in runtimes}
    before, present = {name: layout for name, (layout, _) in stored.items()}, layouts(engine.config)
    incompatible = misfits(before, engine.config)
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
    for runtime in (runtimes[name] for name in stored if differences(before[name], present[name])):
        for entity in runtime.entities:
            runtime.entities[entity].timeline.convert_states(runtime.estimator.renew)
        runtime.changed.update(runtime.entities)
    return Restored(checkpoint, before != present, [], {})
