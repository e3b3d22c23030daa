import asyncio

from tracker.service.mqtt.connection import Delivery, Traffic
from tracker.service.mqtt.ingest import Intake
from tracker.service.mqtt.redelivery import SeenDeliveries


def test_a_delivery_that_is_repeated_before_its_batch_is_stored_counts_once():
    intake, link = Intake(100, Traffic(), asyncio.Event()), object()
    for payload, qos, packet_id, again in [
        (b"a", 1, 1, False),
        (b"b", 0, 0, False),
        (b"a", 1, 1, True),
        (b"b", 0, 0, False),
        (b"c", 1, 2, True),
        (b"c", 1, 2, True),
        (b"a", 1, 3, False),
    ]:
        intake.on_message(link, Delivery("t", payload, qos, packet_id, again, False))
    batch = intake.take()
    assert b"".join(each.payload for each in SeenDeliveries().fresh(batch.messages, batch.marks)) == b"abbca"
