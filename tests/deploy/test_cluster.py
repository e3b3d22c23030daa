"""The cluster's compose file, as plain processes. The tests share one stack, and the last one breaks it."""

import asyncio
import json
import re
import shutil
import socket
from pathlib import Path

import pytest

from tests.conftest import ROOT
from tests.deploy.dashboards import (
    check_exposition,
    check_panel,
    check_rules,
    check_variables,
    filled,
    panels,
)
from tests.deploy.stack import CLUSTER, Stack, fetch, login, program
from tests.rig import eventually, payloads, subscribed

pytestmark = pytest.mark.cluster

SERVERS = ("nats1", "nats2", "nats3")
NODES = ("tracker", "tracker2", "tracker3")
PANELS = panels("cluster", "service", "beliefs")


@pytest.fixture(scope="module")
def stack(tmp_path_factory, image):
    program("nats-server")
    folder = tmp_path_factory.mktemp("cluster")
    ward = shutil.copytree(ROOT / "scenarios" / "ward", folder / "ward")
    # A shorter forecast is scored sooner.
    config = (ward / "tracker.yaml").read_text().replace("forecast: [10s]", "forecast: [2s]")
    (ward / "tracker.yaml").write_text(config + "metrics: {entities: [ward, vitals]}\n")
    # Now and then an artefact lies outside its sensor's valid range, and is rightly rejected.
    world = ward / "simulation.yaml"
    world.write_text(re.sub(r"artefacts: [\d.]+", "artefacts: 0", world.read_text()))
    with Stack(folder, CLUSTER, image, CONFIG_DIR=ward) as stack:
        stack.up("mosquitto", *SERVERS, "prometheus", *NODES, together=True)
        stack.up("simulator")
        stack.wait(stack.query, "min(tracker_cluster_partitions) == 5 and sum(tracker_ready) == 3")
        for scored in (
            'calibration_labels{model="vitals"}',
            'calibration_labels{model="ward"}',
            "forecast_labels",
        ):
            stack.wait(stack.query, f"count_over_time(tracker_{scored}[1m]) > 3 and tracker_{scored} > 0")
        stack.wait(stack.query, "rate(tracker_snapshot_seconds_count[40s]) > 0")
        yield stack


def shown(stack, title):
    return stack.query(filled(PANELS[title]["targets"][0]["expr"]))


async def test_simulated_readings_become_posteriors_and_the_panels_count_each_entity_once(stack):
    async with subscribed(login(stack, "operator"), "beliefs/+/+/posterior") as posteriors:
        await eventually(lambda: len(posteriors) > 50)
        await asyncio.sleep(1)
    entities = {(event["model"], event["entity"]) for event in payloads(posteriors)}
    assert shown(stack, "Entities") == [len(entities)]
    assert [rate > 0 for rate in shown(stack, "Readings by node")] == [True] * 3
    assert sum(stack.query("tracker_messages_received_total")) > 0
    assert shown(stack, "Nodes") == [3]
    assert (sum(shown(stack, "Partitions")), sum(shown(stack, "Intake"))) == (16, 1)
    assert shown(stack, "Events refused") == shown(stack, "Rejections") == [0]
    assert set(stack.query("count by (model, variable) (tracker_calibration_labels)")) == {1}


@pytest.mark.parametrize(
    ("port", "user", "secret", "admitted"),
    [
        (4222, "tracker", "nats_tracker", True),
        (4222, None, None, False),
        (4222, "tracker", None, False),
        (4222, "route", "nats_route", False),
        (6222, None, None, False),
        (6222, "tracker", "nats_tracker", False),
    ],
)
def test_nats_wants_a_password_of_clients_and_another_of_routes(stack, port, user, secret, admitted):
    hello = {"verbose": False, "user": user, "pass": secret and stack.secret(secret)}
    for server in SERVERS:
        with socket.create_connection(("127.0.0.1", stack.addresses[server, port]), 10) as connection:
            lines = connection.makefile("rb")
            assert lines.readline().startswith(b"INFO")
            connection.sendall(f"CONNECT {json.dumps(hello)}\r\nPING\r\n".encode())
            assert lines.readline() == (b"PONG\r\n" if admitted else b"-ERR 'Authorization Violation'\r\n")


def test_every_stream_is_on_the_volumes_of_all_three_servers(stack):
    for server in SERVERS:
        streams = (stack.folder / server).glob("var/tmp/nats/jetstream/*/streams/*")
        assert len(list(streams)) == 4


@pytest.mark.parametrize("password", ["", 'a"b'])
def test_nats_does_not_start_with_an_unusable_secret(tmp_path, password):
    with Stack(tmp_path, CLUSTER) as stack:
        (tmp_path / "nats1/run/secrets/nats_tracker").write_text(password)
        stack.start("nats1")
        assert stack.processes["nats1"].wait(10) == 1
        assert "run deploy/make-secrets" in stack.logs()


@pytest.mark.parametrize("node", NODES)
def test_promtool_finds_no_fault_in_a_nodes_metrics(stack, node):
    token = {"Authorization": f"Bearer {stack.secret('http_token')}", "Host": f"{node}:8080"}
    exposition = fetch(f"http://127.0.0.1:{stack.ports[node]}/metrics", token).decode()
    check_exposition(exposition)
    queries = json.dumps(panels("cluster"))
    assert [
        name for name in re.findall(r"# TYPE (tracker_cluster_\w+)", exposition) if name not in queries
    ] == []


# The ward has no particle filter.
@pytest.mark.parametrize("title", [title for title in PANELS if title != "Effective particles"])
def test_a_panel_has_data_and_the_labels_of_its_legend(stack, title):
    check_panel(stack, PANELS[title])


def test_the_dashboards_variables_have_choices(stack):
    check_variables(stack, "cluster")


def test_the_alert_rules_read_real_metrics_and_are_quiet(stack):
    check_rules(stack, absent="tracker_history_dropped")


def test_no_secret_is_in_a_log_or_on_a_command_line(stack):
    commands = "".join(Path(f"/proc/{each.pid}/cmdline").read_text() for each in stack.processes.values())
    assert commands.count("nats-server") == 3
    assert [name for name in stack.file["secrets"] if stack.secret(name) in commands + stack.logs()] == []


def test_the_panels_show_a_takeover(stack):
    entities = shown(stack, "Entities")
    stack.kill("tracker2")
    stack.wait(lambda: shown(stack, "Partitions") == [8, 8] and shown(stack, "Entities") == entities)
    stack.wait(lambda: shown(stack, "Nodes") == [2] and shown(stack, "Takeovers") == [1])
    stack.wait(lambda: shown(stack, "Partitions unheld") == shown(stack, "Ready") == [0])
    stack.wait(lambda: stack.healthy("tracker") and stack.healthy("tracker3"))
