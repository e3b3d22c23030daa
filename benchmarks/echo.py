"""The peer: a bare aiomqtt loop that republishes each message and does nothing else."""

import asyncio
import socket
import sys

import aiomqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties


async def main(port):
    properties = Properties(PacketTypes.CONNECT)
    properties.ReceiveMaximum = 1000
    async with aiomqtt.Client(
        "127.0.0.1",
        port,
        protocol=aiomqtt.ProtocolVersion.V5,
        properties=properties,
        socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
    ) as client:
        await client.subscribe("sensors/#", qos=1)
        print("ready", flush=True)
        async for message in client.messages:
            _, model, entity = message.topic.value.split("/")
            await client.publish(f"beliefs/{model}/{entity}/posterior", message.payload, qos=1, retain=True)


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
