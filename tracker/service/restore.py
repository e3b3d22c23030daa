"""Builds an engine again from a state store, whatever edits its config has had."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from graphlib import TopologicalSorter
from typing import NamedTuple

from msgspec.structs import replace

from tracker.calibration import LabelScorer
from tracker.engine import Engine, Event
from tracker.engine.edits.edit import Edit
from tracker.engine.edits.layouts import layouts, misfits, settings_in, sources, with_settings
from tracker.engine.edits.settings import Settings, assumed_settings
from tracker.engine.edits.withdrawal import Withdrawal
from tracker.engine.ingest.chains import find_chains
from tracker.engine.partition.channel import stored_aggregator
from tracker.engine.runtime import unpack_entity, unpack_shared
from tracker.errors import TrackerError
from tracker.service.checkpoint import Checkpoint, StateStore
from tracker.service.lanes import SLICE
from tracker.service.threads import run_locked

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
    engine: Engine,
    store: StateStore,
    checkpoint: Checkpoint | None = None,
    *,
    discard: bool = False,
    at: float | None = None,
) -> Restored:
    """Fills a fresh engine, and applies the config's edits at the arrival time `at`.

    Give the `checkpoint` if it has just been read. If an edit leaves a model's states unusable, this raises,
    or with `discard` drops them.
    """
    checkpoint = checkpoint or await store.read()
    plan = _Plan(engine, checkpoint)
    if plan.misfits and not discard:
        lost = Counter([model async for page in store.entities(plan.misfits) for model, _, _ in page])
        raise TrackerError(
            "\n".join([*plan.losses(lost), "undo the edit, or start once with --discard-state"])
        )

    store.amend(plan.moves, plan.leaving)
    plan.load_shared()
    counts: Counter[str] = Counter()
    async for page in store.entities({*plan.heirs, *plan.misfits, *plan.leaving}):
        for model, name, state in page:
            counts[model] += 1
            plan.load(model, name, state)
    for loss in plan.losses(counts):
        log.warning("%s", loss.replace("would be", "are"))

    if outdated := plan.outdated:
        await _work_through(engine, plan.apply(at))
    events = [*plan.withdrawn, *(event for each in engine.runtimes.values() for event in each.lane.take())]
    return Restored(checkpoint, outdated, events, {model: counts[model] for model in plan.leaving})


class _Plan:
    """What becomes of each stored model. The dicts are keyed by the names that the store has."""

    def __init__(self, engine: Engine, checkpoint: Checkpoint) -> None:
        self._engine, config = engine, engine.config
        self._layouts = {model: layout for model, (layout, _) in checkpoint.models.items()}
        self._shared = {model: shared for model, (_, shared) in checkpoint.models.items()}
        self._sources = sources(self._layouts, config)
        self.misfits = misfits(self._layouts, config)
        self.heirs = {
            source: engine.runtimes[name]
            for name, source in self._sources.items()
            if source not in self.misfits
        }
        self._settings = {model: self._settings_of(model) for model in self._layouts}
        self.moves: dict[str, str | None] = dict.fromkeys(self.misfits)
        self.moves |= {model: heir.model for model, heir in self.heirs.items() if heir.model != model}
        self.leaving = {
            model: with_settings(self._layouts[model], replace(settings, withdrawn=True))
            for model, settings in self._settings.items()
            if not (model in self.heirs or model in self.misfits or settings.withdrawn)
        }
        present = layouts(config)
        edited = any(self._layouts.get(name) != layout for name, layout in present.items())
        self.outdated = edited or bool(self.moves or self.leaving)
        self.withdrawn: list[Event] = []
        """These go out first, since what follows may be on the same topics."""
        published = [model for model, settings in self._settings.items() if not settings.withdrawn]
        self._withdrawals = {model: self._withdrawal(model) for model in published if self.outdated}

    def losses(self, counts: Mapping[str, int]) -> list[str]:
        partition = self._engine.partition
        where = f" in partition {partition.index} alone" if partition else ""
        return [
            f"model {model!r} no longer fits its stored state ({'; '.join(reasons)}), so the beliefs of "
            f"{counts[model]:,} entities{where}, their history and the model's scores would be lost"
            for model, reasons in self.misfits.items()
        ]

    def load_shared(self) -> None:
        for name, source in self._sources.items():
            runtime = self._engine.runtimes[name]
            if source in self.heirs:
                runtime.load_shared(self._shared[source])
            if self._engine.partition:
                # The other partitions know the forwards of whichever model ran last by their numbers.
                ran = name if name in self._withdrawals else source
                if ran in self.misfits:
                    runtime.load_numbering(self._shared[ran])
                channel = runtime.channel
                channel.aggregator = self._aggregator(source)
                if ran != name:
                    channel.keep_name(ran)
                channel.former_names = sorted(set(channel.former_names) - self._engine.runtimes.keys())
                self._engine.receive_under(channel.former_names, name)

    def load(self, model: str, name: str, state: bytes) -> None:
        if heir := self.heirs.get(model):
            heir.load(name, state)
        if withdrawal := self._withdrawals.get(model):
            withdrawal.of_entity(name, heir.entities[name] if heir else unpack_entity(state))

    def apply(self, at: float | None) -> Iterator[None]:
        config, partition = self._engine.config, self._engine.partition
        for model, withdrawal in self._withdrawals.items():
            if not partition or partition.index == self._aggregator(model):
                withdrawal.of_scores()
        if not (partition and partition.index):
            former = {self._settings[model].topics["status"] for model in self._withdrawals}
            self.withdrawn += [Event(topic, None, True) for topic in sorted(former - {config.topics.status})]
        edits = {
            heir.model: Edit(heir, model, self._layouts[model], self._settings[model])
            for model, heir in self.heirs.items()
        }
        order = TopologicalSorter[str](dict.fromkeys(edits, ()))
        for (feeder, fed), inputs in find_chains(config.models).items():
            if feeder in edits and fed in edits:
                edits[fed].feeders.append((edits[feeder], inputs))
                order.add(fed, feeder)
        for name in order.static_order():
            yield from edits[name].apply(at)

    def _settings_of(self, model: str) -> Settings:
        if settings := settings_in(self._layouts[model]):
            return settings
        version = LabelScorer.version_of(unpack_shared(self._shared[model]).scorer)
        name = self.heirs[model].model if model in self.heirs else model
        return assumed_settings(self._engine.config, name, version)

    def _withdrawal(self, model: str) -> Withdrawal:
        heir = self.heirs.get(model)
        why = "its model was removed" if model in self.leaving else "its model's state was discarded"
        why = f"its model was renamed to {heir.model}" if heir else why
        return Withdrawal(model, self._settings[model], heir, why, self.withdrawn)

    def _aggregator(self, model: str) -> int:
        assert self._engine.partition
        return stored_aggregator(model, unpack_shared(self._shared[model]).channel, self._engine.partition)


async def _work_through(engine: Engine, steps: Iterator[None]) -> None:
    """In slices on a thread, since a step may be long, or have to wait for archived history."""

    def work() -> bool:
        ends = time.perf_counter() + SLICE
        return any(time.perf_counter() > ends for _ in steps)

    threaded, unfinished = any(runtime.entities for runtime in engine.runtimes.values()), True
    while unfinished:
        unfinished = await run_locked(work) if threaded else work()
        await asyncio.sleep(0)
