"""Metrics of one process's connections, queues and store."""

from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from tracker.service.metrics.buckets import Buckets, histogram

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)
COUNTERS = {
    "messages_received": "Messages delivered by the broker.",
    "messages_redelivered": "Deliveries recognised as repeats, and skipped.",
    "messages_lost": "Messages that the broker is known to have dropped, for want of room in its queue.",
    "events_published": "Events that the broker acknowledged.",
    "events_refused": "Events that the broker would not take.",
    "history_dropped": "Records of history dropped at limits.state_bytes. A cluster does not report this.",
    "connections": "Connections made to the broker for reading.",
    "cluster_takeovers": "Silent nodes that this one evicted.",
    "cluster_replaced": "Times that this node found itself evicted.",
    "cluster_checkpoint_bytes": "Bytes of checkpoints written.",
}
GAUGES = {
    "connected": "1 while connected to the broker.",
    "ready": "1 while /readyz answers 200.",
    "rivals": "Other running trackers that publish on the same topics.",
    "backlog_seconds": "How long the oldest message that the engine has yet to work has waited in the log.",
    "backlog_bytes": "Size of what waits in the journal for the engine. A cluster does not report this.",
    "store_writable": "0 while writes to the store fail.",
    "store_size_bytes": "Size of the store's files, or of a node's checkpoints.",
    "cluster_nodes": "Nodes in the cluster.",
    "cluster_partitions": "Partitions that this node holds.",
    "cluster_partitions_unheld": "Partitions that no node holds.",
    "cluster_slots": "1 on the node that holds the intake, and 0 on the others.",
    "cluster_backlog": "Records of up to 256 messages that wait for this node's partitions.",
    "cluster_log_bytes": "Size of the whole log.",
}


def transport_metrics(**values: float) -> Iterator[Metric]:
    """Each is named in `COUNTERS` or `GAUGES`."""
    for name, value in values.items():
        if name in COUNTERS:
            yield CounterMetricFamily(f"tracker_{name}", COUNTERS[name], value)
        else:
            yield GaugeMetricFamily(f"tracker_{name}", GAUGES[name], value)


def queue_depths(inward: int, outward: int) -> Metric:
    """The messages that wait on the way in and out."""
    meaning = "Messages waiting to be logged (in), or for the broker's acknowledgement (out)."
    depths = GaugeMetricFamily("tracker_queue_depth", meaning, labels=["queue"])
    depths.add_metric(["in"], inward)
    depths.add_metric(["out"], outward)
    return depths


def load_times(loads: Buckets) -> Metric:
    """How long a node's partitions took to load."""
    return histogram("tracker_cluster_load_seconds", "Time to load one partition.", (), {(): loads})


class Timings(Collector):
    """Histograms of how long a process takes over each part of its work."""

    def __init__(self) -> None:
        self.update = Buckets((0.000025, 0.00005, 0.0001, 0.00025, *_SECONDS))
        self.commit = Buckets(_SECONDS)
        self.snapshot = Buckets(_SECONDS)
        self.lag = Buckets(_SECONDS)

    def collect(self) -> Iterator[Metric]:
        for name, meaning, buckets in (
            ("update", "Time to turn one message into its events.", self.update),
            ("commit", "Time to commit one batch to the log.", self.commit),
            ("snapshot", "Time to write one checkpoint.", self.snapshot),
            ("lag", "Time from the arrival of a batch's first message to its last event.", self.lag),
        ):
            yield histogram(f"tracker_{name}_seconds", meaning, (), {(): buckets})
