"""The page's files, and the JSON that its script polls for."""

import asyncio
import hashlib
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pathlib import PurePath
from typing import Any

import msgspec
from aiohttp import web

from tracker.engine.ingest.readings import MAX_ID_LENGTH
from tracker.engine.messages import encode_json
from tracker.errors import TrackerError
from tracker.service.threads import locked
from tracker.web.auth import Authenticator
from tracker.web.entity_view import describe_entity, explain
from tracker.web.fleet_view import GROUPS, FleetView
from tracker.web.history import HistoryCache
from tracker.web.maps import draw_site, is_mapped, robots, sites_of
from tracker.web.pacing import Busy, Pacer, Work
from tracker.web.scores import calibration
from tracker.web.source import Missing, Source, runtimes_of

IDLE = 120.0
"""Seconds after the last request at which all that was kept for browsers is let go."""
TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


class Page:
    """The handlers of the page, with what they keep between polls."""

    def __init__(self, source: Source, auth: Authenticator) -> None:
        self._source, self._auth = source, auth
        overview, detail = Pacer(), Pacer()
        # Each has its own share, so that a costly chart or explanation never holds back the list of alarms.
        self._pacers = {
            "fleet": overview,
            "robots": overview,
            "entity": detail,
            "calibration": detail,
            "explanation": Pacer(),
        }
        self._index = (files(__package__) / "index.html").read_bytes()
        self._files = {
            file.name: file.read_bytes()
            for file in (files(__package__) / "static").iterdir()
            if PurePath(file.name).suffix in TYPES
        }
        self._drawing = asyncio.Lock()
        self._idle: asyncio.TimerHandle | None = None
        self._forget()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/", self._home),
            web.get("/static/{name}", self._static),
            web.get("/api/{view}", self._view),
            # The form posts to its own address, so a link to an entity outlasts signing in.
            web.post("/", self._auth.sign_in),
            web.post("/sign-out", self._auth.sign_out),
        ]

    def _forget(self) -> None:
        self._fleet, self._histories = FleetView(self._source), HistoryCache()
        self._sites: dict[tuple[str, str, str], bytes] = {}
        for pacer in self._pacers.values():
            pacer.forget()

    async def _home(self, request: web.Request) -> web.Response:
        self._auth.require_token(request, or_form=True)
        return web.Response(body=self._index, content_type="text/html", charset="utf-8")

    async def _static(self, request: web.Request) -> web.Response:
        """These hold no data, and the form to sign in needs some of them."""
        self._auth.require_host(request)
        if (body := self._files.get(name := request.match_info["name"])) is None:
            raise web.HTTPNotFound
        headers = {"ETag": f'"{hashlib.sha256(body).hexdigest()[:16]}"', "Cache-Control": "no-cache"}
        if request.headers.get("If-None-Match") == headers["ETag"]:
            return web.Response(status=304, headers=headers)
        return web.Response(
            body=body, content_type=TYPES[PurePath(name).suffix], charset="utf-8", headers=headers
        )

    async def _view(self, request: web.Request) -> web.Response:
        self._auth.require_token(request)
        self._auth.require_own_site(request)
        if self._idle:
            self._idle.cancel()
        self._idle = asyncio.get_running_loop().call_later(IDLE, self._forget)
        answer: dict[str, Any]
        try:
            if request.match_info["view"] == "site":
                body = await self._site(_text(request, "model"), _text(request, "site"))
            else:
                work, arguments, fresh_for = self._choose(request)
                key = request.match_info["view"], arguments
                body = await self._pacers[key[0]].answer(key, partial(work, *arguments), fresh_for)
            answer = {"view": msgspec.Raw(body)}
        except Missing as error:
            answer = {"missing": str(error)}
        except Busy:
            raise web.HTTPServiceUnavailable(
                text="Too many requests wait.\n", headers={"Retry-After": "2"}
            ) from None
        async with locked():
            status = self._status()
        return web.Response(body=encode_json({"status": status, **answer}), content_type="application/json")

    def _choose(self, request: web.Request) -> tuple[Callable[..., Work[Any]], tuple[Any, ...], float]:
        """The work, its arguments, and the seconds for which its answer is good."""
        source, text, number = self._source, partial(_text, request), partial(_number, request)
        model = text("model")
        match request.match_info["view"]:
            case "fleet":
                group = text("show") if text("show") in GROUPS else "all"
                return self._fleet.page, (model, text("q").strip(), group, number("page")), 0.5
            case "entity":
                return (
                    partial(describe_entity, source, self._histories),
                    (model, text("id"), number("part"), number("span")),
                    0.5,
                )
            case "explanation":
                return partial(explain, source), (model, text("id"), text("of")), 1.5
            case "robots":
                return partial(robots, source, self._fleet), (model, text("site")), 0.2
            case "calibration":
                return partial(calibration, source), (model,), 1.5
        raise web.HTTPNotFound

    async def _site(self, model: str, site: str) -> bytes:
        runtime = runtimes_of(self._source, model)[0]
        if site not in sites_of(estimator := runtime.estimator):
            raise Missing("There is no such map.")
        async with self._drawing:
            if (key := (runtime.config.fingerprint, model, site)) not in self._sites:
                try:
                    drawn = await asyncio.to_thread(draw_site, estimator, site)
                except (TrackerError, OSError):
                    raise Missing("The map's files can no longer be read.") from None
                self._sites[key] = encode_json(drawn)
            return self._sites[key]

    def _status(self) -> dict[str, Any]:
        engines = list(self._source.engines)
        models = engines[0].config.models if engines else {}
        return {
            "problem": self._source.problem,
            "scope": self._source.scope,
            "playback": self._source.playback and self._source.playback.describe(),
            "signed_in": self._auth.has_token,
            "alarms": sum(
                runtime.alarms.raised.total() for engine in engines for runtime in engine.runtimes.values()
            ),
            "models": [{"name": name, "robots": is_mapped(model)} for name, model in models.items()],
        }


def _text(request: web.Request, key: str) -> str:
    return request.query.get(key, "")[: MAX_ID_LENGTH + 1]


def _number(request: web.Request, key: str) -> int:
    text = request.query.get(key) or "0"
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise web.HTTPBadRequest(text=f"{key} must be a whole number below a billion.\n")
    return int(text)
