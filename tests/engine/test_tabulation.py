"""A replay's table, against the posteriors that the same replay publishes."""

import csv
import json
import random
from statistics import NormalDist

import numpy as np
import polars as pl
import pytest

from tests.estimators.test_conformance import EXAMPLES, FLIPS, T
from tests.estimators.test_smoothing import CHAIN, X
from tracker.engine import Config, Engine
from tracker.engine.replay import replay
from tracker.engine.tabulation import Tabulation, run, trails
from tracker.errors import TrackerError
from tracker.estimators.stepper import steps_of

HMM = {"family": "hmm", "rates": FLIPS, **CHAIN, "inputs": {"x": X}}
LEVEL = {
    "family": "kalman",
    "components": {"x": {"type": "level", "sd": 2, "wander": 1, "per": 1}},
    "inputs": {"x": {"sd": 1}},
}


def configured(**models):
    return Config.model_validate({"models": models})


def sensed(ts, entity="a", **values):
    return {"topic": f"sensors/m/{entity}", "payload": {"ts": T + ts, **values}}


def commanded(command, **settings):
    return {"topic": "commands/m/a", "payload": {"command": command, **settings}}


def noisy(times):
    return [sensed(ts, x=random.Random(ts).gauss(0.5, 1.5)) for ts in times]


@pytest.fixture
def recording(tmp_path):
    def save(messages):
        (tmp_path / "in.jsonl").write_text("".join(json.dumps(each) + "\n" for each in messages))
        return tmp_path / "in.jsonl"

    return save


@pytest.fixture
def tabulate(recording, tmp_path):
    def tabulate(settings, messages, model=None, smooth=False):
        config = settings if isinstance(settings, Config) else configured(m=settings)
        Tabulation(config, model, smooth=smooth).write(recording(messages), tmp_path / "out.parquet")
        return pl.read_parquet(tmp_path / "out.parquet")

    return tabulate


def published(settings, path):
    """The last posterior for each entity and time, in the table's words."""
    rows = {}
    for event in replay(Engine(configured(m=settings)), path):
        if event.payload and "beliefs" in event.payload and "predicted_for" not in event.payload:
            row = {key: event.payload[key] for key in ("ts", "entity", "status")}
            for name, belief in event.payload["beliefs"].items():
                parts = belief.get("probs") or {"mean": belief["mean"], "sd": belief["sd"]}
                levels = dict(zip(("q05", "q50", "q95"), belief.get("quantiles", {}).values(), strict=False))
                row |= {f"{name}.{part}": value for part, value in (parts | levels).items()}
            row |= {f"events.{name}": p for name, p in event.payload.get("events", {}).items()}
            rows[row["entity"], row["ts"]] = row
    return [rows[key] for key in sorted(rows)]


def hindsight(settings, messages, beliefs=None):
    """P(ill) from the readings in order, without an engine."""
    model = configured(m=settings).models["m"]
    each = list(steps_of(model, [(it["payload"]["ts"], it["payload"]) for it in messages]))
    smoothed = model.smooth([step for steps in each for step in steps], model.start(0, beliefs))
    return [smoothed[end - 1]["ill"]["probs"]["yes"] for end in np.cumsum(list(map(len, each)))]


@pytest.mark.parametrize(
    "name",
    ["scored hmm", "room", "kalman", "ensemble", "dynamic_network", "network", "derived logit", "bayes"],
)
def test_rows_are_the_posteriors_whatever_the_throttle_and_hindsight_ends_at_them(name, tabulate, recording):
    example = EXAMPLES[name]
    messages = [sensed(i - (i % 7 == 6), who, **example.reading(i)) for i in range(40) for who in "ab"]
    throttled = example.model | {"publishing": {"min_interval": 10}}
    table, smoothed = (tabulate(throttled, messages, smooth=smooth) for smooth in (False, True))
    assert table.to_dicts() == published(example.model, recording(messages))
    assert smoothed.columns == table.columns and smoothed[:, :3].equals(table[:, :3])
    assert smoothed[-1, 3:].row(0) == pytest.approx(table[-1, 3:].row(0))


