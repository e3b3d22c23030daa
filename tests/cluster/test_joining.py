import asyncio

import pytest
import trustme

from tests.cluster.rig import Nats, NodeProcess, judging
from tests.rig import eventually, tracker
from tests.service.chaos import Wire
from tracker.cli.cluster import find_servers
from tracker.errors import TrackerError
from tracker.service.cluster import broker_probe
from tracker.service.cluster.jetstream import JetStream
from tracker.service.cluster.settings import Cluster

pytestmark = pytest.mark.cluster


async def test_a_node_that_disagrees_is_refused_and_the_others_go_on(start, coin_config):
    first = await start(coin_config)
    with pytest.raises(TrackerError, match="has 4 partitions, not 5"):
        await start(coin_config, partitions=5)
    coin_config.write_text(coin_config.read_text() + "seed: 1\n")
    with pytest.raises(TrackerError, match="have another config"):
        await start(coin_config)
    await eventually(first.ready)
    await first.stop()
    assert (await start(coin_config, partitions=None)).node.scope == "partitions 0-3 of 4"


async def test_a_node_that_loses_the_broker_leaves_its_share_to_the_others(
    start, coin_config, mosquitto, monkeypatch
):
    monkeypatch.setattr(broker_probe, "PATIENCE", 0.5)
    first = await start(coin_config, lease=1)
    async with Wire(mosquitto.broker) as wire:
        second = await start(coin_config, broker=wire.address, lease=30)
        assert second.node.membership.roster.lease == 1 and len(second.node.workers) == 2
    await eventually(lambda: first.ready() and first.node.scope == "partitions 0-3 of 4")
    assert second.node.problem == "not connected to the broker" and not second.node.workers
    await second.stop()


async def test_the_page_and_metrics_work_and_the_last_death_says_offline(
    servers, name, mosquitto, coin_config, tmp_path
):
    node = NodeProcess(
        coin_config, mosquitto.broker, servers, name, tmp_path, "--partitions", 2, "--lease", 0.25
    )
    async with judging(mosquitto.broker) as judge:
        try:
            await asyncio.to_thread(node.start)
            await eventually(lambda: "partitions 0-1 of 2" in node.get("/api/fleet")[1])
            await eventually(lambda: node.metric("tracker_cluster_slots") == 1)
            await eventually(lambda: judge.last.get("beliefs/status") == b"online")
        finally:
            node.kill()
        await eventually(lambda: judge.last["beliefs/status"] == b"offline")
    assert servers.password not in node.log.read_text()
    assert not node.state.exists()


def test_a_wrong_password_is_named_but_not_shown(servers, mosquitto, coin_config):
    urls = servers.urls.replace("//", "//tracker:opensesame@")
    result = tracker(
        "run", coin_config, "--broker", mosquitto.broker, "--cluster", urls, "--http", "127.0.0.1:0"
    )
    assert result.returncode == 1 and "refused the login" in result.stderr
    assert "opensesame" not in result.stderr and "Traceback" not in result.stderr


async def test_tls_needs_a_trusted_server_and_one_server_is_enough(
    nats_server, servers, tmp_path, monkeypatch
):
    authority, pem, ca, password = (
        trustme.CA(),
        *(tmp_path / name for name in ("server.pem", "ca.pem", "pass")),
    )
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(ca)
    monkeypatch.setenv("TRACKER_CLUSTER_USERNAME", "tracker")
    with Nats(tmp_path, 1, f'tls {{cert_file: "{pem}", key_file: "{pem}"}}') as server:
        password.write_text(server.password + "\n")
        url = server.urls.replace("nats:", "tls:")
        async with JetStream(Cluster(find_servers(url, password, ca))) as nats:
            await nats.open_keys()
            assert await nats.swap("key", b"value", 0)
        for untrusted in (find_servers(url, password), find_servers(servers.urls.replace("nats:", "tls:"))):
            with pytest.raises(TrackerError, match="TLS with NATS"):
                await JetStream(Cluster(untrusted)).__aenter__()


async def test_a_node_reports_its_share_and_its_connections(start, coin_config, mosquitto):
    value = (await start(coin_config)).node.registry.get_sample_value
    expected = {"ready": 1, "connected": 1, "cluster_partitions": 4, "cluster_slots": 1}
    expected |= {"cluster_load_seconds_count": 4, "cluster_takeovers_total": 0, "messages_unrouted_total": 0}
    assert {name: value(f"tracker_{name}") for name in expected} == expected
    mosquitto.stop()
    await eventually(lambda: value("tracker_ready") == value("tracker_connected") == 0)
