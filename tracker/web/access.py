"""Who may see the page: the Host header, the token, and the cookie that stands for the token."""

import hashlib
import hmac
import os
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from tracker.base.times import DAY
from tracker.errors import TrackerError, excerpt
from tracker.service.mqtt.broker import is_loopback

SHORTEST_TOKEN, LONGEST_TOKEN = 16, 512
SESSION_SECONDS = int(7 * DAY)

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+?)\.?)(?::\d{1,5})?")
_SESSION = re.compile(r"([0-9]{1,12})\.([0-9a-f]{64})")


def host_name(header: str) -> str | None:
    """The name or address in `HOST[:PORT]`."""
    match = _HOST.fullmatch(header.lower())
    return match and (match[1] or match[2])


@dataclass(frozen=True)
class Access:
    """The token that guards the page, if any, and the host names that it may be reached by."""

    token: str | None = field(default=None, repr=False)
    hosts: frozenset[str] = frozenset()
    """Names allowed besides loopback's and the address that a request came in on."""

    @classmethod
    def read(cls, token_file: Path | None = None, hosts: Iterable[str] = ()) -> "Access":
        """The file comes before the environment. Each of `hosts` may list several, with commas or spaces."""
        names = set()
        for text in " ".join(hosts).replace(",", " ").split():
            if (name := host_name(text) or host_name(f"[{text}]")) is None:
                raise TrackerError(f"--http-host takes a name such as tracker.example, not {excerpt(text)}")
            names.add(name)
        token = _read_token(token_file) if token_file else os.environ.get("TRACKER_HTTP_TOKEN") or None
        if token is not None and not re.fullmatch(f"[!-~]{{{SHORTEST_TOKEN},{LONGEST_TOKEN}}}", token):
            raise TrackerError(
                f"the HTTP token needs {SHORTEST_TOKEN} to {LONGEST_TOKEN} ASCII characters and no spaces; "
                "`openssl rand -hex 24` makes one"
            )
        return cls(token, frozenset(names))

    def allows_host(self, header: str, own_address: str) -> bool:
        """Any other name may be a stranger's, pointed here so that their site can read the answers."""
        name = host_name(header)
        return name is not None and (is_loopback(name) or name == own_address or name in self.hosts)

    def is_token(self, given: str) -> bool:
        """Digests are compared, so that the time taken does not tell the token's length either."""
        return self.token is not None and hmac.compare_digest(_digest(given), _digest(self.token))

    def open_session(self) -> str:
        """A cookie's value. It does not hold the token, and is good wherever that token is, until it ends."""
        end = str(int(time.time()) + SESSION_SECONDS)
        return f"{end}.{self._sign(end)}"

    def is_session(self, cookie: str) -> bool:
        match = _SESSION.fullmatch(cookie)
        if self.token is None or match is None:
            return False
        return hmac.compare_digest(match[2], self._sign(match[1])) and time.time() < int(match[1])

    def _sign(self, end: str) -> str:
        return hmac.new(str(self.token).encode(), f"session until {end}".encode(), "sha256").hexdigest()


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="backslashreplace")).digest()


def _read_token(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(4 * LONGEST_TOKEN).strip()
    # The path is left out, in case the token itself was given in its place.
    except OSError as error:
        raise TrackerError(f"--http-token-file: {error.strerror}") from None
    except UnicodeError:
        raise TrackerError("--http-token-file: the file is not UTF-8 text") from None
