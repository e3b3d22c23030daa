"""Keeps a client connected."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

import aiomqtt

from tracker.errors import TrackerError
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.connection import ConnectionOptions, MqttConnection, Refused
from tracker.service.mqtt.connector import Connector

log = logging.getLogger(__name__)

FIRST_WAIT = 0.1
LONGEST_WAIT = 5.0


async def stay_connected(
    broker: Broker,
    client: ConnectionOptions,
    on_connect: Callable[[MqttConnection], Awaitable[None]],
    advice: str | None = None,
    permit: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """Runs until cancelled, and calls `on_connect` for each new connection.

    If the first attempt fails, this raises; but with `advice` it says that and goes on trying.
    Each attempt waits for `permit`.
    """
    loop = asyncio.get_running_loop()
    wait, complaint, ever_connected = FIRST_WAIT, "", False
    purpose = client.purpose and f", {client.purpose}"
    connector = Connector(broker, client)
    while True:
        if permit:
            await permit()
        began, hint = loop.time(), ""
        try:
            async with AsyncExitStack() as stack:
                if await connector.prepare() and permit:
                    await permit()
                link = await connector.connect(stack)
                log.info("connected to %s with MQTT %s%s", broker, link.version, purpose)
                complaint, ever_connected = "", True
                await on_connect(link)
                await asyncio.wait([link.lost])
            problem = f"lost the connection to {broker}"
        except Refused as error:
            problem = f"cannot use the broker at {broker}: {error}"
        except aiomqtt.MqttError as error:
            problem = f"no MQTT broker answers at {broker} ({error})"
            hint = "" if ever_connected else f" {advice}"
        if not ever_connected and advice is None:
            raise TrackerError(problem)
        if problem != complaint:
            log.warning("%s%s; retrying.%s", problem, purpose, hint)
        complaint = problem
        wait = FIRST_WAIT if loop.time() - began > 2 * LONGEST_WAIT else min(2 * wait, LONGEST_WAIT)
        await asyncio.sleep(wait * random.uniform(0.5, 1))
