import numpy as np
import pytest
from prometheus_client import CollectorRegistry, Histogram, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from tests.engine.partitioned import Cluster
from tests.engine.rig import HMM, INPUTS, T, send
from tests.estimators.test_conformance import EXAMPLES
from tracker.engine import Config, Engine, load_config
from tracker.errors import TrackerError
from tracker.service.metrics import EngineCollector, PosteriorCollector
from tracker.service.metrics.buckets import Buckets, histogram

ILL = {"variable": "ill", "states": ["no", "yes"], "inputs": INPUTS, "refresh": 10, **HMM}
PULSE = {
    "family": "particle",
    "particles": 200,
    "stale_after": 100,
    "vitals": {"pulse": {"mean": 80, "sd": 10, "timescale": 30}},
    "inputs": {"hr": {"measures": "pulse", "sd": 2}},
    "events": {"fast": {"variable": "pulse", "above": 100}},
}


def configure(model=ILL, **metrics):
    return Config.model_validate({"models": {"m": model}, "metrics": metrics})


def watched(model=ILL, **metrics):
    """A scraper, and the one engine that it reads."""
    scrape = Scraper(configure(model, **metrics))
    return scrape, scrape.start()


class Scraper:
    def __init__(self, config):
        self.config, self.engines, self.now = config, [], 0.0
        self.posteriors = PosteriorCollector(config, lambda: self.engines, lambda: self.now)
        self.registry = CollectorRegistry()
        self.registry.register(self.posteriors)
        self.counters = EngineCollector(lambda: self.engines)
        self.registry.register(self.counters)

    def start(self, partition=None):
        self.engines.append(Engine(self.config, partition=partition, observers=self.posteriors.observers))
        self.counters.refresh()
        return self.engines[-1]

    def text(self):
        return generate_latest(self.registry).decode()

    def __call__(self, name, *by):
        """The sums of a metric by these labels, read back from the text that Prometheus gets."""
        sums = {}
        for family in text_string_to_metric_families(self.text()):
            for sample in family.samples:
                if sample.name == f"tracker_{name}":
                    key = " ".join(sample.labels[label] for label in by)
                    sums[key] = sums.get(key, 0) + sample.value
        return sums if by else sums.get("")


def test_buckets_agree_with_the_client_librarys_histogram():
    bounds = (0.001, 0.5, 1, 10)
    ours, theirs = Buckets(bounds), Histogram("h", "", buckets=bounds, registry=None)
    for value in [0, *bounds, 11, *np.random.default_rng(0).lognormal(size=100)]:
        ours.observe(value)
        theirs.observe(value)
    expected = [sample for sample in theirs.collect()[0].samples if sample.name != "h_created"]
    assert histogram("h", "", (), {(): ours}).samples == expected


def test_no_entity_is_named_by_default():
    scrape, engine = watched()
    send(engine, {"s": "hi"}, T, entity="alice")
    assert scrape("readings_total") == 1
    assert "alice" not in scrape.text() and "tracker_entity_" not in scrape.text()


def test_a_scrape_does_not_walk_the_entities():
    class Unwalkable(dict):
        __iter__ = items = values = keys = None

    scrape, engine = watched(entities=["m"])
    send(engine, {"s": "hi"}, T)
    engine.runtimes["m"].entities = Unwalkable(engine.runtimes["m"].entities)
    assert scrape("entities") == 1


def test_statuses_follow_the_posteriors_through_silence_restart_and_removal():
    scrape, engine = watched(PULSE)
    send(engine, {"hr": 80}, T + 60, entity="sound")
    for second in range(-10, 60):
        events = send(engine, {"hr": 81.37}, T + second, entity="stuck")
    assert scrape("suspect_sources", "source") == {"hr": 1}
    assert events[0].payload["status"] == "suspect"
    assert scrape("entities", "status") == {"ok": 1, "learning": 0, "suspect": 1, "stale": 0, "error": 0}

    after, restored = watched(PULSE)
    restored.runtimes["m"].load("stuck", engine.runtimes["m"].dump("stuck"))
    assert after("entities", "status") == {"ok": 0, "learning": 0, "suspect": 1, "stale": 0, "error": 0}
    send(restored, {"command": "remove"}, T + 61, kind="commands", entity="stuck")
    assert after("entities", "status") == {"ok": 0, "learning": 0, "suspect": 0, "stale": 0, "error": 0}

    list(engine.wait_until(T + 200))
    assert scrape("entities", "status") == {"ok": 0, "learning": 0, "suspect": 0, "stale": 2, "error": 0}
    send(engine, {"hr": 83}, T + 201, entity="stuck")
    assert scrape("entities", "status") == {"ok": 1, "learning": 0, "suspect": 0, "stale": 1, "error": 0}


def test_an_entity_that_is_learning_is_not_counted_as_ok():
    def present(scrape):
        return {status: count for status, count in scrape("entities", "status").items() if count}

    model = {"family": "anomaly", "learning": 30, "stale_after": 100, "inputs": {"x": {}}}
    scrape, engine = watched(model)
    for second in range(50):
        send(engine, {"x": second**2 % 17}, T + second, entity="old")
    send(engine, {"x": 1}, T + 50, entity="young")
    assert present(scrape) == {"ok": 1, "learning": 1}

    after, restored = watched(model)
    restored.runtimes["m"].load("young", engine.runtimes["m"].dump("young"))
    assert present(after) == {"learning": 1}
    send(restored, {"command": "remove"}, T + 51, kind="commands", entity="young")
    assert present(after) == {}
    list(engine.wait_until(T + 200))
    assert present(scrape) == {"stale": 2}


