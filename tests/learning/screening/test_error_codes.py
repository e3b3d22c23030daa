import numpy as np
import pytest

from tracker.learning.screening.codes import find_codes

ROWS = 2000


def _smooth(random, mean, sd, step):
    wave = np.sin(np.arange(ROWS) / 40) * 1.3 + random.normal(0, 0.05, ROWS)
    return np.round((mean + sd * wave) / step) * step


def _spells(random, share):
    return np.repeat(random.permutation(ROWS // 20) < share * ROWS // 20, 20)


def _found(name, values, timed=True):
    return find_codes(name, np.asarray(values, float), np.full(len(values), timed))


@pytest.mark.parametrize("share", [0, 0.02, 0.3, 0.9])
@pytest.mark.parametrize(
    ("name", "mean", "sd", "step", "codes"),
    [
        ("x", 20, 2, 0.1, [-9999]),
        ("x", 0, 8, 0.1, [-999]),
        ("nox", 300, 220, 1, [-200]),
        ("x", 5, 10, 0.0625, [-127, 85]),
        ("Temp (°C)", 21, 1, 0.1, [85]),
        ("x", 50, 15, 1, [255]),
        ("x", 900, 400, 1, [32767]),
        ("lux", 400, 300, 1, [65535]),
        ("x", 8, 5, 0.1, [-999.9, 999.9]),
        ("x", 20, 3, 0.1, [3276.7]),
        ("HeartRate", 80, 20, 1, [0, 255]),
        ("SpO2", 97, 1.5, 1, [0]),
        ("rssi", -70, 10, 1, [0]),
        ("room_temp", 21, 2, 0.1, [0]),
        ("distance", 100, 60, 1, [-1]),
    ],
)
def test_a_code_is_found_at_any_share_of_the_rows(name, mean, sd, step, codes, share):
    random = np.random.default_rng(1)
    values = _smooth(random, mean, sd, step)
    rows = np.flatnonzero(_spells(random, share)) if share else np.arange(len(codes)) + 100
    values[rows] = np.resize(codes, len(rows))
    assert _found(name, values.astype(np.float32)).codes == codes


def test_a_thermometer_that_can_truly_read_85_is_told_by_its_leaps():
    values = _smooth(np.random.default_rng(2), 70, 15, 0.0625)
    assert _found("boiler", values).codes == []
    values[50::97] = 85
    assert _found("boiler", values).codes == [85]


def test_a_code_among_states_is_found_and_the_states_stay():
    assert _found("answer", [0, 1, 2, 99] * 30).codes == [99]
    assert _found("door", [0, 1, 0, -9999] * 30).codes == [-9999]
    assert _found("SpO2", [97, 98, 99, 0] * 30).codes == [0]
    for levels in ([-1, 0, 1], [0, 255], [0, 64, 128, 255], [98, 99, 100], [0, 1500]):
        assert _found("x", levels * 40) == ([], [])


def _real(random):
    wave, on = _smooth(random, 0, 1, 0.001), _spells(random, 0.4)
    return {
        "light": np.where(on, np.round(450 + 30 * wave), 0),
        "power": np.where(on, np.round(2000 + 30 * wave), 0),
        "standby power": np.where(on, 2000, np.round(3 + wave, 1)),
        "rain": np.where(on, np.round(random.lognormal(0, 1.5, ROWS), 1), 0),
        "counted": random.poisson(3, ROWS),
        "hr": np.arange(ROWS) % 24,
        "outdoor temp": np.round(6 + 5 * wave),
        "humidity": np.minimum(np.round(85 + 15 * wave, 1), 99.9),
        "spo2": np.minimum(np.round(98 + 2 * wave), 100),
        "byte": np.minimum(np.round(200 + 80 * wave), 255),
        "saturating": np.clip(np.round(50000 * wave + 20000), 0, 65535),
        "pressure": np.round(1005 + 8 * wave, 1),
        "pwm": np.where(on, 255, np.round(60 + 40 * wave)),
        "tail": np.append(np.round(random.lognormal(2, 1, ROWS)), [999, 2400]),
        "fever temp": np.append(np.round(36.8 + 0.2 * wave, 1), 41.2),
    }


@pytest.mark.parametrize("seed", range(5))
def test_true_zeros_saturation_loads_and_extremes_stay(seed):
    found = {name: _found(name, values) for name, values in _real(np.random.default_rng(seed)).items()}
    assert {name: odd for name, odd in found.items() if any(odd)} == {}


def test_zeros_of_an_unknown_quantity_are_codes_only_as_dropouts():
    random = np.random.default_rng(3)
    values = _smooth(random, 50, 3, 0.1)
    assert _found("s1", np.where(random.random(ROWS) < 0.03, 0, values)) == ([0], [])
    assert _found("s1", np.where(_spells(random, 0.3), 0, values)) == ([], [0])


@pytest.mark.parametrize(
    ("name", "mean", "sd", "value"),
    [
        ("target_temp", 21, 1, 5),
        ("oven_temp", 21, 1, 200),
        ("temp_rise", 12, 1, 0),
        ("insulin", 8, 2, 0),
        ("pulse_width", 1500, 200, 0),
        ("motor_speed", 1000, 300, -1000),
        ("Helligkeit", 60, 35, 255),
        ("Feuchte", 40, 8, 99.9),
        ("Sicht", 2800, 2000, 9999),
    ],
)
def test_a_level_that_may_be_set_or_saturated_is_kept(name, mean, sd, value):
    random = np.random.default_rng(4)
    assert not _found(name, np.where(_spells(random, 0.3), value, _smooth(random, mean, sd, 0.1))).codes


def test_full_reverse_a_throttled_processor_and_closing_days_are_real():
    random = np.random.default_rng(5)
    assert _found("steer", [-100, 0, 100] * 40) == ([], [])
    assert _found("humidity_alarm", [0, 100] * 40) == ([], [])
    hot = np.where(_spells(random, 0.2), _smooth(random, 84, 2, 1), _smooth(random, 45, 1, 1))
    assert _found("cpu temp", np.minimum(hot, 85)) == ([], [])
    assert not _found("Umsatz", np.where(np.arange(ROWS) % 7, _smooth(random, 900, 50, 1), 0)).codes


@pytest.mark.parametrize(
    ("mean", "sd", "step", "code"), [(21, 1, 0.1, 85), (97, 1.5, 1, 0), (85, 25, 1, 0), (2, 1.5, 0.1, -1)]
)
def test_with_no_name_to_go_by_dropouts_are_codes_and_spells_get_a_caution_at_least(mean, sd, step, code):
    random = np.random.default_rng(6)
    values = _smooth(random, mean, sd, step)
    assert _found("列3", np.where(random.random(ROWS) < 0.03, code, values)).codes == [code]
    assert [code] in _found("列3", np.where(_spells(random, 0.1), code, values))
