"""`tracker run --play`: a replay, shown on the live page and published to a broker.

The file goes straight to an engine, as in `tracker replay`. A broker would give every message a new time of
arrival, and so change the beliefs.
"""

import asyncio
import time
from contextlib import AbstractAsyncContextManager
from pathlib import Path

import typer
from prometheus_client import CollectorRegistry

from tracker.cli.demonstration import announce
from tracker.cli.replay import BadLines
from tracker.engine import Config, Event, Message
from tracker.engine.replay import replay
from tracker.errors import TrackerError
from tracker.service.configs import warmed_up
from tracker.service.metrics import EngineCollector
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.outbox import Outbox
from tracker.service.mqtt.traffic import publish
from tracker.service.ports import http_listener
from tracker.service.tasks import in_background, stop_signal, until
from tracker.service.threads import locked, run_locked
from tracker.web.access import Access
from tracker.web.playback import Playback
from tracker.web.server import serve_http

SLICE = 0.03
"""Seconds of work after which the page gets a turn."""


class Player:
    """Works through a file as fast as it can, and is what the HTTP endpoints read from."""

    problem = scope = None
    rivals, metrics_name_entities = 0, False

    def __init__(self, config: Config, file: Path) -> None:
        self._file, self._bad_lines = file, BadLines()
        self.playback = Playback(config, file.name)
        self.engines, self.set_aside = [self.playback.engine], list[Message]()
        self.registry = CollectorRegistry()
        self.registry.register(EngineCollector(lambda: self.engines))
        self._events = replay(self.playback.engine, file, on_bad_line=self._bad_lines)
        self._unsent: list[Event] = []
        self._ended = False

    async def begin(self) -> None:
        """A file that cannot be read is refused here, before anything listens."""
        await warmed_up(self.playback.engine.config)
        await run_locked(self._work)

    async def feed(self, outbox: Outbox) -> None:
        """Returns once the broker has all events. Raises if the run has failed."""
        while True:
            # A week passes in seconds, and subscribers need only the latest of what the broker retains.
            events, self._unsent = self._unsent, []
            latest = {event.topic: event for event in events if event.retain}
            wanted = (event for event in events if not event.retain or latest[event.topic] is event)
            outbox.waiting.extend((it.topic, it.encode(), it.retain, it.correlation) for it in wanted)
            outbox.send()
            if self._ended:
                break
            await (outbox.drain() if outbox.full else asyncio.sleep(0))
            await run_locked(self._work)
        await outbox.drain()
        if self._bad_lines.count > self.playback.audit.judged:
            raise TrackerError(self._bad_lines.describe(self._file))
        if self._bad_lines.count:
            typer.echo(f"warning: {self._bad_lines.describe(self._file)}", err=True)
        async with locked():
            for warning in self.playback.audit.conclude(self.playback.engine, self._file):
                typer.echo(warning, err=True)
            self.playback.finished = True
        typer.echo(f"Played {self._file}. The page stays up until Ctrl-C.")

    def _work(self) -> None:
        ends = time.perf_counter() + SLICE
        for event in self._events:
            self._unsent.append(event)
            if time.perf_counter() > ends:
                return
        self._ended = True


async def play_file(
    config: Config, file: Path, source: AbstractAsyncContextManager[Broker], http: str | None, access: Access
) -> None:
    """Plays the file, and serves its end until Ctrl-C. `source` gives the broker that gets the events."""
    stop, player = stop_signal(), Player(config, file)

    async def show() -> None:
        await player.begin()
        with http_listener(http) as listener:
            async with source as broker, serve_http(player, listener, access):
                announce(broker, listener)
                await publish(broker, player.feed)
                await stop.wait()

    async with in_background(show()) as showing:
        await until(stop, showing)
