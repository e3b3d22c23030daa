"""The service on a single machine: one subscriber and one runner, over a state folder."""

import asyncio
import gc
import logging
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from tracker.engine import Config, Engine, Event
from tracker.errors import TrackerError
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.connection import ConnectionOptions, MqttConnection
from tracker.service.mqtt.ingest import Intake, Subscriber
from tracker.service.mqtt.outbox import Outbox
from tracker.service.mqtt.reconnect import stay_connected
from tracker.service.process import Process
from tracker.service.runner import Runner
from tracker.service.status import Status
from tracker.service.storage.bundles import SqliteBundles
from tracker.service.storage.journal import Journal
from tracker.service.storage.snapshots import SqliteStore
from tracker.service.storage.sqlite import Database
from tracker.service.tasks import in_background, together, until
from tracker.service.threads import locked

log = logging.getLogger(__name__)

PARTING_SECONDS = 1.5
CHECKPOINT_AFTER_WORK = 2.0
"""Seconds of work since the last checkpoint. Recovery repeats at most about this much."""
CHECKPOINT_AFTER = 60.0
RETRY_AFTER = 2.0
STATUS_GRACE = 3.0
"""Seconds for which it may be unready before the status topic says so."""
FULL = "the backlog has reached limits.backlog_bytes or half of the free disk, so messages wait at the broker"
ADVICE = "To try things out without one, use --broker embedded."


