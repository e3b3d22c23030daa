"""Short runs of the crash trial, on each broker."""

from dataclasses import replace

import pytest

from tests.brokers import NatsMqtt
from tests.service.chaos import EDITS, FAULTS, Trial

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("version", ["5", "3.1.1"])
async def test_kills_reloads_cuts_and_restarts_under_load_lose_no_reading_and_double_none(
    mosquitto, tmp_path, version
):
    outcome = await Trial(tmp_path, mosquitto, seed=1, version=version).run([*EDITS, *FAULTS, *EDITS])
    assert outcome.exact and outcome.sent == 5400, outcome


async def test_rabbitmq_loses_none_and_doubles_none(rabbitmq, tmp_path):
    trial = Trial(tmp_path, rabbitmq, seed=1)
    outcome = await trial.run(["kill", "cut", "crash_loop", "reload"])
    assert outcome.exact, outcome
    assert "keeps the tracker's session for only 24 h" in trial.service.log.read_text()


@pytest.mark.usefixtures("nats_mqtt")
async def test_nats_loses_none_and_doubles_none(tmp_path):
    (folder := tmp_path / "hasty").mkdir()
    with NatsMqtt(folder, ['ack_wait: "1s"']) as server:
        outcome = await Trial(folder, server, seed=1, linger=1.5).run(["kill", "cut", "crash_loop", "reload"])
    # Order cannot be kept for a message that NATS had yet to number; test_packet_ids.py covers the others.
    assert replace(outcome, unlike_replay=0).exact, outcome