def test_each_reading_of_a_list_has_its_row_with_its_events(tabulate, recording):
    events = {"high": {"variable": "x", "above": 1}, "soon": {"variable": "x", "above": 1, "in": 5}}
    settings, messages = LEVEL | {"events": events}, noisy(range(9))
    listed = [{"topic": "sensors/m/a", "payload": [each["payload"] for each in messages]}]
    assert tabulate(settings, listed).to_dicts() == published(settings, recording(messages))


def test_a_list_shows_when_an_input_was_faulty(tabulate, recording):
    messages = noisy(range(30)) + [sensed(ts, x=0.25) for ts in range(30, 130)] + noisy(range(130, 160))
    listed = [{"topic": "sensors/m/a", "payload": [each["payload"] for each in messages]}]
    expected = [row["status"] for row in published(HMM, recording(messages))]
    assert tabulate(HMM, listed)["status"].to_list() == expected
    assert (expected[0], expected[129], expected[-1]) == ("ok", "suspect", "ok")


def test_a_late_reading_gets_a_row_and_rewrites_nothing_that_was_published(tabulate, recording):
    late, ordered = noisy([0, 1, 3, 4, 2, 4, 2]), noisy(range(5))
    rows = tabulate(HMM, late).to_dicts()
    assert rows[:2] + rows[3:] == published(HMM, recording(late))
    assert [row == it for row, it in zip(rows, published(HMM, recording(ordered)), strict=True)] == [
        1,
        1,
        1,
        0,
        1,
    ]


@pytest.mark.parametrize("spread", [20, 600])
def test_hindsight_is_the_same_in_any_order_with_duplicates(tabulate, monkeypatch, spread):
    """The wider spread makes the entity wait, and rewind once for many."""
    monkeypatch.setattr(run, "_CELLS_AT_ONCE", 1000)
    example, shuffler = EXAMPLES["hmm"], random.Random(0)
    settings = example.model | {"window": spread + 10, "window_time": 0}
    ordered = [sensed(i, **example.reading(i)) for i in range(700)]
    shuffled = sorted(
        ordered + ordered[::9], key=lambda it: it["payload"]["ts"] + shuffler.uniform(0, spread)
    )
    table = tabulate(settings, shuffled, smooth=True)
    assert table["ts"].to_list() == [T + i for i in range(700)]
    assert table["ill.yes"].to_list() == pytest.approx(hindsight(settings, ordered))
    assert tabulate(settings, shuffled)["ts"].equals(table["ts"])


def test_a_corrected_reading_counts_once_and_leaves_no_row_where_it_was(tabulate):
    first, final = sensed(5, id="lab", x=-2), sensed(1.5, id="lab", x=4)
    messages = [*noisy(range(3)), first, final]
    expected = hindsight(HMM, [*noisy([0, 1]), final, *noisy([2])])
    assert tabulate(HMM, messages, smooth=True)["ill.yes"].to_list() == pytest.approx(expected)
    assert tabulate(HMM, messages)["ts"].to_list() == [T, T + 1, T + 1.5, T + 2]


@pytest.mark.parametrize("command", ["reset", "remove"])
def test_hindsight_stops_where_an_entity_begins_again(tabulate, command):
    beliefs = {"ill": {"probs": {"no": 0.01, "yes": 0.99}}} if command == "reset" else None
    before, after = noisy(range(4)), noisy(range(4, 8))
    messages = [*before, commanded(command, **({"beliefs": beliefs} if beliefs else {})), *after]
    expected = hindsight(HMM, before) + hindsight(HMM, after, beliefs)
    assert tabulate(HMM, messages, smooth=True)["ill.yes"].to_list() == pytest.approx(expected)


