"""The status topic in a cluster, where the holder of one lease speaks for all."""

from dataclasses import replace
from functools import partial

from tracker.service.cluster.context import NodeContext
from tracker.service.cluster.roster import Lease
from tracker.service.mqtt.connection import ConnectionOptions, MqttConnection
from tracker.service.mqtt.outbox import Outbox
from tracker.service.mqtt.reconnect import stay_connected
from tracker.service.status import Status
from tracker.service.tasks import together

GRACE = 5
"""Leases' lengths for which the cluster may be unready, as through a takeover or an election in NATS."""
WILL_DELAY = 15
"""Leases' lengths for which the broker holds `offline` back. A successor's connection cancels it."""


class ClusterStatus(Status):
    """Speaks for as long as `run` lasts. If nobody takes the lease after that, the will does."""

    def __init__(self, node: NodeContext, lease: Lease) -> None:
        self._node, self._lease, self._seconds = node, lease, node.membership.roster.lease
        super().__init__(
            node.runners,
            Outbox(node.traffic, notices=node.runners.notices),
            self._cluster_problem,
            GRACE * self._seconds,
        )

    async def run(self) -> None:
        node = self._node
        options = ConnectionOptions(
            on_published=self._outbox.on_published,
            session=node.membership.roster.client_id("w"),
            always_will=True,
            purpose="for the status",
        )

        async def attach(link: MqttConnection) -> None:
            self._outbox.attach(link)
            self.connected()

        permit = partial(node.membership.confirm, self._lease)
        while True:
            options = replace(options, will=self.will(WILL_DELAY * self._seconds))
            await together(stay_connected(node.broker, options, attach, "", permit), super().run())

    def _cluster_problem(self) -> str | None:
        """Unlike a node's own, it leaves out joining and leaving, through which the others work."""
        node, roster = self._node, self._node.membership.roster
        if not node.membership.in_force:
            return node.nats.problem or "the roster cannot be confirmed"
        if node.log_is_full:
            return "the log is full"
        unheld = (f"no node holds some {kind}" for kind, holders in roster.holders.items() if None in holders)
        return node.nats.problem or next(unheld, None) or roster.deaf or None
