"""The peer of the service: a loop on paho's public API, which echoes each message or calls a library on it.

It is pipelined, as the service is: it does not wait for one acknowledgement before it publishes again.

python -m benchmarks.speed.loop PORT [PEER FOLDER]
"""

import json
import socket
import sys
from collections import defaultdict
from pathlib import Path

from paho.mqtt.client import CallbackAPIVersion, Client, MQTTv5
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties


def main(port, start=None):
    """`start` makes an entity's function from a reading to its beliefs."""
    entities = defaultdict(start)

    def on_message(client, userdata, message):
        _, model, entity = message.topic.split("/")
        payload = message.payload
        if start:
            reading = json.loads(payload)
            payload = json.dumps({"ts": reading.pop("ts"), "beliefs": entities[entity](reading)})
        client.publish(f"beliefs/{model}/{entity}/posterior", payload, qos=1, retain=True)

    client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5)
    client.max_inflight_messages_set(0)
    client.on_connect = lambda *_: client.subscribe("sensors/#", qos=1)
    client.on_subscribe = lambda *_: print("ready", flush=True)
    client.on_message = on_message
    properties = Properties(PacketTypes.CONNECT)
    properties.ReceiveMaximum = 1000
    client.connect("127.0.0.1", port, properties=properties)
    client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    client.loop_forever()


if __name__ == "__main__":
    start = None
    if len(sys.argv) > 2:
        from benchmarks.speed import loop_peers

        start = getattr(loop_peers, sys.argv[2])(Path(sys.argv[3]))
    main(int(sys.argv[1]), start)
