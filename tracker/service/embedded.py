"""A broker inside the process, for trying things out. It never redelivers, so it is not for production."""

import asyncio
import hmac
import io
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from tracker.errors import TrackerError
from tracker.service.broker import Broker, is_loopback, join_address
from tracker.service.ports import LOOPBACK, listen

USUAL_PORT = 1883
LOGIN_SECONDS = 10
LOGIN_BYTES = 2**19
_NOT_AUTHORISED = b"\x20\x02\x00\x05"  # CONNACK with return code 5


@asynccontextmanager
async def embedded_broker(
    port: int | None = None, host: str = LOOPBACK, username: str | None = None, password: str | None = None
) -> AsyncIterator[Broker]:
    """Without `port` it takes the usual one, or a free one if that is busy. With a password, all need it."""
    import amqtt.broker

    if not (username and password) and not is_loopback(host):
        raise TrackerError(
            f"the embedded broker listens on {host} only with a login: set TRACKER_USERNAME, "
            "and TRACKER_PASSWORD or --password-file"
        )
    with listen(host, USUAL_PORT if port is None else port, or_any_port=port is None) as probe:
        host, taken = probe.getsockname()[:2]
    for name in ("amqtt", "transitions"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    server = amqtt.broker.Broker(
        {
            "listeners": {"default": {"type": "tcp", "bind": join_address(host, taken)}},
            "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
        }
    )
    if password:
        _require_login(server, username or "", password)
    await server.start()
    try:
        yield Broker({"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host), taken, username, password, "3.1.1")
    finally:
        with suppress(TimeoutError):
            await asyncio.wait_for(server.shutdown(), 2)


def _require_login(server: Any, username: str, password: str) -> None:
    """amqtt's own check comes after a newcomer has taken over the session that it names, so this is first."""
    from amqtt.errors import AMQTTError
    from amqtt.mqtt.connect import ConnectPacket

    begin_session = server._initialize_client_session

    async def check(reader: Any, writer: Any, *peer: Any) -> Any:
        reader = _Rewindable(reader)
        try:
            packet = await asyncio.wait_for(ConnectPacket.from_stream(reader), LOGIN_SECONDS)
            known = hmac.compare_digest(packet.username.encode(), username.encode())
            known &= hmac.compare_digest(packet.password.encode(), password.encode())
        except Exception:
            known = False
        if not known:
            with suppress(OSError):
                writer.write(_NOT_AUTHORISED)
                await writer.close()
            raise AMQTTError("not authorised")
        reader.rewind()
        return await begin_session(reader, writer, *peer)

    server._initialize_client_session = check


class _Rewindable:
    """One of amqtt's readers, whose first packet can be read twice."""

    def __init__(self, reader: Any) -> None:
        self._reader = reader
        self._seen = io.BytesIO()
        self._recording = True
        self.feed_eof = reader.feed_eof

    def rewind(self) -> None:
        self._recording = False
        self._seen.seek(0)

    async def read(self, n: int = -1) -> bytes:
        if not self._recording:
            return self._seen.read(n) or await self._reader.read(n)
        if not 0 <= n <= LOGIN_BYTES - self._seen.tell():
            raise ValueError("too long for a login")
        data: bytes = await self._reader.read(n)
        self._seen.write(data)
        return data
