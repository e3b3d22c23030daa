"""The page on engines that a test feeds by hand, and a browser to look at it with."""

import time
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import aiohttp
from prometheus_client import CollectorRegistry

from tracker.engine import Config, Engine
from tracker.service.ports import http_url, listen
from tracker.web.access import Access
from tracker.web.server import serve_http

TOKEN = "correct-horse-battery-staple"
WARD = {
    "family": "hmm",
    "variable": "sepsis",
    "states": ["no", "yes"],
    "rates": {"no": {"yes": 0.02}, "yes": {"no": 0.2}},
    "rates_per": "1h",
    "stale_after": "10min",
    "alarms": {"sepsis": {"of": "sepsis.yes", "raise": 0.6, "urgent": 0.99}},
    "inputs": {"hr": {"gaussian": {"no": {"mean": 80, "sd": 12}, "yes": {"mean": 105, "sd": 12}}}},
}


@dataclass
class Held:
    engines: list
    problem: str | None = None
    scope: str | None = None
    playback: object = None
    rivals: int = 0
    metrics_name_entities: bool = False
    registry: CollectorRegistry = field(default_factory=CollectorRegistry)


def engine_of(**models):
    return Engine(Config.model_validate({"models": models or {"ward": WARD}}))


def ward(beds):
    """Bed 7 is urgent, bed 5 has a warning, and bed 9 is stale."""
    engine, now = engine_of(), time.time()
    engine.read("ward", "bed-9", {"hr": 80}, now - 700)
    for bed in range(beds, 0, -1):
        if bed != 9:
            engine.read("ward", f"bed-{bed}", {"hr": {7: 150, 5: 115}.get(bed, 80)}, now)
    return engine


def finish(work):
    """Runs the page's work to its end, with no pauses."""
    try:
        while True:
            next(work)
    except StopIteration as end:
        return end.value


@asynccontextmanager
async def served(source, access=None, listener=None):
    """The page's address."""
    with listener or listen("127.0.0.1", 0) as socket:
        async with serve_http(source, socket, access or Access()):
            yield http_url(socket)


@asynccontextmanager
async def client(source, access=None):
    async with (
        served(source, access) as url,
        aiohttp.ClientSession(url, cookie_jar=aiohttp.DummyCookieJar()) as session,
    ):
        yield session


@asynccontextmanager
async def browsing(chromium):
    """A tab. It fails the test if a script fails, the security policy is broken, or another host is asked."""
    from playwright.async_api import async_playwright, expect

    expect.set_options(timeout=20_000)
    faults = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium)
        tab = await browser.new_page(viewport={"width": 1280, "height": 800})
        tab.on("pageerror", lambda error: faults.append(error.stack))
        tab.on(
            "console",
            lambda line: line.type != "error" or "Failed to load" in line.text or faults.append(line.text),
        )

        def note_request(ask):
            # A report is opened as a file, and may load no other.
            opened = ask.url.startswith("file:") and ask.is_navigation_request()
            if not (opened or ask.url.startswith(("http://127.0.0.1:", "data:"))):
                faults.append(ask.url)

        tab.on("request", note_request)
        try:
            yield tab
        finally:
            await browser.close()
            assert not faults, faults
