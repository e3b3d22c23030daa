import json
import shutil
from collections import Counter
from itertools import islice, pairwise, takewhile

import pytest

from tracker.engine import Engine, load_config
from tracker.errors import TrackerError
from tracker.simulation import simulate

START = 1_772_442_900.0
SCENARIOS = ["ward", "robots"]


def run(folder, seconds, **options):
    return list(takewhile(lambda m: m.at < START + seconds, simulate(folder, start=START, **options)))


def scores(folder, seconds, **options):
    engine = Engine(load_config(folder))
    for message in run(folder, seconds, **options):
        engine.handle(message)
    assert set(engine.rejections) <= {"bad_value"}  # A monitor's artefact may leave the valid range.
    return {
        name: s for event in engine.calibration_events() for name, s in event.payload["variables"].items()
    }


@pytest.fixture
def edited(scenarios, tmp_path):
    def edited(name, old, new, file="simulation.yaml"):
        shutil.copytree(scenarios / name, tmp_path, dirs_exist_ok=True)
        text = (tmp_path / file).read_text()
        assert old in text
        (tmp_path / file).write_text(text.replace(old, new))
        return tmp_path

    return edited


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_seed_alone_decides_the_stream(scenarios, name):
    assert run(scenarios / name, 20, seed=1) == run(scenarios / name, 20, seed=1)
    assert run(scenarios / name, 20, seed=1) != run(scenarios / name, 20, seed=2)


@pytest.mark.parametrize("name", SCENARIOS)
def test_more_entities_leave_the_first_as_it_was(scenarios, name):
    crowd = run(scenarios / name, 20, entities=4)
    assert len({message.topic.rsplit("/", 1)[1] for message in crowd}) == 4
    assert [m for m in crowd if m.topic.endswith("-1")] == run(scenarios / name, 20, entities=1)


@pytest.mark.parametrize("name", SCENARIOS)
def test_messages_come_in_arrival_order_but_not_in_stamp_order(scenarios, name):
    messages = run(scenarios / name, 300, entities=2)
    assert all(a.at <= b.at for a, b in pairwise(messages))
    assert all(START <= json.loads(m.payload)["ts"] <= m.at for m in messages)
    stamps = [json.loads(m.payload)["ts"] for m in messages if m.topic.startswith(f"sensors/{name}/")][::2]
    assert any(a - b > 0.5 for a, b in pairwise(stamps))


@pytest.mark.parametrize("name", SCENARIOS)
def test_every_model_has_posteriors_in_a_second_and_scores_in_ten(scenarios, name):
    config = load_config(scenarios / name)
    engine = Engine(config)
    first = {}
    for message in run(scenarios / name, 10):
        for event in engine.handle(message):
            first.setdefault((event.payload.get("model"), event.topic.rsplit("/", 1)[1]), message.at - START)
    for model in config.models:
        assert first[model, "posterior"] < 1
        assert (model, "calibration") in first


@pytest.mark.slow
def test_patients_are_ill_for_the_configured_share_of_the_time(scenarios):
    messages = run(scenarios / "ward", 900, entities=20)
    labels = Counter(json.loads(m.payload)["sepsis"] for m in messages if m.topic.startswith("labels/ward"))
    assert labels["yes"] / labels.total() == pytest.approx(45 / (45 + 120), abs=0.05)


@pytest.mark.slow
def test_the_ward_is_tracked_and_roughly_calibrated(scenarios):
    scored = scores(scenarios / "ward", 300, entities=20, seed=7)
    sepsis = scored["sepsis"]
    assert sepsis["brier"] < 0.09  # The base rate alone scores 0.2.
    gaps = sum(b["count"] * abs(b["predicted"] - b["observed"]) for b in sepsis["reliability"] if b["count"])
    assert gaps / sepsis["count"] < 0.06
    assert 0.8 < scored["heart_rate"]["coverage"] < 0.97
    assert 0.8 < scored["temperature"]["coverage"] < 0.97