@pytest.mark.parametrize("place", [0, 3, 70])
def test_a_fact_acts_on_hindsight_as_far_back_as_on_the_filter(tabulate, place):
    dosed = {"controls": {"dose": {"values": ["off", "on"]}}, "when": {"dose=on": {"yes": {"no": 2}}}}
    settings, messages = HMM | dosed | {"window_time": 0}, noisy(range(80))
    engine = Engine(configured(m=settings))
    for each in messages[:place]:
        engine.read("m", "a", each["payload"])
    since = max(0, engine.runtimes["m"].find("a").timeline.checkpoints[0].steps - 1)
    table = tabulate(
        settings,
        [*messages[:place], commanded("facts", facts={"dose": "on"}), *messages[place:]],
        smooth=True,
    )
    messages[since]["payload"]["dose"] = "on"
    assert table["ill.yes"].to_list() == pytest.approx(hindsight(settings, messages))
    assert bool(since) == (place == 70)


@pytest.mark.parametrize("smooth", [False, True])
def test_an_impossible_value_is_left_out_and_its_row_says_so(tabulate, smooth):
    never = {"categorical": {state: {"a": 1, "b": 0} for state in CHAIN["states"]}}
    settings, messages = HMM | {"inputs": {"x": X, "never": never}}, noisy(range(4))
    expected = tabulate(settings, messages, smooth=smooth)["ill.yes"]
    messages[2]["payload"]["never"] = "b"
    table = tabulate(settings, messages, smooth=smooth)
    assert table["ill.yes"].equals(expected)
    assert table["status"].to_list() == ["ok", "ok", "conflict", "ok"]


@pytest.mark.parametrize("smooth", [False, True])
def test_the_past_moves_with_a_clock_that_learns_the_date(tabulate, smooth):
    settings, messages = HMM | {"window_time": 0}, noisy(range(200))
    expected = tabulate(settings, messages, smooth=smooth)
    for each in messages[:150]:
        each["payload"]["ts"] -= T - 1
    np.testing.assert_allclose(
        tabulate(settings, messages, smooth=smooth)["ts", "ill.yes"], expected["ts", "ill.yes"], 0, 1e-5
    )


def test_a_smoothed_row_is_suspect_if_it_rests_on_later_readings_that_were(tabulate):
    lab = {"gaussian": {"no": {"mean": 0, "sd": 1}, "yes": {"mean": 0.3, "sd": 1}}, "every": "irregular"}
    settings = HMM | {"rates": {"no": {"yes": 1e-6}, "yes": {"no": 1e-6}}, "inputs": {"x": lab}}
    messages = [sensed(ts, x=random.Random(ts).gauss(-0.3, 1)) for ts in range(30)]
    messages += [sensed(ts, x=0.41) for ts in range(30, 300)]
    table, smoothed = (tabulate(settings, messages, smooth=smooth) for smooth in (False, True))
    assert table["ill.yes"][29] < 0.5 < 0.99 < smoothed["ill.yes"][29]
    assert (table["status"][29], smoothed["status"][29]) == ("ok", "suspect")
    quick = settings | {"rates": FLIPS}
    assert tabulate(quick, messages, smooth=True)["status"][29] == "ok"


def test_hindsight_gives_the_events_about_the_present_alone(tabulate):
    events = {"high": {"variable": "x", "above": 1}, "soon": {"variable": "x", "above": 1, "in": 5}}
    table = tabulate(LEVEL | {"events": events}, noisy(range(5)), smooth=True)
    chances = [1 - NormalDist(*moments).cdf(1) for moments in table["x.mean", "x.sd"].rows()]
    assert table["events.high"].to_list() == pytest.approx(chances) and "events.soon" not in table.columns
    table = tabulate(
        HMM | {"events": {"sick": {"variable": "ill", "is": "yes"}}}, noisy(range(5)), smooth=True
    )
    assert table["events.sick"].to_list() == table["ill.yes"].to_list()


