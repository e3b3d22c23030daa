"""Runs one config as `count` engines, each `Engine(config, history, partition=Partition(index, count))`.

What the caller does:
- It stamps each message, and gives it to every partition that `Dispatcher.partitions` names.
- It gives each of `engine.take_forwards()` to its destination, which takes it like any other message.
  A forward has no `at`. Each destination must get an origin's forwards in order and without gaps, and may get
  them any number of times. None may be left untaken at `runtime.dump_shared()`.
- To restore a partition, it loads a dump and gives the same messages, forwards and ticks in the same order.
  If it discards a model's state, it still calls `runtime.load_numbering` with the old `dump_shared()`.

Given messages in one order, partitions differ from a single process only as follows:
- A bound device's readings take a detour, in order among themselves. So they may change places with those of
  the entity's other sources, its labels, commands and timers. Stamped readings give the same raw belief in
  any order, and an entity's `Reserve` keeps one that was overtaken from being refused as late. The posteriors
  on the way, a `reset`, `accept`, `remove` or `facts`, and an offline notice depend on the order, as in one
  process.
- A reading that is no more than `Partition.lateness` late is taken, even if `window_time` would refuse it.
  `limits.memory_bytes` does not count the few copies of a state that are kept for this.
- `max_entities` and `limits.memory_bytes` bound all entities. Each partition admits `Partition.room` of them.
  A `bind` to an entity whose partition is full is accepted, and the readings are refused.
- Scores cover all entities. Their `recent` window, drift and recalibration depend on the order in which
  pairs reach them. Other partitions get the corrections whenever the scores are published.
- A refusal is reported once, but those of one message may come in an event from each partition.
"""

from collections.abc import Sequence

from tracker.engine.config import Config
from tracker.engine.core import Engine
from tracker.engine.ingest.commands import Bind, Unbind, parse_command
from tracker.engine.ingest.readings import parse_json
from tracker.engine.messages import Message
from tracker.engine.partition.channel import PREFIX
from tracker.engine.partition.ownership import partition_of


class Dispatcher:
    """Its answers depend on the config and the message alone."""

    def __init__(self, config: Config, count: int) -> None:
        self._count = count
        self._most = config.limits.payload_bytes
        self._engine = Engine(config)
        """Reads topics and routes, and is never given a message."""
        self.subscriptions = self._engine.subscriptions
        self.unrouted = 0
        """Messages on topics that no model reads, which no partition can count."""

    def partitions(self, message: Message) -> Sequence[int]:
        """Those that must get a message, which has its arrival time. One that is refused goes to one."""
        return sorted({partition_of(id, self._count) for id in self._ids(message)})

    def _ids(self, message: Message) -> list[str]:
        topic, router = message.topic, self._engine.router
        readable = len(message.payload) <= self._most
        if topic.startswith(PREFIX) or not (
            (found := self._engine.addressee(topic)) or router.matches(topic)
        ):
            self.unrouted += 1
            return []
        try:
            if found and found[0] == "commands" and readable:
                command = parse_command(parse_json(message.payload))
                if isinstance(command, Bind | Unbind):
                    return [command.device]
            if not found and readable and (payloads := router.translate(message).payloads):
                return [name for _, _, name in payloads]
        except Exception:
            pass  # The partition meets the same fault, and reports it.
        return [found[1] if found else topic]


def split(engine: Engine, engines: Sequence[Engine]) -> None:
    """Divides a single process's state among fresh engines, one for each partition in order.

    Every entity is marked as changed. History stays with the caller, who moves it by `partition_of`.
    """
    count = len(engines)
    if [(each.partition.index, each.partition.count) for each in engines if each.partition] != [
        (index, count) for index in range(count)
    ]:
        raise ValueError("there must be one engine for each partition, in order")
    for model, whole in engine.runtimes.items():
        runtimes = [each.runtimes[model] for each in engines]
        for name in whole.entities:
            runtime = runtimes[partition_of(name, count)]
            runtime.load(name, whole.dump(name))
            runtime.changed.add(name)
        bindings = whole.bindings
        for device in dict.fromkeys([*bindings.unclaimed, *bindings.devices, *bindings.feeds]):
            runtimes[partition_of(device, count)].bindings.copy(device, bindings)
        corrections = whole.scorer.recalibrator.corrections()
        for runtime in runtimes:
            if runtime.keeps_scores:
                runtime.aggregator.load(whole.scorer.dump())
                runtime.aggregator.corrections = corrections
            else:
                runtime.scorer.recalibrator.load(corrections)