@pytest.mark.slow
def test_robots_are_found_and_their_intervals_cover_the_truth(scenarios):
    scored = scores(scenarios / "robots", 120, entities=4, seed=7)
    for name in ("x", "y", "theta"):
        assert scored[name]["rmse"] < 0.3
        assert 0.8 < scored[name]["coverage"] < 0.98


def test_messages_follow_the_scenarios_own_topics(edited):
    folder = edited("robots", "models:", "topics: {sensors: 'in/{entity}/{model}'}\nmodels:", "tracker.yaml")
    assert next(simulate(folder, start=START, entities=1)).topic == "in/robot-1/robots"


def test_a_slow_tick_still_streams(edited):
    messages = list(islice(simulate(edited("ward", "tick: 1s", "tick: 1h"), start=START, entities=1), 50))
    assert messages[-1].at > START + 3600


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("measures: breathing", "measures: breath", r"simulation.yaml:\d+: .*did you mean 'breathing'"),
        ("[sepsis]", "[sespis]", "did you mean 'sepsis'"),
        ("models: [ward]", "models: [wrad]", "has no model 'wrad'"),
        ("tick: 1s", "tick: 0s", r"simulation.yaml:\d+: patients.tick"),
    ],
)
def test_a_bad_setting_is_refused_before_the_first_message(edited, old, new, message):
    with pytest.raises(TrackerError, match=message):
        simulate(edited("ward", old, new), start=START)


def test_a_scenario_without_a_simulation_or_a_model_to_draw_from_says_so(scenarios):
    with pytest.raises(TrackerError, match=r"has no simulation\.yaml.*family cannot be simulated where"):
        simulate(scenarios / "spam", start=START)
    with pytest.raises(TrackerError, match="--every has no use"):
        simulate(scenarios / "ward", start=START, every=5)


@pytest.mark.slow
def test_a_config_is_drawn_from_and_its_beliefs_are_calibrated(tmp_path, caplog):
    (config := tmp_path / "pumps.yaml").write_text("""
        models:
          hall: {family: logit, variable: busy, inputs: {noise: {at: [0, 1], adds: [0, 1]}}}
          pump:
            family: hmm
            variable: worn
            states: [no, yes]
            rates: {no: {yes: 0.05}, yes: {no: 0.1}}
            inputs: {hum: {gaussian: {no: {mean: 0, sd: 1}, yes: {mean: 1, sd: 1}}}}
    """)
    messages = list(islice(simulate(config, start=START, every=5, entities=50), 8000))
    assert "leaving out hall" in caplog.text
    assert messages[-1].at == pytest.approx(START + 5 * 79, abs=2)
    alone = list(islice(simulate(config, start=START, every=5, entities=1), 20))
    assert [message for message in messages if message.topic.endswith("/pump-1")][:20] == alone
    engine, chances, pairs = Engine(load_config(config)), {}, []
    for message in messages:
        for event in engine.handle(message):
            assert not event.topic.endswith("rejected")
            if event.topic.endswith("posterior"):
                chances[event.payload["entity"]] = event.payload["beliefs"]["worn"]["probs"]["yes"]
        if label := json.loads(message.payload).get("worn"):
            pairs.append((chances[message.topic.rpartition("/")[2]], label == "yes"))
    for low, high in ((0, 0.2), (0.2, 0.5), (0.5, 1)):
        chance, truth = zip(*(pair for pair in pairs if low <= pair[0] < high), strict=True)
        assert sum(truth) == pytest.approx(sum(chance), abs=0.05 * len(chance))


@pytest.mark.parametrize("entities", [0, 10**9])
def test_an_absurd_number_of_entities_is_refused(scenarios, entities):
    with pytest.raises(TrackerError, match="choose from 1 to"):
        simulate(scenarios / "ward", start=START, entities=entities)


def test_a_further_config_in_a_scenarios_folder_gets_the_scenarios_traffic(scenarios, tmp_path):
    folder = shutil.copytree(scenarios / "ward", tmp_path / "ward")
    other = shutil.copy(folder / "tracker.yaml", folder / "strict.yaml")
    usual, same = (list(islice(simulate(source, start=START), 20)) for source in (folder, other))
    assert same == usual != list(islice(simulate(other, start=START, every=1), 20))
