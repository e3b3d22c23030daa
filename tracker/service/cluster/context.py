"""What the intake and the workers of one node have in common."""

from dataclasses import dataclass

from tracker.engine import Config
from tracker.engine.partition.dispatcher import Dispatcher
from tracker.service.cluster.jetstream import JetStream
from tracker.service.cluster.roster import Membership
from tracker.service.configs import ConfigRecord
from tracker.service.context import RunnerContext
from tracker.service.metrics.buckets import Buckets
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.connection import Traffic


@dataclass(kw_only=True)
class NodeContext:
    """Made once the node has joined, and kept when it joins again."""

    runners: RunnerContext
    broker: Broker
    traffic: Traffic
    nats: JetStream
    membership: Membership
    dispatcher: Dispatcher
    record: ConfigRecord
    """Of the config that the node has adopted, which is the dispatcher's."""
    loads: Buckets
    """Of the time that a partition takes to load."""
    log_is_full: bool = False
    leaving: bool = False

    @property
    def config(self) -> Config:
        return self.runners.config

    @property
    def partitions(self) -> int:
        return self.membership.roster.count("partition")
