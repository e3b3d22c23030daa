"""Labels score what subscribers saw. The oracle is a subscriber who notes when each posterior came."""

import random
from bisect import bisect_right
from contextlib import closing

import pytest
from pytest import approx

from tests.engine.partitioned import Cluster
from tests.engine.rig import T, on
from tests.rig import message
from tests.service.rig import Stored
from tracker.base.packing import pack
from tracker.calibration import History
from tracker.engine import Config, Engine
from tracker.service.storage.history import StoredHistory
from tracker.service.storage.sqlite import Database

MAT = {
    "family": "hmm",
    "variable": "occupied",
    "states": ["no", "yes"],
    "rates": {"no": {"yes": 0.2}, "yes": {"no": 0.2}},
    "rates_per": "1h",
    "inputs": {"bed": {"kind": "held", "bernoulli": {"no": 0.1, "yes": 0.9}}},
}
SAMPLED = {"bed": MAT["inputs"]["bed"] | {"kind": "sample"}}
STATUS = {
    "topic": "mats/{entity}",
    "model": "m",
    "availability": "mats/{entity}/status",
    "read": {"bed": "bed"},
}


def mat(**settings):
    return Config.model_validate({"models": {"m": MAT | settings}, "routes": [STATUS]})


def reading(second, bed, at=None, entity="a"):
    return message(
        f"sensors/m/{entity}", {"ts": T + second, "bed": bed}, at=T + (second if at is None else at)
    )


def label(start, end, truth, at, entity="a"):
    return message(f"labels/m/{entity}", {"ts": T + start, "until": T + end, "occupied": truth}, at=T + at)


def status(word, at):
    return message("mats/a/status", word.encode(), at=T + at)


class Subscriber:
    def __init__(self, config):
        self.config, self.engine = config, Engine(config)
        self.times, self.seen = [], []

    def play(self, messages, until=0):
        for each in sorted(messages, key=lambda each: each.at):
            self.wait(each.at)
            self.note(each.at, self.handle(each))
        self.wait(T + until)
        return self

    def handle(self, each):
        return self.engine.handle(each)

    def wait(self, now):
        while (due := self.engine.next_due) <= now:
            self.note(due, self.engine.tick(due))

    def note(self, at, events):
        assert not on("rejected", events)
        for posterior in on("posterior", events):
            self.times.append(at)
            self.seen.append(posterior)

    @property
    def scores(self):
        return self.engine.calibration_events()[0].payload["variables"]["occupied"]

    def require(self, truths):
        """`truths` are by second. A posterior that was marked stale answers for none."""
        shown = [(self.seen[bisect_right(self.times, T + second) - 1], truths[second]) for second in truths]
        errors = [
            (1 - posterior["beliefs"]["occupied"]["probs"][truth]) ** 2
            for posterior, truth in shown
            if posterior["status"] != "stale"
        ]
        assert (self.scores["count"], self.scores["unmatched"]) == (len(errors), len(truths) - len(errors))
        assert self.scores["brier"] == approx(sum(errors) / len(errors))


class Restarting(Subscriber):
    """Its tracker saves before every message, and starts again from the store before every other one."""

    def __init__(self, config, store):
        super().__init__(config)
        self.store, self.handled = store, 0
        self.stored = Stored(config, store)
        self.engine = self.stored.engine

    def handle(self, each):
        self.stored.save()
        self.handled += 1
        if self.handled % 2:
            self.stored = Stored(self.config, self.store)
            self.engine = self.stored.engine
        return self.engine.handle(each)


class Partitioned(Subscriber):
    def __init__(self, config):
        super().__init__(config)
        self.cluster = Cluster(config, 3)

    def handle(self, each):
        for partition in self.cluster.partitions:
            partition.save()
            partition.crash()
        return self.cluster.handle(each)

    def wait(self, now):
        while (due := min(engine.next_due for engine in self.cluster.engines)) <= now:
            self.note(due, self.cluster.handle(due))

    @property
    def scores(self):
        (event,) = (event for engine in self.cluster.engines for event in engine.calibration_events())
        return event.payload["variables"]["occupied"]


