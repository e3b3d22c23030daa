"""Metrics of one node's connections, leases and checkpoints."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from prometheus_client import Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from tracker.service.cluster.ingest_shard import IngestShard
from tracker.service.cluster.worker import Worker
from tracker.service.metrics.buckets import histogram
from tracker.service.metrics.transport import traffic_metrics

if TYPE_CHECKING:
    from tracker.service.cluster.node import Node


class NodeCollector(Collector):
    def __init__(self, node: "Node") -> None:
        self._node = node
        self._process = ProcessCollector(registry=None)
        self._departed = Counter(messages_received=0, messages_redelivered=0, connections=0)
        self._departed.update(events_published=0, events_refused=0, checkpoint_bytes=0)

    def retire(self, duty: IngestShard | Worker) -> None:
        """Keeps its counts, since a counter that fell would read as a restart."""
        self._departed.update(_counts(duty))

    def collect(self) -> Iterator[Metric]:
        node = self._node
        slots, workers, membership = node.slots, node.workers, node.membership
        duties: list[IngestShard | Worker] = [*slots, *workers]
        counts = self._departed.copy()
        for duty in duties:
            counts.update(_counts(duty))
        written = counts.pop("checkpoint_bytes")
        waiting = sum(len(slot.intake.batch.messages) for slot in slots)
        yield from traffic_metrics(
            (waiting + sum(each.lanes.behind for each in workers), sum(len(each.outbox) for each in workers)),
            connected=all(duty.connected for duty in duties),
            ready=node.problem is None,
            store_writable=node.nats.problem is None,
            store_size_bytes=sum(worker.checkpoints.stored_bytes for worker in workers),
            **counts,
        )
        unheld = sum(holder is None for holder in membership.roster.holders["partition"])
        for name, meaning, value in (
            ("nodes", "Nodes in the cluster.", len(membership.roster.nodes)),
            ("partitions", "Partitions that this node holds.", len(workers)),
            ("partitions_unheld", "Partitions that no node holds.", unheld),
            ("slots", "Intake slots that this node holds.", len(slots)),
            ("backlog", "Records waiting for this node's partitions.", sum(each.backlog for each in workers)),
            ("log_bytes", "Size of the whole log.", node.log_bytes),
        ):
            yield GaugeMetricFamily(f"tracker_cluster_{name}", meaning, value)
        for name, meaning, value in (
            ("takeovers", "Silent nodes that this one struck off.", membership.takeovers),
            ("replaced", "Times that this node found itself struck off.", node.replaced),
            ("checkpoint_bytes", "Bytes of checkpoints written.", written),
        ):
            yield CounterMetricFamily(f"tracker_cluster_{name}", meaning, value)
        yield histogram("tracker_cluster_load_seconds", "Time to load one partition.", (), {(): node.loads})
        yield from node.timings.collect()
        yield from self._process.collect()


def _counts(duty: IngestShard | Worker) -> dict[str, int]:
    if isinstance(duty, IngestShard):
        return {
            "messages_received": duty.intake.received,
            "messages_redelivered": duty.intake.redelivered,
            "connections": duty.connections,
        }
    return {
        "messages_redelivered": duty.reader.redelivered,
        "events_published": duty.outbox.published,
        "events_refused": duty.outbox.refused,
        "checkpoint_bytes": duty.checkpoints.written,
    }
