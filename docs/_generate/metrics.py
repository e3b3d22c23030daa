"""The metrics, from the service's collectors, and the alert rules that ship with them."""

import re
from collections.abc import Iterator
from pathlib import Path

from prometheus_client import Metric
from ruamel.yaml import YAML

from docs._generate.markup import code, described, table
from tracker.service.metrics import EngineCollector, transport
from tracker.service.metrics.buckets import Buckets
from tracker.service.metrics.posteriors import entity_metrics, health_metrics
from tracker.service.metrics.scores import score_metrics
from tracker.service.notices import Notices

ALERTS = Path(__file__).parents[2] / "deploy/prometheus/alerts.yml"


def metrics() -> Iterator[str]:
    """The collectors are asked for their families with nothing to count."""
    plain = list(transport.transport_metrics(**dict.fromkeys(transport.COUNTERS | transport.GAUGES, 0)))
    cluster = [family for family in plain if family.name.startswith("tracker_cluster_")]
    common = [family for family in plain if family not in cluster]
    for heading, families in {
        "Connections and storage": [*common, transport.queue_depths(0, 0), *Notices().collect()],
        "Cluster nodes": [*cluster, transport.load_times(Buckets([]))],
        "Latency": transport.Timings().collect(),
        "Models": [*EngineCollector(list).collect(), *health_metrics({})],
        "Scores": score_metrics({}),
        "Single entities": entity_metrics({}, []),
    }.items():
        yield f"## {heading}"
        yield table(("Metric", "Type", "Labels", "Meaning"), map(_row, families))


def _row(family: Metric) -> tuple[str, ...]:
    name = family.name + "_total" * (family.type == "counter")
    return f"`{name}`", family.type, code(family._labelnames), described(family.documentation, name)


def alerts() -> Iterator[str]:
    """Each rule's summary, with the names of labels in place of their values."""
    rows = []
    for group in YAML(typ="safe").load(ALERTS)["groups"]:
        for rule in group["rules"]:
            summary = described(rule["annotations"].get("summary"), rule["alert"])
            summary = re.sub(r"{{ \$labels\.(\w+) }}", lambda label: f"`{label[1].upper()}`", summary)
            rows.append((f"`{rule['alert']}`", rule["labels"]["severity"], rule.get("for", "0s"), summary))
    yield table(("Alert", "Severity", "After", "Meaning"), rows)