@pytest.fixture(params=["memory", "disk", "cluster"])
def subscribe(request, tmp_path):
    if request.param != "disk":
        yield Subscriber if request.param == "memory" else Partitioned
        return
    with closing(Database(tmp_path)) as store:
        yield lambda config: Restarting(config, store)


def minutes(start, end, truth="yes"):
    return dict.fromkeys(range(start, end, 60), truth)


GETS_IN = [reading(0, "off"), reading(1200, "on")]
CLIMB = approx((0.804**2 + 0.312**2 + 0.049**2 + 0.007**2) / 18, abs=1e-4)
"""From the second minute to the twentieth, subscribers see 0.196, 0.688, 0.951, 0.993 and then 0.998."""


@pytest.mark.parametrize("at", [1000, 1800, 2400, 30 * 86_400])
def test_a_label_scores_the_predictions_whether_it_comes_before_during_or_long_after(subscribe, at):
    seen = subscribe(mat(max_ahead="1h")).play([*GETS_IN, label(1320, 2400, "yes", at)], 2400)
    seen.require(minutes(1320, 2400))
    assert seen.scores["brier"] == CLIMB


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"stale_after": None},
        {"refresh": None},
        {"refresh": "7min", "stale_after": "2h"},
        {"publishing": {"min_interval": "5min"}},
        {"publishing": {"on_change": True, "small_changes": "10min"}},
        {"alarms": {"up": {"of": "occupied.no", "raise": 0.6, "dwell": "150s"}}},
    ],
    ids=str,
)
@pytest.mark.slow
def test_any_stream_is_scored_as_its_subscriber_would_score_it(subscribe, settings):
    chance, start, truths = random.Random(1), 0, {}
    messages = []
    for _ in range(12):
        end, occupied = start + 60 * chance.choice([2, 4, 15, 50, 200]), chance.random() < 0.5
        messages.append(reading(start + chance.uniform(1, 59), "on" if occupied else "off"))
        if chance.random() < 0.3:
            messages.append(status(chance.choice(["online", "online", "offline"]), start + 100))
        truth = "yes" if occupied else "no"
        messages.append(label(start + 60, end, truth, end + chance.choice([-500, 0, 9000])))
        truths |= minutes(start + 60, end, truth)
        start = end
    subscribe(mat(**settings)).play(messages, start).require(truths)


@pytest.mark.parametrize("online", [-1, 2900])
def test_a_settled_belief_answers_for_as_long_as_its_device_is_online(subscribe, online):
    night = [
        *GETS_IN,
        status("online", online),
        status("offline", 30_000),
        label(1320, 33_000, "yes", 40_000),
    ]
    seen = subscribe(mat()).play(night)
    assert not any(T + 3000 < at < T + 30_000 for at in seen.times)
    seen.require(minutes(1320, 33_000))
    assert seen.scores["unmatched"] == 50


@pytest.mark.parametrize(("gap", "count"), [("10min", 9), ("2h", 78)])
def test_max_gap_runs_from_the_last_reading_and_overrides_staleness(gap, count):
    seen = Subscriber(mat(calibration={"max_gap": gap})).play([*GETS_IN, label(1320, 6000, "yes", 6000)])
    assert (seen.scores["count"], seen.scores["unmatched"]) == (count, 78 - count)
    assert seen.scores["brier"] * count / 18 == CLIMB


@pytest.mark.parametrize("late", [(1100, "off"), (1210, "on"), (1210, "off"), (1490, "off")], ids=str)
def test_a_late_reading_does_not_rewrite_what_was_seen_before_it_came(subscribe, late):
    messages = [*GETS_IN, reading(*late, at=2410), label(1260, 2460, "yes", 2450)]
    subscribe(mat()).play(messages).require(minutes(1260, 2460))


def test_a_late_reading_answers_for_its_own_time_and_follows_the_predictions(subscribe):
    config = mat(refresh="10min", inputs=SAMPLED)
    seen = subscribe(config).play([*GETS_IN, reading(1740, "off", at=1830), label(1740, 1920, "no", 1920)])
    predicted, late = (posterior["beliefs"]["occupied"]["probs"]["yes"] for posterior in seen.seen[-2:])
    assert seen.scores["brier"] == approx((late**2 + predicted**2 + late**2) / 3)


