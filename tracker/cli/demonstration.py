"""The demo: an embedded broker, simulated sensors, the service and a view of its beliefs."""

import asyncio
import heapq
import time
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from socket import socket
from tempfile import TemporaryDirectory

import typer

from tracker.base.scenarios import find_config
from tracker.cli.board import Board
from tracker.engine import Config, Event, Message, load_config
from tracker.errors import TrackerError
from tracker.service.app import Service
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.embedded import embedded_broker
from tracker.service.mqtt.traffic import play
from tracker.service.ports import http_listener, http_url
from tracker.service.tasks import in_background, stop_signal, until
from tracker.simulation import simulate
from tracker.web.access import Access
from tracker.web.server import serve_http


async def demonstrate(
    scenarios: list[str],
    duration: float | None,
    http: str | None,
    access: Access,
    broker_port: int | None,
    seed: int,
) -> None:
    """Runs the scenarios until Ctrl-C, or for `duration` seconds."""
    stop, stop_service = stop_signal(), asyncio.Event()
    folders = [find_config(scenario).parent for scenario in dict.fromkeys(scenarios)]
    config = _merge([load_config(folder) for folder in folders])

    def messages() -> Iterator[Message]:
        start = time.time()
        return heapq.merge(*(simulate(f, start=start, seed=seed) for f in folders), key=attrgetter("at"))

    messages()  # A scenario that cannot be simulated is refused before anything starts.
    with TemporaryDirectory(prefix="tracker-demo-") as state, http_listener(http) as listener:
        async with embedded_broker(broker_port) as broker:
            announce(broker, listener)
            board, loop = Board(config.topics), asyncio.get_running_loop()

            def show(event: Event) -> None:
                loop.call_soon_threadsafe(board.note, event.topic, event.payload)

            service = Service(config, broker, Path(state), listener=show)
            async with (
                serve_http(service, listener, access),
                in_background(service.run(stop_service)) as serving,
            ):
                async with in_background(service.started.wait()) as starting:
                    await until(stop, serving, starting)
                if duration is not None:
                    loop.call_later(duration, stop.set)
                async with (
                    in_background(play(broker, messages())) as playing,
                    in_background(board.show()) as view,
                ):
                    await until(stop, serving, playing, view)
                stop_service.set()
                await serving


def announce(broker: Broker, listener: socket) -> None:
    """Tells the user where to look."""
    typer.echo(f"Broker  {broker}\nPage    {http_url(listener)}/\nMetrics {http_url(listener)}/metrics")


def _merge(configs: list[Config]) -> Config:
    models = {name: model for config in configs for name, model in config.models.items()}
    if len(models) < sum(len(config.models) for config in configs):
        raise TrackerError("these scenarios cannot run together, since two of their models share a name")
    if any(config.topics != configs[0].topics for config in configs):
        raise TrackerError("these scenarios cannot run together, since their topics differ")
    settings = {key: getattr(configs[0], key) for key in Config.model_fields}
    return Config.model_validate(settings | {"models": models})