def test_a_failing_model_has_its_own_status_and_counter():
    scrape, engine = watched(PULSE)
    send(engine, {"hr": 80}, T)
    engine.runtimes["m"].failed("e", KeyError("misspelt"), None)
    assert scrape("entities", "status") == {"ok": 0, "learning": 0, "suspect": 0, "stale": 0, "error": 1}
    assert (scrape("errors_total"), scrape("conflicts_total")) == (1, 0)


def test_health_and_age_count_evidence_and_not_predictions():
    scrape, engine = watched(PULSE)
    healths = [send(engine, {"hr": 95 + i, "ts": T + i}, T + i + 3)[0].payload["health"] for i in range(5)]
    assert list(engine.wait_until(T + 90))
    assert scrape("filter_fit_count") == 5
    assert scrape("filter_fit_sum") == pytest.approx(sum(health["fit"] for health in healths))
    assert scrape("filter_effective_particles_sum") == pytest.approx(sum(health["ess"] for health in healths))
    ages = scrape("evidence_age_seconds_bucket", "le")
    assert (ages["2.5"], ages["5.0"]) == (0, 5)


def test_entity_gauges_are_capped_and_expire():
    scrape, engine = watched(entities=["m"], max_series=5, expires="1min")
    for name in "ab":
        send(engine, {"s": "hi"}, T, entity=name)
    assert scrape("entity_gauges_capped") == 0
    send(engine, {"s": "hi"}, T, entity="c")
    assert scrape("entity_probability", "entity", "state") == pytest.approx(
        {"a no": 0.2, "a yes": 0.8, "b no": 0.2, "b yes": 0.8}
    )
    assert scrape("entity_gauges_capped") == 1

    scrape.now = 50
    send(engine, {"s": "hi"}, T + 50, entity="a")
    assert scrape("entity_probability", "entity", "state")["b yes"] < 0.8  # Its prediction has moved.
    scrape.now = 61
    assert set(scrape("entity_probability", "entity")) == {"a"}
    send(engine, {"s": "hi"}, T + 61, entity="c")
    send(engine, {"command": "remove"}, T + 61, kind="commands", entity="a")
    assert set(scrape("entity_probability", "entity")) == {"c"}
    assert scrape("entity_gauges_capped") == 0


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_family_is_watched_within_the_cap(name):
    scrape, engine = watched(EXAMPLES[name].model, entities=["m"], max_series=30)
    for i in range(20):
        engine.read("m", f"e{i}", {"ts": T, **EXAMPLES[name].reading(i)}, T)
    assert scrape("evidence_age_seconds_count") == 20
    assert 0 < scrape.text().count('{entity="') <= 30


def test_an_awkward_id_stays_one_label():
    scrape, engine = watched(PULSE, entities=["m"])
    name = 'bed "1"\\\n} 9 é'
    posterior = engine.read("m", name, {"hr": 99}, T)[0].payload
    assert scrape("entity_mean", "entity") == {name: posterior["beliefs"]["pulse"]["mean"]}
    assert scrape("entity_standard_deviation") == posterior["beliefs"]["pulse"]["sd"]
    assert scrape("entity_event_probability", "event") == {"fast": posterior["events"]["fast"]}


def test_gauges_for_an_unknown_model_are_refused(coin_config):
    coin_config.write_text(coin_config.read_text() + "metrics: {entities: [coins]}\n")
    with pytest.raises(TrackerError, match=r"tracker.yaml:11.*unknown model 'coins'"):
        load_config(coin_config)


@pytest.mark.parametrize(
    ("model", "scores"),
    [
        (ILL, ["brier_score", "log_loss", "auroc", "error", "bin_predicted", "standard_error"]),
        (PULSE, ["coverage_ratio", "width", "bias", "rmse", "crps"]),
    ],
)
@pytest.mark.slow
def test_nodes_add_up_to_one_engine_and_one_has_the_scores(model, scores):
    (one, whole), random = watched(model), np.random.default_rng(1)
    cluster = Cluster(whole.config, 3)
    nodes = [Scraper(whole.config), Scraper(whole.config)]
    for index, part in enumerate(cluster.partitions):
        part.engine = nodes[index // 2].start(part.engine.partition)
    for i in range(60):
        x = random.normal()
        reading, label = (
            ({"x": x}, {"ill": "yes" if x + random.normal() > 0 else "no"})
            if model is ILL
            else ({"hr": 80 + 5 * x}, {"pulse": 80 + 5 * x + random.normal(0, 3)})
        )
        for engine in (whole, cluster):
            send(engine, {"ts": T + i, **reading}, T + i, entity=f"e{i % 7}")
            send(engine, {"ts": T + i, **label}, T + i, kind="labels", entity=f"e{i % 7}")
    assert {node("calibration_labels") for node in nodes} == {60, None}
    sums = ("readings_total", "labels_total", "entities", "entities_capacity", "filter_fit_sum")
    for name in (*sums, *(f"calibration_{key}" for key in scores)):
        assert sum(node(name) or 0 for node in nodes) == pytest.approx(one(name)), name


def test_counters_do_not_fall_when_an_engine_leaves():
    scrape, first = watched()
    second = scrape.start()
    for engine in (first, second):
        send(engine, {"s": "hi"}, T)
    scrape.engines.remove(first)
    assert [(scrape("readings_total"), scrape("entities")) for _ in range(2)] == [(2, 1)] * 2