def test_a_clock_that_has_fallen_behind_catches_up_with_its_predictions():
    behind = [reading(second, "off", at=second + 600) for second in range(1210, 6000, 30)]
    seen = Subscriber(mat()).play([*GETS_IN, *behind, reading(6000, "on", at=6600)], 8000)
    seen.play([label(6120, 7200, "yes", 8000)])
    assert seen.scores["brier"] == CLIMB


def test_a_reset_ends_the_beliefs_before_it(subscribe):
    reset = message("commands/m/a", {"command": "reset"}, at=T + 1810)
    subscribe(mat()).play([*GETS_IN, reset, label(1200, 2400, "yes", 2400)]).require(minutes(1200, 2400))


def test_being_idle_longer_than_keep_drops_no_history(subscribe):
    config = mat(stale_after=None, calibration={"keep": "30min"}, inputs=SAMPLED)
    twice = [label(0, 1800, "yes", at) for at in (1800, 9000, 19_000, 20_000)]
    subscribe(config).play([*GETS_IN, *twice, label(1800, 2400, "no", 21_000)]).require(
        minutes(0, 1800) | minutes(1800, 2400, "no")
    )


def test_without_arrival_times_a_row_with_only_a_label_is_scored_against_the_belief_at_its_time():
    engine, errors = Engine(mat()), []
    engine.read("m", "a", [{"ts": T, "bed": "off"}, {"ts": T + 1200, "bed": "on"}])
    for second in range(1320, 2400, 60):
        (posterior,) = on("posterior", engine.read("m", "a", {"ts": T + second}))
        errors.append(posterior["beliefs"]["occupied"]["probs"]["no"] ** 2)
        engine.label("m", "a", {"ts": T + second, "occupied": "yes"})
    brier = engine.calibration_events()[0].payload["variables"]["occupied"]["brier"]
    assert brier == approx(sum(errors) / len(errors))
    assert brier == CLIMB


def test_history_on_disk_answers_as_that_in_memory_does(tmp_path):
    chance, plain = random.Random(0), History()
    with closing(Database(tmp_path)) as store:
        stored = StoredHistory(store.db, "m")
        for step in range(2000):
            ts = float(step - chance.choice([0, 0, 0, 0, 1, 7, 200]))
            for history in (plain, stored):
                history.record("a", ts, pack({"step": step}), 1e9)
            if chance.random() < 0.2:
                with store.transaction():
                    stored.write(1e9)
                stored.written()
                stored = stored if chance.random() < 0.8 else StoredHistory(store.db, "m")
            asked = step - chance.choice([chance.randrange(9), chance.randrange(400)])
            assert stored.latest("a", asked) == plain.latest("a", asked)


def bed_mat(recalibrate, early):
    """The Brier score of what was published over 300 stays of 20 minutes, and the one that is reported."""
    seen = Subscriber(mat(calibration={"recalibrate": recalibrate}, max_ahead="1h"))
    messages, truths = [], {}
    for stay in range(300):
        start, truth = 1200 * stay, "yes" if stay % 2 else "no"
        messages.append(reading(start, "on" if stay % 2 else "off"))
        messages.append(label(start + 120, start + 1200, truth, start + (1 if early else 1200)))
        truths |= minutes(start + 120, start + 1200, truth)
    seen.play(messages, 1200 * 300)
    shown = [(seen.seen[bisect_right(seen.times, T + second) - 1], truths[second]) for second in truths]
    errors = [(1 - posterior["beliefs"]["occupied"]["probs"][truth]) ** 2 for posterior, truth in shown]
    return sum(errors) / len(errors), seen.scores["brier"]


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.slow
def test_recalibration_does_not_harm_a_bed_mat(early, monkeypatch):
    # Scores that nobody reads would otherwise be worked out for each of 6,000 minutes.
    monkeypatch.setattr("tracker.engine.output.aggregator.LABEL_DELAY", 3600.0)
    (raw, _), (corrected, reported) = bed_mat(False, early), bed_mat(True, early)
    assert reported == approx(corrected)
    assert corrected <= raw < 0.05
