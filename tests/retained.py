"""A ward whose retained messages change in every way, and a Mosquitto that goes back in time."""

import json
import shutil
import signal
import time
from itertools import count

from tests.rig import eventually, message, payloads, publish, subscribed, wait_for

WARD = {
    "family": "bayes",
    "variable": "ill",
    "states": ["no", "yes"],
    "alarms": {"ill": {"of": "ill.yes", "raise": 0.9}},
    "inputs": {
        "hr": {"kind": "held", "gaussian": {"no": {"mean": 70, "sd": 15}, "yes": {"mean": 110, "sd": 15}}}
    },
}


class Fleet:
    """Each method returns once the broker has the events of what it sends."""

    def __init__(self, broker, folder):
        self.broker, self.config, self._clock = broker, folder / "ward.yaml", count(int(time.time()) - 9000)
        self.config.write_text(json.dumps({"models": {"ward": WARD}, "home_assistant": True}))

    def reading(self, entity, rate):
        return message(f"sensors/ward/{entity}", {"ts": next(self._clock), "hr": rate})

    async def begin(self):
        readings = self.reading("worsens", 60), self.reading("recovers", 120), self.reading("leaves", 120)
        await self._send(9, *readings, self._label())

    async def go_on(self):
        """Returns the alarm that this raises."""
        readings = self.reading("worsens", 120), self.reading("recovers", 60), self.reading("arrives", 60)
        removal = message("commands/ward/leaves", {"command": "remove"})
        heard = await self._send(10, *readings, removal, self._label())
        return payloads(each for each in heard if each.topic == "beliefs/ward/worsens/alarm")[0]

    def _label(self):
        return message("labels/ward/worsens", {"ts": next(self._clock), "ill": "yes"})

    async def _send(self, events, *messages):
        async with subscribed(self.broker, "beliefs/ward/#", "homeassistant/#") as heard:
            await publish(self.broker, *messages)
            await eventually(lambda: len({each.topic for each in heard if not each.retain}) == events)
        return [each for each in heard if not each.retain]


async def retained(broker):
    """All that a new subscriber gets, but for the trackers' claims."""
    async with subscribed(broker, "beliefs/#", "homeassistant/#", "end") as heard:
        await publish(broker, message("end", b""))
        await eventually(lambda: any(each.topic == "end" for each in heard))
    return {each.topic: each.payload for each in heard if each.retain and "/trackers/" not in each.topic}


def save_backup(server):
    _database(server).unlink(missing_ok=True)
    server.process.send_signal(signal.SIGUSR1)
    wait_for(_database(server).exists)
    shutil.copy(_database(server), _database(server).with_suffix(".backup"))


def restore_backup(server):
    _kill(server)
    shutil.copy(_database(server).with_suffix(".backup"), _database(server))
    server.start()


def forget(server):
    _kill(server)
    _database(server).unlink(missing_ok=True)
    server.start()


def _kill(server):
    server.process.kill()
    server.process.wait()


def _database(server):
    return server.process.args[-1].with_name("mosquitto.db")
