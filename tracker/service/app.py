"""The service: starts, connects, works and stops cleanly."""

import asyncio
import gc
import logging
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from socket import socket

import aiomqtt

from tracker.engine import Config
from tracker.service.broker import Broker
from tracker.service.connection import stay_connected
from tracker.service.link import Client, Link
from tracker.service.metrics import ServiceCollector, Timings
from tracker.service.pipeline import Pipeline
from tracker.service.store import Store
from tracker.service.tasks import in_background, until
from tracker.service.web import serve_http

log = logging.getLogger(__name__)

PARTING_SECONDS = 5.0
ADVICE = "To try things out without one, use --broker embedded."


class Service:
    """Opens the state folder at once, and holds it until `run` returns."""

    def __init__(
        self,
        config: Config,
        broker: Broker,
        state: Path,
        http: socket | None = None,
        *,
        discard_state: bool = False,
        keepalive: int = 60,
    ) -> None:
        self._broker = broker
        self._http = http
        self._discard_state = discard_state
        self._keepalive = keepalive
        self._status_topic = config.topics.status
        self._store = Store(state)
        self._link: Link | None = None
        self._subscription_problem: str | None = "subscribing"
        timings = Timings()
        self.pipeline = Pipeline(config, self._store, timings)
        self.registry = timings.registry
        self.registry.register(ServiceCollector(self))
        self.connections = 0
        self.recovered = False
        self.started = asyncio.Event()
        """Set when the service is first ready."""

    @property
    def connected(self) -> bool:
        return self._link is not None and not self._link.lost.done()

    @property
    def problem(self) -> str | None:
        """Why the service is not ready, if it is not."""
        if not self.recovered:
            return "compiling and recovering"
        if self.pipeline.storage_problem:
            return f"cannot write the state: {self.pipeline.storage_problem}"
        return self._subscription_problem if self.connected else "not connected to the broker"

    async def run(self, stop: asyncio.Event) -> None:
        pipeline = self.pipeline
        async with AsyncExitStack() as stack:
            stack.callback(self._store.close)
            if self._http:
                await stack.enter_async_context(serve_http(self, self._http))
            await asyncio.to_thread(self._prepare)
            self.recovered = True
            client = Client(
                pipeline.intake.on_message,
                pipeline.outbox.on_published,
                session=self._store.client_id(),
                will=aiomqtt.Will(self._status_topic, b"offline", qos=1, retain=True),
                keepalive=self._keepalive,
            )
            async with (
                in_background(stay_connected(self._broker, client, self._on_connect, ADVICE)) as connection,
                in_background(pipeline.run()) as work,
            ):
                await until(stop, connection, work)
                pipeline.stop()
                await work
                await self._take_leave()
                pipeline.snapshot(force=True)

    def _prepare(self) -> None:
        log.info("compiling the models; only the first start after installing is slow")
        self.pipeline.engine.warm_up()
        self.pipeline.recover(discard_misfits=self._discard_state)
        # What exists by now stays, so the collector need not walk it again under load.
        gc.freeze()

    async def _on_connect(self, link: Link) -> None:
        self._link, self._subscription_problem = link, "subscribing"
        self.connections += 1
        if not link.session_present:
            self.pipeline.intake.new_session()
        self.pipeline.outbox.attach(link)
        wanted, before = self.pipeline.engine.subscriptions, self._store.get("subscriptions", [])
        if outdated := sorted(set(before) - set(wanted)):
            await link.unsubscribe(outdated)
        if refused := await link.subscribe(wanted):
            self._subscription_problem = f"the broker refuses the subscription to {', '.join(refused)}"
            log.error("%s", self._subscription_problem)
            return
        if wanted != before:
            self.pipeline.write("settings", lambda: self._store.put("subscriptions", wanted))
        self._subscription_problem = None
        self._announce(b"online")
        self.started.set()
        log.info("ready")

    async def _take_leave(self) -> None:
        """Events that the broker does not take in time go into the snapshot, for the next start."""
        if self.connected:
            self._announce(b"offline")
            with suppress(TimeoutError):
                await asyncio.wait_for(self.pipeline.outbox.drain(), PARTING_SECONDS)

    def _announce(self, status: bytes) -> None:
        self.pipeline.outbox.waiting.append((self._status_topic, status, True, None))
        self.pipeline.outbox.send()
