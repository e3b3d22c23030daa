"""Partition engines on streams in memory, which a test may advance in any order, save and crash."""

import copy
from collections import defaultdict

from tracker.calibration import History
from tracker.engine import Engine, Message
from tracker.engine.partition.dispatcher import Dispatcher
from tracker.engine.partition.ownership import Partition


class Node:
    def __init__(self, config, partition):
        self.config, self.partition = config, partition
        self.stream = []
        """Messages, forwards and ticks."""
        self.events = []
        """Those of each place in the stream, when it was first read."""
        self._start({}, defaultdict(History), 0)
        self.save()

    def step(self):
        record = self.stream[self.position]
        events = self.engine.handle(record) if isinstance(record, Message) else self.engine.tick(record)
        if self.position == len(self.events):
            self.events.append(events)
        else:
            assert [(e.topic, e.encode()) for e in events] == [
                (e.topic, e.encode()) for e in self.events[self.position]
            ], "a replay must repeat its events"
        self.position += 1
        return events

    def save(self):
        dumps = {
            model: (runtime.dump_shared(), {name: runtime.dump(name) for name in runtime.entities})
            for model, runtime in self.engine.runtimes.items()
        }
        self._saved = dumps, copy.deepcopy(self.histories), self.position

    def crash(self):
        self._start(*copy.deepcopy(self._saved))

    def _start(self, dumps, histories, position):
        self.histories, self.position = histories, position
        self.engine = Engine(self.config, histories.__getitem__, self.partition)
        for model, (shared, entities) in dumps.items():
            self.engine.runtimes[model].load_shared(shared)
            for name, packed in entities.items():
                self.engine.runtimes[model].load(name, packed)


class Cluster:
    def __init__(self, config, count, **settings):
        self.dispatcher = Dispatcher(config, count)
        self.partitions = [Node(config, Partition(index, count, **settings)) for index in range(count)]

    @property
    def engines(self):
        return [partition.engine for partition in self.partitions]

    @property
    def events(self):
        return [event for partition in self.partitions for events in partition.events for event in events]

    def append(self, record):
        """A message, or the time of a tick."""
        indices = self.dispatcher.partitions(record) if isinstance(record, Message) else None
        for index in range(len(self.partitions)) if indices is None else indices:
            self.partitions[index].stream.append(record)

    def run(self, index, most=10**9):
        partition = self.partitions[index]
        steps = min(most, len(partition.stream) - partition.position)
        return [event for _ in range(steps) for event in partition.step()]

    def forward(self, index):
        for destination, batch in self.engines[index].take_forwards():
            assert destination != index
            self.partitions[destination].stream.append(batch)

    def settle(self):
        events = []
        while True:
            for index in range(len(self.partitions)):
                events += self.run(index)
                self.forward(index)
            if all(partition.position == len(partition.stream) for partition in self.partitions):
                return events

    def handle(self, record):
        self.append(record)
        return self.settle()

    def scramble(self, records, random):
        for record in records:
            self.append(record)
            self.stir(random)
        self.settle()

    def stir(self, random):
        """One partition works a little, sends its forwards, saves, or goes back to what it last saved."""
        index, what = random.randrange(len(self.partitions)), random.random()
        if what < 0.55:
            self.run(index, random.randint(1, 6))
        elif what < 0.9:
            self.forward(index)
            if what < 0.65:
                self.partitions[index].save()
        else:
            self.partitions[index].crash()
