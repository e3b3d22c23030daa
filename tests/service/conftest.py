import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from tracker.engine import load_config
from tracker.service.app import Service
from tracker.service.mqtt.embedded import embedded_broker
from tracker.service.tasks import in_background, until


@pytest.fixture(params=["embedded", "mosquitto 5", "mosquitto 3.1.1"])
async def broker(request):
    if request.param == "embedded":
        async with embedded_broker(0) as address:
            yield address
    else:
        yield replace(request.getfixturevalue("mosquitto").broker, version=request.param.split()[1])


@pytest.fixture
def serving(tmp_path):
    """Runs the service in this process for the length of a block, and then stops it cleanly."""

    @asynccontextmanager
    async def serve(config, broker, folder="state", **options):
        service, stop = Service(load_config(config), broker, tmp_path / folder, **options), asyncio.Event()
        async with in_background(service.run(stop)) as task:
            await asyncio.wait_for(until(service.started, task), 60)
            yield service
            stop.set()
            await task

    return serve
