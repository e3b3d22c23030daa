"""Real recordings give the same posteriors through Mosquitto as through `tracker replay`."""

import json
from collections import defaultdict

from tests.rig import eventually, message, payloads, publish, subscribed, tracker
from tracker.engine import load_config
from tracker.engine.ingest.recordings import read_recording
from tracker.engine.ingest.table_messages import table_rows


async def compare(serving, broker, scenario, file, messages):
    result = tracker("replay", scenario, file)
    assert result.returncode == 0, result.stderr
    events = [json.loads(line) for line in result.stdout.splitlines()]
    replayed = [event["payload"] for event in events if event["topic"].endswith("/posterior")]
    async with serving(scenario, broker) as service, subscribed(broker, "beliefs/+/+/posterior") as received:
        await publish(broker, *messages)
        await eventually(lambda: service.traffic.messages_received == len(messages), 120)
        await eventually(lambda: len(received) >= len(replayed), 120)
    assert by_entity(payloads(received)) == by_entity(replayed)
    assert service.runner.engine.calibration_events()[0].payload == events[-1]["payload"]
    return replayed


def by_entity(posteriors):
    grouped = defaultdict(list)
    for posterior in posteriors:
        grouped[posterior["entity"]].append(posterior)
    return grouped


async def test_the_office(serving, mosquitto, public_data):
    file, messages = public_data / "occupancy" / "datatest.txt", []
    for entity, reading, label in table_rows(file, load_config("occupancy").models["occupancy"]):
        messages += [
            message(f"sensors/occupancy/{entity}", reading),
            message(f"labels/occupancy/{entity}", label),
        ]
    assert len(await compare(serving, mosquitto.broker, "occupancy", file, messages)) == 2665


async def test_the_five_robots(serving, mosquitto, public_data):
    file = public_data / "landmarks" / "messages.jsonl.gz"
    replayed = await compare(serving, mosquitto.broker, "landmarks", file, list(read_recording(file)))
    assert len(by_entity(replayed)) == 5
