import numpy as np
import polars as pl
import pytest

from tracker.engine import Config, Engine, load_config
from tracker.errors import TrackerError
from tracker.learning import Request, fit
from tracker.learning.screening.table import screen
from tracker.tables import read_table

ROWS = 400
STATE = np.arange(ROWS) // 10 % 2
TIMES = 1_770_000_000 + 60 * np.arange(ROWS)


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def table(tmp_path):
    def write(**columns):
        pl.DataFrame(columns).write_csv(tmp_path / "t.csv")
        return read_table(tmp_path / "t.csv")

    return write


def _engine(fitted, folder):
    fitted.write(folder / "fitted" / "tracker.yaml", "m")
    return Engine(load_config(folder / "fitted"))


def _beliefs(engine, entity, *readings):
    events = engine.read("m", entity, [{"ts": 60 * at + 1, **each} for at, each in enumerate(readings)])
    return [event.payload["beliefs"] for event in events if "beliefs" in event.payload][-1]


@pytest.mark.parametrize("family", ["hmm", "naive_bayes", "logit", "network"])
def test_codes_are_fitted_and_run_as_missing_values(family, table, random, tmp_path):
    pulse, off = np.round(70 + 30 * STATE + random.normal(0, 8, ROWS)), random.random(ROWS) < 0.2
    columns = {"ts": TIMES, "other": np.round(STATE + random.normal(0, 1, ROWS), 2), "y": STATE}
    blank = fit(
        table(pulse=pl.Series(np.where(off, np.nan, pulse), nan_to_null=True), **columns), family, label="y"
    )
    coded = fit(table(pulse=np.where(off, 0, pulse), **columns), family, label="y")
    assert coded.config == blank.config | {"missing": {"pulse": [0]}}
    assert coded.files == blank.files
    assert f"Set aside 0 in 'pulse' as no reading: {off.sum()} of 400 cells" in "\n".join(coded.summary)
    engine = _engine(coded, tmp_path)
    assert _beliefs(engine, "a", {"pulse": "0.0", "other": 1}) == _beliefs(engine, "b", {"other": 1})


def test_the_user_has_the_last_word_on_codes(table, random):
    rows = table(pulse=np.resize([0, 7, *range(60, 98)], ROWS), y=STATE)
    assert screen(rows, Request(missing={"Pulse": []})).table.frame["pulse"].null_count() == 0
    assert screen(rows, Request(missing={"pulse": [7]})).codes == {"pulse": [7]}
    start = {"family": "logit", "variable": "y", "missing": {"pulse": "7"}}
    assert screen(rows, Request(start=start)).codes == {"pulse": [7]}


def test_missing_values_reach_no_derived_input_and_change_no_version():
    sensor = {"gaussian": {"no": {"mean": 0, "sd": 2}, "yes": {"mean": 3, "sd": 2}}}
    plain = {"family": "naive_bayes", "variable": "y", "states": ["no", "yes"], "inputs": {"level": sensor}}
    plain["derived"] = {"level": {"mean": "x"}}
    config = Config.model_validate({"models": {"m": plain | {"missing": {"x": 9.9}}, "plain": plain}})
    engine, single = Engine(config), float(np.float32(9.9))
    assert _beliefs(engine, "a", {"x": 1}, {"x": single}, {"x": 2}) == _beliefs(engine, "b", {"x": 1.5})
    assert len({(model.version, model.fingerprint) for model in config.models.values()}) == 1
    with pytest.raises(ValueError, match="unknown input 'level'"):
        Config.model_validate({"models": {"m": plain | {"missing": {"level": 0}}}})


@pytest.mark.parametrize(
    ("words", "states"),
    [(["None", "Mild", "Severe"], ["Mild", "None", "Severe"]), (["None", "yes", "no"], ["no", "yes"])],
)
def test_none_is_a_state_beside_other_names_and_no_label_beside_yes_and_no(words, states, table, random):
    truth = np.arange(ROWS) % 3
    fitted = fit(
        table(x=truth + random.normal(0, 0.3, ROWS), y=np.array(words)[truth]), "naive_bayes", label="y"
    )
    assert fitted.config["states"] == states


