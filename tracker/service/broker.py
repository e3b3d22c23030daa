"""Where the MQTT broker is, and how to log in."""

from dataclasses import dataclass, field
from typing import Literal, Self
from urllib.parse import unquote, urlsplit

from tracker.errors import TrackerError

Version = Literal["auto", "5", "3.1.1"]


@dataclass(frozen=True)
class Broker:
    """Its text and `repr` hold no credentials, so it is safe to log."""

    host: str = "localhost"
    port: int = 1883
    username: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)
    version: Version = "auto"

    @classmethod
    def parse(cls, url: str, version: Version = "auto") -> Self:
        """From `mqtt://[user[:password]@]host[:port]`, or plain `host[:port]`."""
        try:
            parts = urlsplit(url if "://" in url else f"mqtt://{url}")
            if parts.scheme not in ("mqtt", "tcp") or not parts.hostname or parts.path.strip("/"):
                raise ValueError
            username, password = (text and unquote(text) for text in (parts.username, parts.password))
            return cls(parts.hostname, parts.port or 1883, username, password, version)
        except ValueError:
            # The URL may hold a password, so it is not repeated.
            raise TrackerError("the broker's address must look like mqtt://HOST:PORT") from None

    def __str__(self) -> str:
        return f"mqtt://{join_address(self.host, self.port)}"


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
