"""What the page reads from."""

from collections.abc import Iterable
from typing import Any, Protocol

from tracker.engine import Engine
from tracker.engine.partition.ownership import partition_of
from tracker.engine.runtime import ModelRuntime
from tracker.engine.state.entity import Entity


class Played(Protocol):
    """A file that is shown in place of live traffic; see `tracker.web.playback`."""

    def silence(self, entity: Entity) -> float:
        """How long an entity has been silent, by the file's clock."""

    def describe(self) -> dict[str, Any]: ...

    def past(self, model: str, name: str, span: float) -> list[Any]: ...


class Source(Protocol):
    """Its engines share one config, hold different entities, and are read only under `threads.locked`."""

    @property
    def engines(self) -> Iterable[Engine]:
        """Those that may be read now. One that is still recovering is left out."""

    @property
    def problem(self) -> str | None:
        """Why the source is not ready, if it is not."""

    @property
    def scope(self) -> str | None:
        """Where the engines hold only some entities: which, such as "partitions 0-3 of 8"."""

    @property
    def playback(self) -> Played | None: ...


class Missing(Exception):
    """What was asked for is not here. The text is shown to the user."""


def runtimes_of(source: Source, model: str) -> list[ModelRuntime]:
    """A model's runtime in each engine that is here. Raises `Missing` if there is none."""
    if runtimes := [engine.runtimes[model] for engine in source.engines if model in engine.runtimes]:
        return runtimes
    if source.scope and not any(source.engines):
        raise Missing("This node holds no partition at present. Try another node's page.")
    raise Missing("There is no such model.")


def find_entity(source: Source, model: str, name: str) -> tuple[ModelRuntime, Entity]:
    """Raises `Missing`, with where to look instead, if the entity is not here."""
    runtimes = runtimes_of(source, model)
    for runtime in runtimes:
        if (entity := runtime.entities.get(name)) is not None:
            return runtime, entity
    shares = [runtime.partition for runtime in runtimes if runtime.partition]
    if shares and not any(share.holds(name) for share in shares):
        raise Missing(
            f"This id belongs to partition {partition_of(name, shares[0].count)}, which is not on this node. "
            "Open the page of the node that holds it."
        )
    raise Missing(
        "Nothing is tracked here under this id. It may have been removed, or have sent nothing yet."
    )
