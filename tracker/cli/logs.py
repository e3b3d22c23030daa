"""What goes to standard error: logs as text or as JSON lines, and never a password from the command line."""

import io
import json
import logging
import re
import sys
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated

import typer

log = logging.getLogger("tracker")

_LOGIN = re.compile(r"(?:--[\w-]+=)?(?:\w+:/+)?([^:/\s\"]*:)(.+)@", re.DOTALL)
_QUERY = re.compile(r"(?:--[\w-]+=)?\w+://[^?]*(\?)(.+)", re.DOTALL)


class LogFormat(StrEnum):
    """The choices of --log-format."""

    text = "text"
    json = "json"


class JsonLines(logging.Formatter):
    """One object a line, in ASCII, so that nothing in a message can start a line of its own."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "template": str(record.msg),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def start_logging(arguments: Iterable[str]) -> None:
    """Text logs, with the secrets in `arguments` masked in all that is written to standard error."""
    if sys.stderr and (secrets := "|".join(_secret_patterns(arguments))):
        sys.stderr = _Masked(re.compile(secrets))
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    log.setLevel(logging.INFO)


def report_failure(message: str) -> None:
    """The last words of a command that cannot go on."""
    if any(isinstance(handler.formatter, JsonLines) for handler in logging.root.handlers):
        log.critical("%s", message)
    else:
        print(f"error: {message}", file=sys.stderr)


def _use_format(context: typer.Context, chosen: str) -> str:
    if chosen == LogFormat.json and not context.resilient_parsing:
        for handler in logging.root.handlers:
            handler.setFormatter(JsonLines())
        logging.captureWarnings(True)
        sys.excepthook = lambda kind, error, trace: log.critical("crashed", exc_info=(kind, error, trace))
    return chosen


def log_options(
    log_format: Annotated[
        LogFormat,
        typer.Option(
            envvar="TRACKER_LOG_FORMAT",
            case_sensitive=False,
            callback=_use_format,
            expose_value=False,
            help="With json, each log line is one object.",
        ),
    ] = LogFormat.text,
) -> None:
    """Holds the options that every command that logs is given."""


def _secret_patterns(arguments: Iterable[str]) -> Iterator[str]:
    """For the password and the query of each URL: as typed, as a path, quoted, or cut short."""
    for argument in arguments:
        for match in filter(None, (_LOGIN.match(argument), _QUERY.match(argument))):
            lead, secret = match.groups()
            if secret.startswith("//"):  # A scheme, then a user with no password.
                continue
            forms = {secret, re.sub("/+", "/", secret)}
            forms |= {repr(form)[1:-1] for form in forms}
            forms |= {json.dumps(form)[1:-1] for form in forms}
            whole = "|".join(map(re.escape, sorted(forms, key=len, reverse=True)))
            yield rf'(?<={re.escape(lead)})(?:{whole}|{re.escape(secret[:3])}[^\s"]*)'


class _Masked(io.TextIOWrapper):
    """Any message may repeat an argument that was put in the wrong place, so the stream itself is guarded."""

    def __init__(self, secrets: re.Pattern[str]) -> None:
        super().__init__(sys.stderr.buffer, sys.stderr.encoding, "backslashreplace", line_buffering=True)
        self._secrets = secrets

    def write(self, text: str) -> int:
        super().write(self._secrets.sub("***", text))
        return len(text)
