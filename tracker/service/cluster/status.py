"""The status topic, which speaks for the whole cluster."""

from functools import partial

import aiomqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tracker.service.cluster.context import NodeContext
from tracker.service.cluster.roster import Lease
from tracker.service.mqtt.connection import ConnectionOptions, MqttConnection
from tracker.service.mqtt.reconnect import stay_connected

WILL_DELAY = 15
"""Leases' lengths for which the broker holds `offline` back. A successor's connection cancels it."""


async def stay_online(node: NodeContext, lease: Lease, seconds: float) -> None:
    """For the holder of one lease, which lasts `seconds`, until cancelled."""
    topic = node.config.topics.status
    delay = Properties(PacketTypes.WILLMESSAGE)  # type: ignore[no-untyped-call]
    delay.WillDelayInterval = round(WILL_DELAY * seconds)
    client = ConnectionOptions(
        session=node.membership.roster.client_id("w"),
        will=aiomqtt.Will(topic, b"offline", qos=1, retain=True, properties=delay),
        purpose="for the status",
    )

    async def announce(link: MqttConnection) -> None:
        link.publish(topic, b"online", retain=True)
        link.flush()

    await stay_connected(node.broker, client, announce, "", partial(node.membership.confirm, lease))