def test_recalibration_is_in_the_published_rows_and_not_in_hindsight(tabulate, recording, tmp_path):
    settings, readings = HMM | {"calibration": {"recalibrate": True}}, noisy(range(400))
    labels = [{"topic": "labels/m/a", "payload": {"ts": T + i, "ill": i % 10 > 0}} for i in range(400)]
    messages = [message for pair in zip(readings, labels, strict=True) for message in pair]
    table = tabulate(settings, messages)
    assert table.to_dicts() == published(settings, recording(messages)) != published(HMM, recording(messages))
    tabulation = Tabulation(configured(m=settings), smooth=True)
    tabulation.write(recording(messages), tmp_path / "smooth.csv")
    assert pl.read_csv(tmp_path / "smooth.csv")["ill.yes"].to_list() == pytest.approx(
        hindsight(HMM, readings)
    )
    assert "m's posteriors needed recalibration" in tabulation.notes[0]


@pytest.mark.parametrize("smooth", [False, True])
def test_a_table_is_sorted_if_its_times_go_back_unless_a_clock_was_wrong(tmp_path, smooth):
    def from_table(messages):
        pl.DataFrame([each["payload"] for each in messages]).write_csv(tmp_path / "in.csv")
        tabulation = Tabulation(configured(m=HMM), smooth=smooth)
        tabulation.write(tmp_path / "in.csv", tmp_path / "out.csv")
        return pl.read_csv(tmp_path / "out.csv").drop("entity"), "".join(tabulation.notes)

    ordered, again = noisy(range(0, 600, 10)), [sensed(ts, x=2.0) for ts in (0, 10, 20)]
    for messages in (ordered[::-1], ordered[5::-1], noisy([0, 2, 1, 3]), ordered[:3] + again):
        table, notes = from_table(messages)
        in_order, no_notes = from_table(sorted(messages, key=lambda it: it["payload"]["ts"]))
        assert table.equals(in_order) and (not no_notes or "most times repeat" in no_notes)
        assert "sorted by time" in notes and "table.entity" in notes
    rebooted = ordered + [
        {"payload": each["payload"] | {"ts": 10 * i + 10}} for i, each in enumerate(ordered)
    ]
    table, notes = from_table(rebooted)
    assert table["ts"].round(3).to_list() == [T + 10 * i for i in range(120)] and "sorted" not in notes


def test_the_time_until_an_event_is_empty_beyond_its_horizon_and_absent_in_hindsight(tabulate):
    events = {"sick": {"variable": "ill", "is": "yes", "within": 10, "time_until": True}}
    settings = HMM | {"prior": {"no": 1, "yes": 0}, "events": events}
    table = tabulate(settings, noisy([0]))
    assert table.columns[-4:] == ["events.sick", *(f"time_until.sick.q{q}" for q in ("05", "50", "95"))]
    waits = [-np.log(share) / FLIPS["no"]["yes"] for share in (0.95, 0.5)]
    assert table[0, -4:-1].row(0) == pytest.approx((1 - np.exp(-1), *waits), rel=0.02)
    assert table[0, -1] is None
    assert tabulate(settings, noisy([0]), smooth=True).columns == table.columns[:-4]


@pytest.mark.parametrize(("method", "error"), [("auto", 1e-6), ("particle", 0.08)])
def test_equations_with_a_control_are_smoothed_from_a_reset_as_the_joint_gaussian(tabulate, method, error):
    tank = {
        "family": "state_space",
        "method": method,
        "states": {"x": {"sd": 3, "rate": "pump", "wander": 0.5}},
        "inputs": {"pump": {"kind": "control"}, "x": {"sd": 1}},
    }
    times, pumps, read = np.array([0, 1, 3, 4, 7]), [0.5, -1, 0, 2, 0], np.array([2.5, 2.0, 0.1, 1.2, 6.0])
    messages = [sensed(int(t), pump=pump, x=x) for t, pump, x in zip(times, pumps, read, strict=True)]
    reset = commanded("reset", beliefs={"x": {"mean": 2, "sd": 1.5}})
    table = tabulate(tank, [sensed(-5, x=9), reset, *(messages[i] for i in (0, 2, 1, 4, 3, 1))], smooth=True)
    mean = 2 + np.cumsum([0, *(pumps[:-1] * np.diff(times))])
    covariance = 1.5**2 + 0.5**2 * np.minimum.outer(times, times)
    gain = covariance @ np.linalg.inv(covariance + np.eye(5))
    assert table["x.mean"].to_list() == pytest.approx([8.1, *(mean + gain @ (read - mean))], abs=3 * error)
    assert table["x.sd"][1:].to_numpy() == pytest.approx(np.diag(gain) ** 0.5, abs=error)