class Service(Process):
    """Opens the state folder at once, and holds it until `run` returns.

    `listener` is as for `RunnerContext`.
    """

    def __init__(
        self,
        config: Config,
        broker: Broker,
        state: Path,
        *,
        discard_state: bool = False,
        keepalive: int = 60,
        listener: Callable[[Event], None] | None = None,
    ) -> None:
        self._broker, self._discard_state, self._keepalive = broker, discard_state, keepalive
        self.database = database = Database(state)
        super().__init__(config, listener=listener, bundles=SqliteBundles(database))
        wake = asyncio.Event()
        intake = Intake(config.limits.payload_bytes, self.traffic, asyncio.Event())
        outbox = Outbox(self.traffic, wake.set, self.notices)
        self.journal = Journal(database, intake, outbox, self.context, wake)
        self._store = SqliteStore(database, config)
        self.runner = Runner(self.context, self.journal, self._store, outbox, wake, self._checkpoint_due)
        self.subscriber = Subscriber(self.runner.engine.subscriptions, intake, self, self.notices)
        self.status: Status = Status(self.context, outbox, lambda: self.problem, STATUS_GRACE)
        self.started = asyncio.Event()
        """Set when the service is first ready."""

    @property
    def subscribers(self) -> list[Subscriber]:
        return [self.subscriber]

    @property
    def runners(self) -> list[Runner]:
        return [self.runner]

    @property
    def outbox(self) -> Outbox:
        return self.runner.outbox

    @property
    def problem(self) -> str | None:
        if not self.runner.recovered:
            return "applying a config" if self.started.is_set() else "compiling and recovering"
        if self.database.problem:
            return f"cannot write the state: {self.database.problem}"
        if self.journal.full:
            return FULL
        return super().problem

    async def recover(self) -> None:
        """Restores the last checkpoint, and replays what has been published since."""
        database, context, runner = self.database, self.context, self.runner
        filters, discard = runner.engine.subscriptions, self._discard_state
        with database.explaining():
            if not discard:
                self.journal.require_readable(filters)
            await runner.recover(discard=discard)
            bundled = False
            with suppress(TrackerError):  # A full disk is told of elsewhere.
                await context.configs.keep(context.config)
                bundled = bool(context.config.origin.bundle)
            if self.journal.ready or not runner.up_to_date:
                self.journal.add_config(context.config.fingerprint, discard=discard)
                await self.journal.commit()
            async with locked():
                self._note_reading([] if bundled else filters)

    async def work_backlog(self) -> None:
        """After `recover`, works all that the journal holds and takes in nothing. The outbox must drain."""
        await self.runner.catch_up()

    async def run(self, stop: asyncio.Event) -> None:
        runner = self.runner
        with closing(self.database):
            async with in_background(self._start()) as starting:
                await until(stop, starting)
            if starting.cancelled():
                return
            # What exists by now stays, so the collector need not walk it again under load.
            gc.freeze()
            session = self.database.client_id()
            receipts = self.context.config.topics.receipts
            options = ConnectionOptions(session=session, receipts=receipts, keepalive=self._keepalive)
            async with (
                in_background(self._keep_reading(options)) as reading,
                in_background(self._tend_retained(self._broker, session)) as tending,
                in_background(self._keep_publishing(session)) as publishing,
                in_background(self.journal.run()) as writing,
                in_background(runner.run()) as working,
            ):
                async with in_background(self.reloader.run()) as reloading:
                    await until(stop, reading, tending, publishing, writing, working, reloading)
                runner.stop()
                await working
                await self._take_leave()
                await self.journal.commit()
                await runner.checkpoint()

    async def subscribed(self) -> list[str]:
        async with locked():
            return list(self.database.get("subscriptions", []))

    async def note_subscribed(self, filters: list[str]) -> None:
        async with locked():
            self.database.attempt("settings", partial(self.database.put, "subscriptions", filters))

    async def _start(self) -> None:
        await self._warm_up()
        await self.recover()

    async def introduce(self, config: Config) -> None:
        filters = Engine(config).subscriptions
        async with locked():
            if not config.origin.bundle:
                self._note_reading(sorted({*self.database.get("reading", []), *filters}))
            self.context.config = config
            self.journal.add_config(config.fingerprint)
            self.subscriber.follow(filters, config.limits.payload_bytes)

    def _note_reading(self, filters: list[str]) -> None:
        """Those of configs that a recovery could not load again; see `Journal.require_readable`."""
        if self.database.get("reading", []) != filters:
            self.database.attempt("settings", partial(self.database.put, "reading", filters))

    def _levels(self) -> dict[str, int]:
        return {
            "backlog_bytes": self.journal.backlog.size,
            "history_dropped": self._store.history_dropped,
            "store_writable": self.database.problem is None,
            "store_size_bytes": self.database.file_bytes(),
        }

    def _waiting_since(self) -> list[float | None]:
        return [*super()._waiting_since(), self.journal.backlog.since]

    def _checkpoint_due(self) -> bool:
        runner = self.runner
        if self.database.problem:
            overdue = runner.checkpoint_age > RETRY_AFTER
        else:
            overdue = runner.unsaved and runner.checkpoint_age > CHECKPOINT_AFTER
        return overdue or runner.lanes.unsaved_work > CHECKPOINT_AFTER_WORK

    async def _keep_reading(self, options: ConnectionOptions) -> None:
        await self.reconciler.hold()
        await self.subscriber.run(self._broker, options, ADVICE)

    async def _keep_publishing(self, session: str) -> None:
        """Events have their own connection, so that their acknowledgements never wait behind a backlog."""

        async def attach(link: MqttConnection) -> None:
            self.runner.outbox.attach(link)
            self.status.connected()
            await asyncio.wait([flowing, link.lost], return_when=asyncio.FIRST_COMPLETED)
            if flowing.done() and not self.started.is_set():
                self.started.set()
                log.info("ready")

        publisher = ConnectionOptions(
            lambda link, stray: link.acknowledge(stray.mid) if stray.qos else None,
            self.runner.outbox.on_published,
            session=session.replace("tracker", "beliefs"),
            keepalive=self._keepalive,
            purpose="for events",
        )
        async with in_background(self.subscriber.flowing.wait()) as flowing:
            # A subscription that is refused must still be told of, on the status topic.
            await until(self.subscriber.answered, flowing)
            while True:
                options = replace(publisher, will=self.status.will())
                await together(stay_connected(self._broker, options, attach, advice=""), self.status.run())

    async def _take_leave(self) -> None:
        """Events that the broker does not take in time go into the checkpoint, for the next start."""
        if not self.runner.outbox.problem:
            self.status.leave()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.runner.outbox.drain(), PARTING_SECONDS)
