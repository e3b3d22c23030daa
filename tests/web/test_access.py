import asyncio
import logging
import socket
import time

import aiohttp
import pytest

from tests.web.rig import TOKEN, Held, client, served, ward
from tracker.errors import TrackerError
from tracker.web.access import SESSION_SECONDS, Access

BEARER = {"Authorization": f"Bearer {TOKEN}"}
PRIVATE = [
    "/",
    "/api/fleet",
    "/api/entity?model=ward&id=bed-1",
    "/api/explanation?model=ward&id=bed-1&of=sepsis",
    "/api/robots?model=ward",
    "/api/site?model=ward",
    "/api/calibration",
]
PUBLIC = ["/healthz", "/readyz", "/metrics"]


async def statuses(session, paths, **headers):
    return {(await session.get(path, headers=headers)).status for path in paths}


async def test_only_known_host_names_reach_the_page():
    async with client(Held([ward(3)]), Access.read(hosts=["Ward.example, b.example:443"])) as session:
        for host in ("localhost:1", "127.0.0.1", "[::1]:80", "ward.example", "WARD.example.:8", "b.example"):
            assert await statuses(session, PRIVATE, Host=host) == {200}, host
        for host in (
            "other.example",
            "localhost.other.example",
            "127.0.0.1.example",
            "a@localhost",
            "192.0.2.1",
        ):
            assert await statuses(session, [*PRIVATE, "/static/main.js"], Host=host) == {403}, host
            assert await statuses(session, PUBLIC, Host=host) == {200}


async def test_a_token_guards_the_page_and_metrics_that_name_entities():
    source = Held([ward(3)])
    async with client(source, Access(TOKEN)) as session:
        for wrong in ("", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer é"):
            assert await statuses(session, PRIVATE, Authorization=wrong) == {401}
        assert await statuses(session, [f"/api/fleet?token={TOKEN}"]) == {401}
        assert await statuses(session, PRIVATE, **BEARER) == await statuses(session, PUBLIC) == {200}
        source.metrics_name_entities = True
        assert await statuses(session, ["/metrics"]) == {401}
        assert await statuses(session, ["/metrics"], Host="other.example", **BEARER) == {403}
        assert await statuses(session, ["/metrics"], **BEARER) == await statuses(session, PUBLIC[:2]) == {200}


async def test_beyond_loopback_the_page_is_off_without_a_token(caplog):
    class SeemsOpen(socket.socket):
        def getsockname(self):
            return "0.0.0.0", super().getsockname()[1]

    listener = SeemsOpen()
    listener.bind(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    async with served(Held([ward(3)]), listener=listener), aiohttp.ClientSession(url) as session:
        assert await statuses(session, PRIVATE) == {403}
        assert await statuses(session, PUBLIC) == {200}
        assert "TRACKER_HTTP_TOKEN" in await (await session.get("/")).text()
    assert "the page is off" in caplog.text


async def test_signing_in_gives_a_cookie_that_hides_the_token_and_ends(monkeypatch):
    async with client(Held([ward(3)]), Access(TOKEN)) as session:
        for body in ({"token": "wrong"}, {}, b"\xff\xfe"):
            refused = await session.post("/", data=body)
            assert refused.status == 401 and not refused.cookies
        reply = await session.post("/", data={"token": TOKEN}, allow_redirects=False)
        ((name, cookie),) = reply.cookies.items()
        assert cookie["httponly"] and cookie["samesite"] == "Strict" and TOKEN not in cookie.value
        assert await statuses(session, PRIVATE, Cookie=f"{name}={cookie.value}") == {200}
        assert await statuses(session, PRIVATE, Cookie=f"{name}=9{cookie.value}") == {401}
    assert not Access(TOKEN + "2").is_session(cookie.value)
    later = time.time() + SESSION_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert not Access(TOKEN).is_session(cookie.value)


async def test_other_sites_get_no_data_and_every_answer_has_the_policy():
    async with client(Held([ward(3)])) as session:
        assert await statuses(session, PRIVATE[1:], **{"Sec-Fetch-Site": "cross-site"}) == {403}
        for path in ("/", "/api/fleet", "/nothing", "/static/..%2Faccess.py"):
            reply = await session.get(path)
            assert reply.status == (200 if path in PRIVATE else 404)
            assert reply.headers["Content-Security-Policy"].startswith("default-src 'none'")
            assert reply.headers["Cache-Control"] == "no-store"


async def test_a_malformed_request_does_not_put_its_token_in_the_log(caplog):
    caplog.set_level(logging.DEBUG)
    async with served(Held([]), Access(TOKEN)) as url:
        reader, writer = await asyncio.open_connection("127.0.0.1", int(url.rpartition(":")[2]))
        writer.write(f"GET / HTTP/1.1\r\nHost: localhost\r\nAuthorization : Bearer {TOKEN}\r\n\r\n".encode())
        assert b" 400 " in await reader.readline()
        writer.close()
    assert TOKEN not in caplog.text + repr(Access(TOKEN))


def test_the_token_comes_from_a_file_as_editors_save_it_or_else_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACKER_HTTP_TOKEN", TOKEN.upper())
    (path := tmp_path / "token").write_bytes(f"\ufeff{TOKEN}\r\n\r\n".encode())
    assert (Access.read(path).token, Access.read().token) == (TOKEN, TOKEN.upper())


@pytest.mark.parametrize(
    "content", [b"", b"secret", b"secret\n" * 9, b"secret" * 999, "secret".encode("utf-16"), None]
)
def test_a_bad_token_is_refused_and_not_repeated(tmp_path, content):
    path = tmp_path / "secret"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(TrackerError, match="token") as refusal:
        Access.read(path)
    assert "secret" not in str(refusal.value)


def test_a_url_is_no_host_name():
    with pytest.raises(TrackerError, match="--http-host"):
        Access.read(hosts=["https://ward.example/"])