@pytest.mark.parametrize(("method", "error"), [("auto", 0.03), ("particle", 0.05)])
def test_in_hindsight_what_sits_at_a_bound_counts_as_beyond_it(tabulate, method, error):
    tank = {
        "family": "state_space",
        "method": method,
        "states": {"x": {"mean": 0.2, "sd": 1, "min": 0}},
        "inputs": {"x": {"sd": 1000}},
        "events": {"empty": {"variable": "x", "below": 0}},
    }
    messages = [sensed(0, x=0), sensed(0.001, x=0.1)]
    chances = tabulate(tank, messages, smooth=True)["events.empty"].to_list()
    assert chances == pytest.approx([tabulate(tank, messages)["events.empty"][-1]] * 2, abs=error)


@pytest.mark.parametrize("derived", [{}, {"x": {"latest": "raw"}}])
def test_an_event_between_two_members_of_an_ensemble_is_unlikely_in_hindsight(tabulate, derived):
    def member(mean):
        still = {"type": "level", "mean": mean, "sd": 1, "wander": 0, "per": 1}
        return LEVEL | {"components": {"x": still}, "inputs": {"x": {"sd": 100}}}

    events = {"mid": {"variable": "x", "above": -3, "below": 3}, "high": {"variable": "x", "above": 10}}
    settings = {"family": "ensemble", "members": {"a": member(-10), "b": member(10)}, "events": events}
    messages = [sensed(ts, **{"raw" if derived else "x": x}) for ts, x in enumerate([1, -1])]
    table = tabulate(settings | {"derived": derived}, messages, smooth=True)
    assert table["events.mid"].max() < 1e-9
    assert table["events.high"].to_list() == pytest.approx([0.25] * 2, abs=0.01)


def test_an_event_on_a_log_scale_has_its_chance_in_hindsight(tabulate):
    events = {"high": {"variable": "x", "above": 2}, "low": {"variable": "x", "below": 0.5}}
    settings = LEVEL | {"components": {"x": LEVEL["components"]["x"] | {"log": True}}, "events": events}
    table, smoothed = (tabulate(settings, [sensed(0, x=1.5)], smooth=smooth) for smooth in (False, True))
    assert smoothed[:, 3:].row(0) == pytest.approx(table[:, 3:].row(0))


@pytest.mark.parametrize("smooth", [False, True])
def test_several_models_share_a_table_and_one_brings_those_that_it_feeds(tabulate, smooth):
    fed = HMM | {"inputs": {"x": X | {"from": "m.x", "kind": "sample"}}}
    config, messages = configured(m=LEVEL, fed=fed, idle=HMM | {"variable": "v"}), noisy(range(3))
    table = tabulate(config, messages, "m", smooth)
    assert table.columns[:5] == ["ts", "entity", "model", "status", "x.mean"]
    assert table["model"].to_list() == ["m"] * 3 + ["fed"] * 3
    assert table["ill.yes"].is_null().to_list() == table["x.sd"].is_not_null().to_list() == [1] * 3 + [0] * 3
    assert tabulate(config, messages, None, smooth).drop("v.no", "v.yes").equals(table)
    means = [sensed(i, x=x) for i, x in enumerate(tabulate(LEVEL, messages)["x.mean"])]
    assert tabulate(config, messages, "fed", smooth).equals(tabulate(HMM, means, None, smooth))