def test_whole_numbers_stay_states(table, random, tmp_path):
    mode = random.integers(0, 3, ROWS)
    noisy = np.where(random.random(ROWS) < 0.3, random.integers(0, 3, ROWS), mode)
    label = np.where(np.arange(ROWS) % 50, 10 * mode, -9999)
    rows = table(b=noisy, fan_mode=noisy * 7 + 20, steps=random.integers(0, 4, ROWS), y=label)
    fitted = fit(rows, "network", label="y")
    assert fitted.config["missing"] == {"y": [-9999]}
    assert list(fitted.config["inputs"]) == ["steps"]
    assert list(_beliefs(_engine(fitted, tmp_path), "a", {"b": 1})["y"]["probs"]) == ["0", "10", "20"]
    assert "categorical" in fit(rows, "naive_bayes", label="y").config["inputs"]["fan_mode"]
    rows = table(state=noisy + 40, state_of_charge=noisy * 10, y=mode)
    assert not any(
        "categorical" in own for own in fit(rows, "naive_bayes", label="y").config["inputs"].values()
    )


def test_identifiers_and_copies_are_left_out_and_what_resembles_them_stays(table, random):
    owner = np.arange(ROWS) // 80
    gone = {
        "UDI": np.arange(ROWS),
        "ticket": random.permutation(ROWS) + 5000,
        "RecordNo": np.cumsum(random.integers(1, 40, ROWS)),
        "key": [f"{each:032x}" for each in random.integers(0, 2**62, ROWS)],
        "serial_number": 4711 + owner % 2,
        "nickname": np.array(["Ann", "Bo", "Cy", "Di", "Ed"])[owner],
        "tag": 8_100_200 + owner * 977,
        "received": TIMES * 1000 + random.integers(0, 200_000, ROWS),
        "elapsed": (TIMES - TIMES[0]) / 3600,
        "outcome": np.array(["empty", "busy"])[STATE],
    }
    kept = {
        "age": np.array([31, 45, 52, 67, 80])[owner],
        "sex": np.array(["f", "m"])[owner % 2],
        "cycle": np.arange(ROWS) % 80,
        "meter": np.cumsum(random.integers(1, 9, ROWS)),
        "NO": random.integers(0, 90, ROWS),
        "type_id": random.integers(1, 4, ROWS),
        "Id": random.normal(size=ROWS),
        "people": STATE * random.integers(1, 4, ROWS),
    }
    rows = table(entity=owner, ts=TIMES, y=STATE, **gone, **kept)
    screened = screen(rows, Request(label="y"))
    assert screened.left_out.keys() == gone.keys()
    assert "recoding of the label" in screened.left_out["outcome"]
    assert list(screened.notes) == ["people"]
    insisted = screen(rows, Request(label="y", inputs=["outcome", "ticket"]))
    assert not insisted.left_out
    assert "gives the label away" in insisted.notes["outcome"][0]


def test_an_excellent_sensor_and_a_beacon_are_kept_and_another_unit_is_not(table, random):
    truth = np.round(random.uniform(0, 100, ROWS), 2)
    rows = table(
        y=truth, probe=np.round(truth + random.normal(0, 0.1, ROWS), 2), f=np.round(1.8 * truth + 32, 1)
    )
    assert list(screen(rows, Request(label="y")).left_out) == ["f"]
    spots = pl.Series(np.where(np.arange(ROWS) % 13, np.nan, STATE), nan_to_null=True)
    rows = table(
        ts=TIMES, y=spots, mat=STATE, beacon_id=np.arange(ROWS) // 25 % 3, machine_id=np.arange(ROWS) % 3
    )
    assert list(screen(rows, Request(label="y")).left_out) == ["machine_id"]


