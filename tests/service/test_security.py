"""Encrypted, authenticated and WebSocket connections, against Mosquitto on loopback."""

import ast
import asyncio
import os
import random
import socket
import stat
import subprocess
import traceback
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import trustme
from typer.testing import CliRunner

import tracker
from tests.conftest import skip_or_fail
from tests.rig import (
    MOSQUITTO,
    Mosquitto,
    TrackerProcess,
    eventually,
    free_port,
    message,
    publish,
    subscribed,
    wait_for,
)
from tracker.cli import app
from tracker.cli.options import find_broker
from tracker.engine.ingest.recordings import create_recording
from tracker.errors import TrackerError
from tracker.service.mqtt.connection import ConnectionOptions, MqttConnection, Refused
from tracker.service.mqtt.embedded import embedded_broker
from tracker.service.ports import http_listener

SECRET = "hunter2"
SCHEMES = ["mqtt", "mqtts", "ws", "wss"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """One broker with a listener for each scheme. All need the password, and TLS a client certificate."""
    if not MOSQUITTO:
        skip_or_fail("mosquitto is not installed")
    folder = tmp_path_factory.mktemp("site")
    ca = trustme.CA()
    ca.cert_pem.write_to_path(folder / "ca.pem")
    trustme.CA().cert_pem.write_to_path(folder / "other.pem")
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    client = ca.issue_cert("client.example")
    client.cert_chain_pems[0].write_to_path(folder / "client.pem")
    client.private_key_pem.write_to_path(folder / "client.key")
    (folder / "password").write_bytes(f"\ufeff{SECRET}\r\n".encode())
    (folder / "wrong").write_text(f"{SECRET}-not")
    subprocess.run(["mosquitto_passwd", "-b", "-c", folder / "users", "ann", SECRET], check=True)
    tls = [f"cafile {folder}/ca.pem", f"certfile {folder}/server.pem", f"keyfile {folder}/server.pem"]
    settings, ports = [f"password_file {folder}/users"], {}
    for scheme in SCHEMES[1:]:
        ports[scheme] = free_port()
        settings += [f"listener {ports[scheme]} 127.0.0.1", "socket_domain ipv4"]
        settings += ["protocol websockets"] * scheme.startswith("ws")
        settings += [*tls, "require_certificate true"] * (scheme != "ws")
    with Mosquitto(folder, settings) as server:
        wait_for(lambda: all(map(listening, ports.values())), 10)
        ports["mqtt"] = server.broker.port

        def url(scheme, host="127.0.0.1", port=None):
            path = f"/mqtt?token={SECRET}" * scheme.startswith("ws")
            return f"{scheme}://ann@{host}:{ports[port or scheme]}{path}"

        def files(scheme, **changes):
            names = {"password": "password"}
            if scheme in ("mqtts", "wss"):
                names |= {"ca": "ca.pem", "cert": "client.pem", "key": "client.key"}
            return {key: name and folder / name for key, name in (names | changes).items()}

        def broker(scheme, host="127.0.0.1", port=None, **changes):
            return find_broker(url(scheme, host, port), "auto", *files(scheme, **changes).values())

        def options(scheme, **changes):
            return [f"--{key}-file={path}" for key, path in files(scheme, **changes).items()]

        yield SimpleNamespace(url=url, broker=broker, options=options)


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.slow
async def test_a_full_socket_loses_nothing(site, scheme):
    payload = random.Random(0).randbytes(2**19)
    async with (
        subscribed(site.broker("mqtt"), "t") as received,
        MqttConnection(site.broker(scheme), ConnectionOptions(), version5=True) as link,
    ):
        with socket.socket(fileno=os.dup(link._paho.socket().fileno())) as same:
            same.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**15)
        for _ in range(2):
            link.publish("t", payload, retain=False)
            link.flush()
        await eventually(lambda: len(received) == 2, 10)
    assert [item.payload for item in received] == [payload, payload]


@pytest.mark.parametrize("scheme", SCHEMES[1:])
@pytest.mark.parametrize("version", ["5", "3.1.1"])
@pytest.mark.slow
async def test_a_burst_with_large_payloads_arrives_whole_on_one_connection(site, scheme, version, caplog):
    broker, noise = replace(site.broker(scheme), version=version), random.Random(0)
    sizes = [2**21, 1, 2**19, *[20] * 1000, 2**14, 2**17, 5]
    sent = [message("t", noise.randbytes(size)) for size in sizes]
    async with (
        subscribed(broker, "t") as received,
        MqttConnection(site.broker("mqtt"), ConnectionOptions(), version5=True) as other,
    ):
        await publish(broker, *sent)
        async with asyncio.timeout(15):
            # An idle Mosquitto 2.0.11 writes only 4 kB to a WebSocket every 100 ms, so it is kept busy.
            while len(received) < len(sent):
                other.publish("noise", b"", retain=False)
                other.flush()
                await asyncio.sleep(0.0005)
    assert [item.payload for item in received] == [item.payload for item in sent]
    assert "lost the connection" not in caplog.text


