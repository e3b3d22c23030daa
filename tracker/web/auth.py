"""Applies the rules of access to requests, and signs browsers in and out."""

import logging
import re
from importlib.resources import files
from socket import socket

from aiohttp import web

from tracker.service.mqtt.broker import is_loopback
from tracker.web.access import SESSION_SECONDS, Access

log = logging.getLogger(__name__)

NO_TOKEN = (
    "HTTP listens beyond loopback, so whatever names an entity needs a token. "
    "Set TRACKER_HTTP_TOKEN or --http-token-file."
)
CHALLENGE = {"WWW-Authenticate": 'Bearer realm="belief-tracker"'}


class Authenticator:
    """Each `require` method raises the refusal to send."""

    def __init__(self, access: Access, listener: socket) -> None:
        self._access = access
        self._shut = access.token is None and not is_loopback(listener.getsockname()[0])
        self._form = (files(__package__) / "sign-in.html").read_text("utf-8")
        self.has_token = access.token is not None
        if self._shut:
            log.warning("the page is off: %s", NO_TOKEN)

    def require_host(self, request: web.Request) -> None:
        own = request.get_extra_info("sockname", ("",))[0]
        if not self._access.allows_host(request.headers.get("Host", ""), own):
            raise web.HTTPForbidden(
                text="This host name is not allowed. Add it with --http-host or TRACKER_HTTP_HOSTS.\n"
            )
        if self._shut:
            raise web.HTTPForbidden(text=NO_TOKEN + "\n")

    def require_token(self, request: web.Request, *, or_form: bool = False) -> None:
        """Checks the host too. With `or_form`, a refusal holds the form to sign in with."""
        self.require_host(request)
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if (
            not self.has_token
            or (scheme.lower() == "bearer" and self._access.is_token(given.strip()))
            or self._access.is_session(request.cookies.get(_cookie_name(request), ""))
        ):
            return
        if or_form:
            raise self._ask("")
        raise web.HTTPUnauthorized(
            text="Send the token as `Authorization: Bearer TOKEN`.\n", headers=CHALLENGE
        )

    def require_own_site(self, request: web.Request) -> None:
        """Another site could not read an answer, but it could time one."""
        if request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
            raise web.HTTPForbidden(text="Other sites may not ask for this.\n")

    async def sign_in(self, request: web.Request) -> web.Response:
        self.require_host(request)
        self.require_own_site(request)
        try:
            given = (await request.post()).get("token")
        except (ValueError, LookupError):
            given = None
        if not (isinstance(given, str) and self._access.is_token(given.strip())):
            raise self._ask("That is not the token. Try again.")
        response = _go_home()
        response.set_cookie(
            _cookie_name(request),
            self._access.open_session(),
            max_age=SESSION_SECONDS,
            httponly=True,
            samesite="Strict",
            secure=request.headers.get("Origin", "").startswith("https:"),
        )
        return response

    async def sign_out(self, request: web.Request) -> web.Response:
        self.require_host(request)
        self.require_own_site(request)
        response = _go_home()
        response.del_cookie(_cookie_name(request))
        return response

    def _ask(self, complaint: str) -> web.HTTPUnauthorized:
        form = self._form.replace("{complaint}", complaint)
        return web.HTTPUnauthorized(text=form, content_type="text/html", headers=CHALLENGE)


def _go_home() -> web.Response:
    """The address is relative, so that a proxy may serve the page under a path."""
    return web.Response(status=303, headers={"Location": "./"})


def _cookie_name(request: web.Request) -> str:
    """Browsers share cookies between ports, where trackers with different tokens may listen."""
    port = re.search(r":([0-9]+)$", request.headers.get("Host", ""))
    return f"tracker-{port[1]}" if port else "tracker"