def test_the_summary_names_a_column_that_the_family_could_not_read(table, random):
    rows = table(x=STATE + random.normal(0, 0.3, ROWS), make=[f"m{i % 70}" for i in range(ROWS)], y=STATE)
    assert "The model makes no use of 'make'." in fit(rows, "naive_bayes", label="y").summary


def test_slow_readings_do_not_make_a_classifier_stale(table, random):
    rows = table(ts=86400 * np.arange(ROWS), x=STATE + random.normal(0, 0.5, ROWS), y=STATE)
    assert fit(rows, "naive_bayes", label="y").config["stale_after"] == "3d"


def _failure(rows, **options):
    with pytest.raises(TrackerError, match="no better than the base rate") as error:
        fit(rows, "naive_bayes", label="y", **options)
    return str(error.value)


def test_a_model_of_noise_fails_unless_it_is_wanted(table, random):
    rows = table(x=random.normal(size=ROWS), good=STATE + random.normal(0, 0.3, ROWS), y=STATE)
    assert "leaves out what does follow the label: 'good'" in _failure(rows, inputs=["x"])
    kept = fit(rows, "naive_bayes", label="y", inputs=["x"], keep_weak=True)
    assert any(line.startswith("Caution: on held-out rows") for line in kept.summary)
    assert "unrelated" in _failure(table(x=random.normal(size=ROWS), y=STATE))


def test_a_failure_names_a_shift_in_time(table, random):
    truth = np.repeat(random.integers(0, 2, 400), 5)
    rows = table(ts=60 * np.arange(2000), x=truth + random.normal(0, 0.3, 2000), y=np.roll(truth, 60))
    assert "readings of 'x' from 1h earlier" in _failure(rows)


def test_a_failure_names_entities_that_differ_and_too_few_cases(table, random):
    owner = np.arange(ROWS) // 100
    x = STATE + 30 * owner + random.normal(0, 0.2, ROWS)
    assert "The entities differ: 'x'" in _failure(table(entity=owner, ts=TIMES, x=x, y=STATE))
    once = (np.arange(ROWS) // 20 == 7).astype(int)
    assert "is 1 in only 1" in _failure(table(ts=TIMES, x=random.normal(size=ROWS), y=once))


def test_a_weak_but_real_model_of_a_rare_outcome_passes(table, random):
    truth = (random.random(20_000) < 0.01).astype(int)
    fitted = fit(table(x=0.4 * truth + random.normal(size=len(truth)), y=truth), "naive_bayes", label="y")
    assert fitted.scores["recall"]["yes"] == 0
    assert fitted.scores["auroc"] > 0.55


def test_a_continuous_model_is_fitted_to_a_reference_without_a_design(table, random):
    truth = 20 + random.normal(0, 0.1, 100).cumsum()
    reference = np.where(np.arange(100) % 30 == 3, -999, truth)
    fitted = fit(
        table(ts=TIMES[:100], cheap=truth + random.normal(0, 0.5, 100), ref=reference), "kalman", label="ref"
    )
    assert list(fitted.config["inputs"]) == ["cheap"]
    assert fitted.config["missing"] == {"cheap": [-999]}
    assert fitted.scores["labels"]["cheap"]["rmse"] < 0.3


def test_shifted_labels_that_still_beat_the_base_rate_get_a_caution(table, random):
    truth = np.repeat(random.integers(0, 2, 100), 20)
    rows = table(ts=60 * np.arange(2000), x=truth + random.normal(0, 0.2, 2000), y=np.roll(truth, -12))
    assert "readings of 'x' from 12min later" in "\n".join(fit(rows, "naive_bayes", label="y").summary)


@pytest.mark.filterwarnings("error")
def test_an_infinite_cell_is_named_by_its_line(table, random):
    x = np.where(np.arange(ROWS) == 7, np.inf, random.normal(size=ROWS))
    with pytest.raises(TrackerError, match=r"t\.csv:9: x: "):
        fit(table(ts=TIMES, x=x, y=STATE), "hmm", label="y")