@pytest.mark.parametrize(
    ("scheme", "fault", "cause"),
    [
        *[(scheme, {"password": "wrong"}, "user name and password") for scheme in SCHEMES],
        *[(scheme, {"ca": "other.pem"}, "not trusted.*--ca-file") for scheme in ("mqtts", "wss")],
        *[(scheme, {"ca": None}, "not trusted.*--ca-file") for scheme in ("mqtts", "wss")],
        *[(scheme, {"host": "localhost"}, "Hostname mismatch") for scheme in ("mqtts", "wss")],
        *[(scheme, {"cert": None, "key": None}, "client certificate") for scheme in ("mqtts", "wss")],
        ("mqtts", {"port": "mqtt"}, "this port has TLS"),
        ("mqtt", {"port": "mqtts"}, "may want mqtts://"),
        ("ws", {"port": "mqtt"}, "WebSocket handshake"),
        ("mqtt", {"ca": "ca.pem"}, "not encrypted"),
        ("mqtts", {"ca": "wrong"}, "no certificate in PEM"),
        ("mqtts", {"key": "server.pem"}, "its own key"),
        ("mqtts", {"password": SECRET}, "--password-file: No such file"),
    ],
)
@pytest.mark.slow
async def test_a_failure_names_its_cause_and_no_secret(site, scheme, fault, cause, caplog):
    caplog.set_level("DEBUG")
    with pytest.raises(TrackerError, match=cause) as caught:
        await publish(site.broker(scheme, **fault), message("t", 1))
    assert SECRET not in "".join(traceback.format_exception(caught.value)) + caplog.text


@pytest.mark.parametrize("command", ["watch", "record", "simulate ward"])
@pytest.mark.slow
def test_each_client_command_takes_the_credentials(site, command):
    arguments = [*command.split(), "--broker", site.url("wss"), "--duration", "0.5"]
    assert CliRunner().invoke(app, [*arguments, *site.options("wss")]).exit_code == 0
    refused = CliRunner().invoke(app, [*arguments, *site.options("wss", ca="other.pem")])
    assert "not trusted" in str(refused.exception)


@pytest.mark.parametrize("password", [SECRET, f"{SECRET}-not"])
@pytest.mark.slow
def test_the_service_shows_no_secret(site, tmp_path, password):
    service = TrackerProcess("textbook", site.url("wss"), tmp_path, *site.options("wss")[1:])
    service.start(wait=password == SECRET, env=os.environ | {"TRACKER_PASSWORD": password})
    try:
        wait_for(lambda: ("ready" if password == SECRET else "name and password") in service.log.read_text())
        shown = "".join(service.get(path)[1] for path in ("/", "/metrics", "/healthz", "/readyz"))
    finally:
        service.stop()
    assert "tracker_" in shown
    assert SECRET not in shown + service.log.read_text()
    assert not any(SECRET.encode() in file.read_bytes() for file in service.state.iterdir())


@pytest.mark.parametrize("scheme", ["", "mqtt://", "wss://", "http://", "mqtt:/", "://"])
@pytest.mark.parametrize("odd", [*"/?#@[]: \n%\\", "%40", "://", "\udcff", "℀"])
def test_an_odd_password_in_a_url_is_never_shown(scheme, odd):
    try:
        broker = find_broker(f"{scheme}ann:4711{odd}{SECRET}@127.0.0.1:1", "auto")
        shown = f"{broker} {broker!r}"
    except TrackerError as error:
        shown = "".join(traceback.format_exception(error, limit=0))
    assert SECRET not in shown and "4711" not in shown


async def test_the_embedded_broker_needs_a_login_to_leave_loopback(monkeypatch):
    monkeypatch.setattr("tracker.service.mqtt.embedded.listen", lambda *_, **__: pytest.fail("it listened"))
    with pytest.raises(TrackerError, match="only with a login"):
        async with embedded_broker(0, "0.0.0.0", "ann"):
            pass


async def test_the_embedded_broker_enforces_its_login_before_touching_a_session():
    received = []
    owner = ConnectionOptions(lambda link, delivery: received.append(delivery.payload), session="owner")
    async with (
        embedded_broker(0, "127.0.0.1", "ann", SECRET) as broker,
        MqttConnection(broker, owner, version5=False) as link,
    ):
        await link.subscribe(["t"])
        for username, password in [(None, None), ("ann", None), ("ann", "no"), ("bob", SECRET)]:
            stranger = replace(broker, username=username, password=password)
            with pytest.raises(Refused, match="user name and password"):
                await MqttConnection(
                    stranger, ConnectionOptions(session="owner"), version5=False
                ).__aenter__()
        await publish(replace(broker, version="auto"), message("t", 1))
        await asyncio.wait_for(eventually(lambda: received), 5)
    assert received == [b"1"]


@pytest.mark.parametrize("address", ["0", ":0"])
def test_http_listens_on_loopback_unless_given_a_host(address):
    with http_listener(address) as listener:
        assert listener.getsockname()[0] == "127.0.0.1"


@pytest.mark.parametrize("name", ["new.jsonl", "new.jsonl.gz", "old.jsonl"])
def test_recordings_are_private(tmp_path, name):
    (tmp_path / "old.jsonl").touch(0o644)
    create_recording(tmp_path / name, overwrite=True).close()
    assert stat.S_IMODE((tmp_path / name).stat().st_mode) == 0o600


@pytest.mark.slow
def test_nothing_unpickles_and_only_a_configured_model_runs_code():
    risky = {"pickle", "marshal", "shelve", "joblib", "dill", "subprocess", "eval", "exec", "allow_pickle"}
    found = set()
    for path in Path(tracker.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Name | ast.alias | ast.ImportFrom | ast.keyword):
                words = {getattr(node, key, None) for key in ("id", "name", "module", "arg")}
                found |= {(path.name, word) for word in words & risky}
    assert found == {("custom_code.py", "exec")}
