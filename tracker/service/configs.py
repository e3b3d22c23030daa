"""The configs that a log refers to. A replay runs under that of its time, whatever the files say now."""

import asyncio
import logging
from functools import partial
from typing import Protocol

import msgspec

from tracker.engine import Config, Engine
from tracker.engine.config import unbundle_config
from tracker.errors import TrackerError
from tracker.service.threads import run_locked, unlocked

log = logging.getLogger(__name__)

KEPT = 4
"""The latest configs that a store and a process hold."""


class ConfigRecord(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """In a log: what follows is worked under this config."""

    number: int = 0
    """Rises along the log. A runner passes over a number that it has had."""
    fingerprint: str = ""
    at: float | None = None
    """The arrival time of its edits."""
    discard: bool = False
    """Whether stored state that does not fit it is to be dropped."""
    attempts: tuple[str, ...] = ()
    """In a checkpoint: the fingerprints of the latest changes of config that were begun and not ended."""


NO_RECORD = ConfigRecord()


class BundleStore(Protocol):
    """Holds the files of the latest configs, by fingerprint."""

    async def get(self, fingerprint: str) -> bytes | None: ...

    async def put(self, fingerprint: str, bundle: bytes) -> None:
        """Makes it the latest. Raises `TrackerError` if that cannot be written."""


class Configs:
    """Those that one process knows."""

    def __init__(self, store: BundleStore | None = None) -> None:
        self._store, self._finding = store, asyncio.Lock()
        self._loaded: dict[str, Config] = {}

    def remember(self, config: Config, fingerprint: str = "") -> None:
        """For one that is warmed up. A log may know it by another `fingerprint` than its own."""
        known = self._loaded.pop(fingerprint := fingerprint or config.fingerprint, config)
        self._loaded = dict([*self._loaded.items(), (fingerprint, known)][-KEPT:])

    async def keep(self, config: Config) -> None:
        """Lets other processes find it too, unless it has code or was not loaded from files."""
        if self._store and config.origin.bundle:
            await self._store.put(config.fingerprint, config.origin.bundle)
        self.remember(config)

    async def find(self, fingerprint: str) -> Config | None:
        """Warmed up. None if it was not stored, or if this release cannot load it."""
        if fingerprint in self._loaded or not (fingerprint and self._store):
            return self._loaded.get(fingerprint)
        async with self._finding:
            if fingerprint not in self._loaded and (bundle := await self._store.get(fingerprint)):
                try:
                    config = await run_locked(unlocked(partial(unbundle_config, bundle)))
                except TrackerError as error:
                    log.warning("the stored config %s cannot be loaded: %s", fingerprint, error)
                    return None
                # A later release may give the same files another fingerprint.
                self.remember(self._loaded.get(config.fingerprint) or await warmed_up(config), fingerprint)
            return self._loaded.get(fingerprint)


async def warmed_up(config: Config) -> Config:
    """Compiles its kernels on a thread."""
    await run_locked(unlocked(lambda: Engine(config).warm_up()))
    return config
