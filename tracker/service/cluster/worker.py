"""One partition's runner, over the cluster's log and state streams.

It loads the partition's checkpoint and connects under its client id. Both cut off the last holder.
"""

import asyncio
import time

from tracker.engine.partition.ownership import Partition
from tracker.service.cluster.checkpoints import JetStreamStore
from tracker.service.cluster.context import NodeContext
from tracker.service.cluster.partition_log import PartitionLog
from tracker.service.cluster.roster import Lease
from tracker.service.mqtt.connection import ConnectionOptions, MqttConnection
from tracker.service.mqtt.outbox import Outbox
from tracker.service.mqtt.reconnect import stay_connected
from tracker.service.runner import Runner
from tracker.service.tasks import together, wait_until

CHECKPOINT_AFTER_WORK = 0.5
"""Seconds in the engines of all a node's partitions. A takeover repeats that, and publishes its events."""
CHECKPOINT_AFTER = 10.0
CHECKPOINT_SHARE = 0.05
"""Of a node's time. Where states are large, checkpoints are spaced out to stay within it."""
BYTES_PER_SECOND = 50e6
"""A checkpoint's cost is reckoned from its size, since its duration is mostly other partitions' work."""


class Worker:
    """Holds one partition for as long as `run` lasts."""

    def __init__(self, node: NodeContext, lease: Lease) -> None:
        self._node, self._lease = node, lease
        wake = asyncio.Event()
        outbox = Outbox(node.traffic, wake.set, node.runners.notices)
        self.store = JetStreamStore(node.nats, node.config.models, lease.number, lease.epoch)
        self.log = PartitionLog(node, lease, outbox, wake)
        partition = Partition(lease.number, node.partitions)
        self.runner = Runner(
            node.runners, self.log, self.store, outbox, wake, self._checkpoint_due, partition
        )

    def stop(self) -> None:
        """`run` returns after a last checkpoint."""
        self.runner.stop()

    async def run(self) -> None:
        node, began = self._node, time.perf_counter()
        await self.runner.recover(discard=node.record.discard)
        node.loads.observe(time.perf_counter() - began)
        options = ConnectionOptions(
            on_published=self.runner.outbox.on_published,
            session=node.membership.roster.client_id("p", self._lease.number),
            purpose=f"for partition {self._lease.number}",
        )
        await together(
            stay_connected(node.broker, options, self._attach, "", self._permit),
            self.log.run(),
            self.store.keep_collecting(self.log.places),
            self._work(),
        )

    async def _permit(self) -> None:
        """At a cold start, a replay's events would replace the retained ones that are yet to be compared."""
        membership = self._node.membership
        await wait_until(lambda: self._lease.number not in membership.roster.uncompared)
        await membership.confirm(self._lease)

    async def _attach(self, link: MqttConnection) -> None:
        # If the lease is ours now, any successor connects later, and the broker then drops this connection.
        await self._node.membership.confirm(self._lease)
        self.runner.outbox.attach(link)

    async def _work(self) -> None:
        await self.runner.run()
        if self.runner.unsaved:
            await self.runner.checkpoint()

    def _checkpoint_due(self) -> bool:
        runner, membership = self.runner, self._node.membership
        if not runner.unsaved:
            return False
        if self._node.log_is_full:
            return runner.checkpoint_age > CHECKPOINT_AFTER
        held = len(membership.roster.held(membership.node, "partition")) or 1
        least = max(1, held * self.store.last_bytes / BYTES_PER_SECOND / CHECKPOINT_SHARE)
        urgent = runner.lanes.unsaved_work > CHECKPOINT_AFTER_WORK / held
        return runner.checkpoint_age > (least if urgent else max(least, CHECKPOINT_AFTER))
