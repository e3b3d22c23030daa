"""An MQTT 3.1.1 broker inside the process, for trying things out. What it holds ends with the process."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tracker.errors import TrackerError
from tracker.service.mqtt.broker import Broker, is_loopback
from tracker.service.mqtt.embedded.connection import Connection
from tracker.service.mqtt.embedded.sessions import Exchange
from tracker.service.ports import LOOPBACK, listen

USUAL_PORT = 1883


@asynccontextmanager
async def embedded_broker(
    port: int | None = None, host: str = LOOPBACK, username: str | None = None, password: str | None = None
) -> AsyncIterator[Broker]:
    """Without `port` it takes the usual one, or a free one if that is busy. With a password, all need it."""
    if not (username and password) and not is_loopback(host):
        raise TrackerError(
            f"the embedded broker listens on {host} only with a login: set TRACKER_USERNAME, "
            "and TRACKER_PASSWORD or --password-file"
        )
    login = ((username or "").encode(), password.encode()) if password else None
    router = Exchange()
    connections: set[Connection] = set()
    with listen(host, USUAL_PORT if port is None else port, or_any_port=port is None) as listener:
        host, taken = listener.getsockname()[:2]
        server = await asyncio.get_running_loop().create_server(
            lambda: Connection(router, login, connections), sock=listener
        )
        try:
            yield Broker(
                {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host), taken, username, password, "3.1.1"
            )
        finally:
            server.close()
            for connection in list(connections):
                connection.close()
            if connections:
                await asyncio.wait([connection.closed for connection in connections])
