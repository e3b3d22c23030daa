"""A broker inside the process, for trying things out. It never redelivers, so it is not for production."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from tracker.service.broker import Broker
from tracker.service.ports import LOOPBACK, listen

USUAL_PORT = 1883


@asynccontextmanager
async def embedded_broker(port: int | None = None) -> AsyncIterator[Broker]:
    """Listens on loopback. Without `port` it takes the usual one, or a free one if that is busy."""
    import amqtt.broker

    with listen(LOOPBACK, USUAL_PORT if port is None else port, or_any_port=port is None) as probe:
        port = probe.getsockname()[1]
    for name in ("amqtt", "transitions"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    server = amqtt.broker.Broker(
        {
            "listeners": {"default": {"type": "tcp", "bind": f"{LOOPBACK}:{port}"}},
            "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
        }
    )
    await server.start()
    try:
        yield Broker(LOOPBACK, port, version="3.1.1")
    finally:
        with suppress(TimeoutError):
            await asyncio.wait_for(server.shutdown(), 2)
