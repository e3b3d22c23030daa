"""Logins and certificates, from files and the environment. No error here repeats a secret."""

import logging
import os
import ssl
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import NoReturn

from tracker.errors import TrackerError
from tracker.service.mqtt.broker import Broker, is_loopback

log = logging.getLogger(__name__)

LONGEST_LOGIN = 65_535
"""Bytes of a user name or password, as MQTT has it."""


@dataclass(frozen=True)
class Credentials:
    """The files that were named for one server, and the prefixes of the settings that name them."""

    password_file: Path | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    _: KW_ONLY
    options: str = "--"
    variables: str = "TRACKER_"
    """How the names of these settings begin."""
    secure: str = "mqtts:// or wss://"

    def apply(self, broker: Broker) -> Broker:
        """The broker with its login and certificates. A login in its URL comes first."""
        username = broker.username or os.environ.get(f"{self.variables}USERNAME") or None
        password = broker.password or self._password() or None
        if password and not username:
            raise TrackerError(
                f"a password needs a user name: set {self.variables}USERNAME, or write USER@HOST"
            )
        for name, text in (("user name", username), ("password", password)):
            if text and (len(data := text.encode(errors="replace")) > LONGEST_LOGIN or data.decode() != text):
                raise TrackerError(f"the {name} must be UTF-8 text of at most {LONGEST_LOGIN:,} bytes")
        if broker.tls is None:
            if self.ca_file or self.cert_file or self.key_file:
                raise TrackerError(f"{broker} is not encrypted; certificates need {self.secure}")
            if password and not is_loopback(broker.host):
                log.warning("the password for %s crosses the network unencrypted", broker)
        return replace(broker, username=username, password=password, tls=broker.tls and self._context())

    def _password(self) -> str | None:
        if self.password_file is None:
            return os.environ.get(f"{self.variables}PASSWORD")
        try:
            with self.password_file.open(encoding="utf-8-sig") as file:
                password = file.read(2 * LONGEST_LOGIN).strip("\n")
        # The path is left out, in case the password itself was given in its place.
        except OSError as error:
            raise TrackerError(f"{self.options}password-file: {error.strerror}") from None
        except UnicodeError:
            raise TrackerError(f"{self.options}password-file: the file is not UTF-8 text") from None
        if not password or "\n" in password or "\0" in password:
            raise TrackerError(
                f"{self.options}password-file: the file must hold the password alone, on one line"
            )
        return password

    def _context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except ssl.SSLError:
            raise TrackerError(f"{self.options}ca-file: the file holds no certificate in PEM form") from None
        except OSError as error:
            raise TrackerError(f"{self.options}ca-file: {error.strerror}") from None
        # Python 3.13 turns this on, and then refuses the usual home-made CA for lacking optional extensions.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self.cert_file:
            try:
                passphrase = os.environb.get(f"{self.variables}KEY_PASSWORD".encode()) or self._ask
                context.load_cert_chain(self.cert_file, self.key_file, passphrase)
            except (ssl.SSLError, ValueError):
                raise TrackerError(
                    f"{self.options}cert-file and {self.options}key-file must hold a certificate and its own "
                    f"key in PEM form, and {self.variables}KEY_PASSWORD that key's passphrase if it has one"
                ) from None
            except OSError as error:
                raise TrackerError(
                    f"{self.options}cert-file or {self.options}key-file: {error.strerror}"
                ) from None
        elif self.key_file:
            raise TrackerError(f"{self.options}key-file needs {self.options}cert-file")
        return context

    def _ask(self) -> NoReturn:
        """OpenSSL would otherwise wait at the terminal."""
        raise TrackerError(
            f"the client's key is encrypted; put its passphrase in {self.variables}KEY_PASSWORD"
        )
