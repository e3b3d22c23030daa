"""What the slots and workers of one node have in common."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from tracker.engine import Config
from tracker.engine.observers import Observers
from tracker.engine.partition.dispatcher import Dispatcher
from tracker.service.cluster.jetstream import JetStream
from tracker.service.cluster.pacing import Progress
from tracker.service.cluster.roster import Membership
from tracker.service.metrics import Timings
from tracker.service.metrics.buckets import Buckets
from tracker.service.mqtt.broker import Broker
from tracker.service.rejections import Rejections


@dataclass
class NodeContext:
    config: Config
    broker: Broker
    nats: JetStream
    membership: Membership
    dispatcher: Dispatcher
    progress: Progress
    timings: Timings
    loads: Buckets
    on_loaded: Callable[[], None]
    discard_state: bool
    observers: Observers
    rejections: Rejections = field(default_factory=Rejections)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Workers take turns, so that a pass of the event loop holds one slice of work, and heartbeats go."""
    heavy_turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    log_is_full: bool = False
    leaving: bool = False

    @property
    def partitions(self) -> int:
        return self.membership.roster.count("partition")
