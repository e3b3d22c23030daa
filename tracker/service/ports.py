"""Listening sockets."""

import socket
from urllib.parse import urlsplit

from tracker.errors import TrackerError
from tracker.service.mqtt.broker import join_address

LOOPBACK = "127.0.0.1"
USUAL_HTTP_PORT = 8080


def parse_address(address: str) -> tuple[str, int]:
    """From `HOST:PORT`. Without a host, it is the loopback address."""
    try:
        parts = urlsplit(f"//:{address}" if address.isdigit() else f"//{address}")
        if parts.port is None:
            raise ValueError
        return parts.hostname or LOOPBACK, parts.port
    except ValueError:
        raise TrackerError(
            f"{address!r} is not an address; write HOST:PORT, such as {LOOPBACK}:8080"
        ) from None


def listen(host: str, port: int, *, or_any_port: bool = False) -> socket.socket:
    """A listening socket, or an error that names the address."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if or_any_port:
            return listen(host, 0)
        cause = str(error.strerror).partition(" (while")[0]
        raise TrackerError(f"cannot listen on {join_address(host, port)}: {cause}") from None


def http_listener(address: str | None) -> socket.socket:
    """Without an address: the usual port on loopback, or a free one if that is busy."""
    return listen(*parse_address(address)) if address else listen(LOOPBACK, USUAL_HTTP_PORT, or_any_port=True)


def http_url(listener: socket.socket) -> str:
    """The address at which a listener answers, without a path."""
    return f"http://{join_address(*listener.getsockname()[:2])}"
