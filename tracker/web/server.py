"""The HTTP endpoints."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from socket import socket
from typing import Protocol

from aiohttp import web
from aiohttp.http import HttpProcessingError
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from tracker.engine import Message
from tracker.engine.ingest.recordings import format_message
from tracker.service.threads import locked
from tracker.web.access import Access
from tracker.web.auth import Authenticator
from tracker.web.routes import Page
from tracker.web.source import Source

log = logging.getLogger(__name__)
# The complaint about a malformed request quotes it, and it may hold the token.
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
LARGEST_BODY = 4096


class Served(Source, Protocol):
    """What the HTTP endpoints read from."""

    @property
    def registry(self) -> CollectorRegistry: ...

    @property
    def rivals(self) -> int:
        """How many other running trackers publish on the same topics."""

    @property
    def set_aside(self) -> list[Message]: ...

    @property
    def metrics_name_entities(self) -> bool:
        """If so, they are guarded as the page is."""


@asynccontextmanager
async def serve_http(service: Served, listener: socket, access: Access) -> AsyncIterator[None]:
    """Serves the page, metrics and health checks for the length of a block."""
    auth = Authenticator(access, listener)

    async def metrics(request: web.Request) -> web.Response:
        if service.metrics_name_entities:
            auth.require_token(request)
        async with locked():
            body = generate_latest(service.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def set_aside(request: web.Request) -> web.Response:
        auth.require_token(request)
        auth.require_own_site(request)
        lines = map(format_message, service.set_aside)
        return web.Response(body=b"".join(lines), content_type="application/x-ndjson")

    async def health(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readiness(request: web.Request) -> web.Response:
        problem = service.problem
        # A second tracker does not fail the check, or each of the two would be restarted for the other.
        warning = "a second tracker publishes on the same topics\n" if service.rivals else ""
        return web.Response(status=503 if problem else 200, text=f"{problem or 'ready'}\n{warning}")

    async def protect(request: web.Request, response: web.StreamResponse) -> None:
        for name, value in HEADERS.items():
            response.headers.setdefault(name, value)

    app = web.Application(client_max_size=LARGEST_BODY)
    app.on_response_prepare.append(protect)
    app.add_routes(Page(service, auth).routes())
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", health), web.get("/readyz", readiness)])
    app.add_routes([web.get("/set-aside", set_aside)])
    runner = web.AppRunner(app, access_log=None, logger=log, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()
