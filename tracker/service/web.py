"""The HTTP endpoints."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from socket import socket
from typing import TYPE_CHECKING

from aiohttp import web
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

if TYPE_CHECKING:
    from tracker.service.app import Service


@asynccontextmanager
async def serve_http(service: "Service", listener: socket) -> AsyncIterator[None]:
    async def index(request: web.Request) -> web.Response:
        return web.Response(
            text=f"belief-tracker: {service.problem or 'ready'}\n/metrics\n/healthz\n/readyz\n"
        )

    async def metrics(request: web.Request) -> web.Response:
        body = generate_latest(service.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def health(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readiness(request: web.Request) -> web.Response:
        problem = service.problem
        return web.Response(status=503 if problem else 200, text=f"{problem or 'ready'}\n")

    app = web.Application()
    for path, handler in {"/": index, "/metrics": metrics, "/healthz": health, "/readyz": readiness}.items():
        app.router.add_get(path, handler)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()
