"""Changes the config of a running process: loads it, checks it, and has it put in the log.

Until then the old config runs on undisturbed, and it stays if the new one is refused.
"""

import asyncio
import gc
import logging
from functools import partial
from typing import Protocol

from tracker.config.limits import Metrics
from tracker.engine import Config, load_config
from tracker.engine.edits.layouts import misfits
from tracker.errors import TrackerError
from tracker.service.configs import warmed_up
from tracker.service.context import RunnerContext
from tracker.service.mqtt.ingest import Subscriber
from tracker.service.runner import Runner
from tracker.service.tasks import wait_until
from tracker.service.threads import locked, run_locked, unlocked

log = logging.getLogger(__name__)

CALM_WITHIN = 60.0
"""Seconds for which a reload waits for an edited model's long work. Once it is in the log, all models do."""
_LOOK_EVERY = 0.05


class Reloadable(Protocol):
    """What a reload needs of its process."""

    context: RunnerContext

    @property
    def runners(self) -> list[Runner]: ...

    @property
    def subscribers(self) -> list[Subscriber]: ...

    async def introduce(self, config: Config) -> None: ...

    def show(self, metrics: Metrics) -> None: ...


class Reloader:
    """Does one reload at a time."""

    def __init__(self, process: Reloadable) -> None:
        self._process, self._context = process, process.context
        self._path, self._reported = self._context.config.origin.path, self._context.config.fingerprint
        self._wanted = False

    def ask(self) -> None:
        """Has the config's files read again, after any reload that is under way."""
        self._wanted = True

    async def run(self) -> None:
        """Reloads when asked, until cancelled."""
        process, context = self._process, self._context
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            if not all(runner.up_to_date for runner in process.runners):
                continue
            heard = all(each.settled or not each.connected for each in process.subscribers)
            if context.config.fingerprint != self._reported:
                if heard:
                    _collect_garbage()
                    self._report("is now in force")
            elif self._wanted:
                self._wanted = False
                try:
                    await self._reload()
                except TrackerError as error:
                    message = f"the config was not reloaded, and the old one runs on: {error}"
                    context.notices.report("reload_refused", message)
                except asyncio.CancelledError:
                    self._wanted = True  # A node runs this again once it has rejoined its cluster.
                    raise

    async def examine(self, fingerprint: str) -> None:
        """Raises unless this process can go over to a config. Returns when that will hold up the least."""
        self._require_fit(config := await self.obtain(fingerprint))
        edited, process = self._context.config.edited_in(config), self._process
        await wait_until(
            lambda: not any(edited & each.lanes.at_work(slow_only=True) for each in process.runners),
            CALM_WITHIN,
        )

    async def obtain(self, fingerprint: str) -> Config:
        """A config that another node has loaded: from the store, or else from this node's own files."""
        if config := await self._context.configs.find(fingerprint):
            return config
        if (config := await self._load()).fingerprint != fingerprint:
            raise TrackerError(
                f"{self._path} differs here, and the config could not be had through NATS, as none with "
                "Python files can; give every node the same files"
            )
        self._context.configs.remember(config)
        return config

    async def _reload(self) -> None:
        context, config = self._context, await self._load()
        if changed := config.fingerprint != context.config.fingerprint:
            self._require_fit(config)
            await context.configs.keep(config)
            await self.examine(config.fingerprint)
            await self._process.introduce(config)
        async with locked():
            self._process.show(config.metrics)
        if not changed:
            self._report("is as it was, unless in its `metrics`")

    async def _load(self) -> Config:
        if self._path is None:
            raise TrackerError("it was not loaded from a file")
        log.info("reading %s again", self._path)
        try:
            return await warmed_up(await run_locked(unlocked(partial(load_config, self._path))))
        except TrackerError:
            raise
        except Exception as error:
            log.exception("the config's own code failed")
            raise TrackerError(f"{type(error).__name__}: {error}") from None

    def _require_fit(self, config: Config) -> None:
        runners = self._process.runners
        for layouts in (runner.layouts for runner in runners):
            for model, reasons in misfits(layouts, config).items():
                count = sum(len(it.entities) for each in runners if (it := each.engine.runtimes.get(model)))
                raise TrackerError(
                    f"model {model!r} no longer fits its stored state ({'; '.join(reasons)}), so its beliefs "
                    f"would be lost, with {count:,} entities tracked here; undo the edit, or restart once "
                    "with --discard-state"
                )

    def _report(self, news: str) -> None:
        self._reported = fingerprint = self._context.config.fingerprint
        message = f"the config {fingerprint} {news}"
        self._context.notices.report("reloaded", message, level=logging.INFO, config=fingerprint)


def _collect_garbage() -> None:
    """The engines that were given up are cyclic, and were frozen at the start."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()
