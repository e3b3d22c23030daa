"""Where the MQTT broker is, and how to log in."""

import ipaddress
import re
from dataclasses import dataclass, field
from ssl import SSLContext, create_default_context
from typing import Literal, Self
from urllib.parse import unquote, urlsplit

from tracker.errors import TrackerError

Version = Literal["auto", "5", "3.1.1"]

_USUAL_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}
_OTHER_NAMES = {"tcp": "mqtt", "ssl": "mqtts", "tls": "mqtts"}


@dataclass(frozen=True)
class Broker:
    """Its text and `repr` hold no credentials, so it is safe to log."""

    host: str = "localhost"
    port: int = 1883
    username: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    version: Version = "auto"
    tls: SSLContext | None = field(default=None, repr=False)
    websocket_path: str | None = field(default=None, repr=False)
    """With its query, which may hold a token."""

    @classmethod
    def parse(cls, url: str, version: Version = "auto") -> Self:
        """From `[scheme://][user[:password]@]host[:port]`, and for WebSockets a path."""
        try:
            parts = urlsplit(url if "://" in url else f"mqtt://{url}")
            scheme = _OTHER_NAMES.get(parts.scheme, parts.scheme)
            websocket = scheme in ("ws", "wss")
            path = (parts.path or "/mqtt") + (parts.query and f"?{parts.query}")
            if (
                scheme not in _USUAL_PORTS
                or not parts.hostname
                or not re.fullmatch(rb"[\w.:%-]+", parts.hostname.encode("idna"))
                # After a bare / ? or # in a password, its start would pass for the host and port.
                or not re.fullmatch("[!-?A-~]+", path)
                or "#" in url
                or (not websocket and (parts.path.strip("/") or parts.query))
            ):
                raise ValueError
            username, password = (text and unquote(text) for text in (parts.username, parts.password))
            port = parts.port or _USUAL_PORTS[scheme]
        except ValueError:
            # The URL may hold a password, so it is not repeated.
            raise TrackerError(
                "the broker's address must look like mqtt://HOST:PORT, mqtts://HOST:PORT, "
                "ws://HOST:PORT/PATH or wss://HOST:PORT/PATH; in a password, percent-encode / ? # [ and ]"
            ) from None
        tls = create_default_context() if scheme in ("mqtts", "wss") else None
        return cls(parts.hostname, port, username, password, version, tls, path if websocket else None)

    def __str__(self) -> str:
        scheme = ("ws" if self.websocket_path else "mqtt") + ("s" if self.tls else "")
        return f"{scheme}://{join_address(self.host, self.port)}"


def join_address(host: str, port: int) -> str:
    """HOST:PORT, with an IPv6 host in brackets."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    """Judges by the text alone, and looks up no name."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