def test_predictions_during_silence_make_no_rows_and_forgotten_entities_keep_theirs(tabulate, monkeypatch):
    monkeypatch.setattr(trails, "_FEWEST_TO_SWEEP", 0)
    messages = [sensed(1000 * i, f"e{i % 6}", x=0.1 * i) | {"at": T + 1000 * i} for i in range(12)]
    table = tabulate(HMM | {"forget_after": 500, "stale_after": 100}, messages)
    assert table["entity", "ts"].rows() == [(f"e{i}", T + 1000 * (i + j)) for i in range(6) for j in (0, 6)]
    assert set(table["status"]) == {"ok"}


def test_only_the_rewind_window_stays_in_memory(recording, tmp_path):
    tabulation = Tabulation(configured(m=HMM))
    assert tabulation.write(recording(noisy(range(1000))), tmp_path / "out.csv") == 1000
    (trail,) = tabulation._recorders["m"].trails["a"]
    assert len(trail.rows) < 150 and not tabulation.engine.runtimes["m"].scorer.history.runs


def test_a_table_is_read_and_text_that_a_spreadsheet_would_run_is_disarmed(tmp_path):
    names = ["=1&2", "@x", "-3", "007", 'a,"b"', "née"]
    pl.DataFrame({"ts": [T] * 6, "entity": names, "x": [-1.0] * 6}).write_parquet(tmp_path / "in.parquet")
    config = configured(m=LEVEL | {"variables": {"=x": {"x": 1}}})
    for out in ("out.csv", "out.parquet"):
        Tabulation(config).write(tmp_path / "in.parquet", tmp_path / out)
        assert (tmp_path / out).stat().st_mode & 0o777 == 0o600
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC))
    assert [row["entity"] for row in rows] == ["'=1&2", "'@x", "'-3", *names[3:]]
    table = pl.read_parquet(tmp_path / "out.parquet")
    assert table["entity"].to_list() == names
    assert (rows[0]["ts"], rows[0]["'=x.mean"]) == (T, table["=x.mean"][0])


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_failure_leaves_the_old_table_and_nothing_else(recording, tmp_path, monkeypatch, suffix):
    def fail(model, steps, start):
        if len(steps) == 3:
            raise TrackerError("too long")
        return [model.summarise(start)["beliefs"]] * len(steps)

    config, out = configured(m=HMM), tmp_path / f"out{suffix}"
    monkeypatch.setattr(run, "_CELLS_AT_ONCE", 1)
    monkeypatch.setattr(type(config.models["m"]), "smooth", fail)
    out.write_text("old")
    path = recording([sensed(0, "first", x=1), *noisy(range(3))])
    with pytest.raises(TrackerError, match="m cannot smooth a: too long"):
        Tabulation(config, smooth=True).write(path, out)
    assert out.read_text() == "old" and set(tmp_path.iterdir()) == {path, out}


@pytest.mark.parametrize(
    ("out", "messages", "cause"),
    [
        ("out.xlsx", noisy([0]), "must end in .csv or .parquet"),
        ("absent/out.csv", noisy([0]), "out.csv: No such file"),
        ("out.csv", [sensed(0, x="high")], "holds no reading that the config accepts\n1 of 1 .*\n.*x: "),
        ("out.csv", [{"topic": "other", "payload": {"x": 1}}], "it reads sensors/m/"),
        ("out.csv", [sensed(0)], "no value for any input"),
    ],
)
def test_what_cannot_be_written_is_refused_with_its_cause(recording, tmp_path, out, messages, cause):
    with pytest.raises(TrackerError, match=cause):
        Tabulation(configured(m=HMM)).write(path := recording(messages), tmp_path / out)
    assert list(tmp_path.iterdir()) == [path]


def test_a_model_that_cannot_smooth_is_named_before_anything_is_read(monkeypatch):
    config = configured(m=HMM, other=LEVEL)
    monkeypatch.setattr(config.models["other"], "lacks", lambda: {"smooth": ""})
    with pytest.raises(TrackerError, match=r"other: the kalman family cannot smooth.*--model"):
        Tabulation(config, smooth=True)
