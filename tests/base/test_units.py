"""Units in values and headers, against the numbers that define them."""

import subprocess
import sys

import pytest

from tracker.base.units import conversion, convert, is_unit, same_unit, split_header, split_quantity


@pytest.mark.parametrize(
    ("number", "source", "target", "expected"),
    [
        (212, "°F", "°C", 100),
        (-40, "F", "Cel", -40),
        (0, "℃", "[degF]", 32),
        (300, "K", "deg C", 26.85),
        (1, "°C/min", "°F/h", 108),
        (760, "mm[Hg]", "hPa", 1013.25),
        (1, "inHg", "mb", 33.8639),
        (1.5, "KWH", "Wh", 1500),
        (1, "MW", "mW", 1e9),
        (36, "km/h", "m s-1", 10),
        (1, "mph", "kph", 1.609344),
        (1, "mg/m3", "µg/m³", 1000),
        (120, "bpm", "Hz", 2),
        (60, "rpm", "rad/s", 6.283185),
        (60, "rpm", "/min", 60),
        (180, "°", "rad", 3.141593),
        (3.6, "C", "mAh", 1),
        (1, "g", "m/s²", 9.80665),
        (1, "g", "kg", 0.001),
        (0.5, "/", "%", 50),
        (1, "ppm", "ppb", 1000),
        (36, "kmph", "m/s", 10),
        (9, "delta_degF", "°C", 5),
        (1, "kVA", "VA", 1000),
        (1, "kvarh", "varh", 1000),
        (1, "cm H2O", "Pa", 98.0665),
        (3300, "mv", "V", 3.3),
        (60, "blorps/min", "blorps/s", 1),
    ],
)
def test_converts(number, source, target, expected):
    assert convert(number, source, target) == pytest.approx(expected, rel=1e-6)
    assert convert(expected, target, source) == pytest.approx(number, rel=1e-6)


def test_round_numbers_stay_round():
    assert [convert(x, "°F", "°C") for x in (32, 70.7, 98.6)] == [0, 21.5, 37]


@pytest.mark.parametrize(
    "spellings",
    [
        "°C|C|degC|℃|Cel|ºC|deg C|celsius",
        "bpm|/min|1/min|{beats}/min|beats/minute|min-1",
        "%|%RH|% rh",
        "µg/m³|ug/m3|μg.m-3",
        "hPa|mbar|HPA",
        "mg/dL|MG/DL",
        "AQI|aqi",
    ],
)
def test_spellings_of_one_unit(spellings):
    first, *others = spellings.split("|")
    assert [other for other in others if not same_unit(first, other)] == []


@pytest.mark.parametrize(
    "pair",
    [
        "°C|kW",
        "%|°",
        "Hz|rad/s",
        "dB|dBm",
        "dBm|mW",
        "mw|MW",
        "Mg/dL|mg/dL",
        "NG/ML|ng/mL",
        "MA|A",
        "ML|Ml",
        "Nm3/h|m3/h",
        "Cal|kcal",
        "kVA|kW",
        "mmol/mol|%",
        "AQI|ppm",
        "2*3|m",
    ],
)
def test_what_does_not_convert_is_refused_by_name(pair):
    source, target = pair.split("|")
    with pytest.raises(ValueError) as error:
        conversion(source, target)
    assert str(error.value) == f"the unit {source!r} cannot be converted to {target!r}"


def test_moles_need_their_mass():
    assert convert(5, "mmol/L", "mg/dL", 180) == 90
    assert convert(90, "mg/dl", "mmol/l", 180) == 5
    with pytest.raises(ValueError, match="molar_mass"):
        conversion("mmol/L", "mg/dL")


@pytest.mark.parametrize("text", ["m**99", "m^4^4", "(((m)))**(2*3)", "m" * 1000, "Qm4.Qm4.Qm4.Qm4"])
def test_text_is_never_worked_out(text):
    with pytest.raises(ValueError, match="cannot be converted"):
        conversion(text, "m")


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("21.5 °C", (21.5, "°C", "")),
        ("−21,5\u00a0°C", (-21.5, "°C", "")),
        ("45%", (45, "%", "")),
        ("<2.2 mmol/L", (2.2, "mmol/L", "<")),
        ("1,234.5 W", (1234.5, "W", "")),
        ("1 234,5 W", (1234.5, "W", "")),
        ("1.234 kW", (1.234, "kW", "")),
        ("1e3 lx", (1000, "lx", "")),
        *((text, None) for text in ("1,234 W", "12", "1e5", "12:30", "2026-03-02", "1.2.3 V", "warm")),
        *((text, None) for text in ("3rd", "5 pm")),
    ],
)
def test_splits_a_value(text, parts):
    assert split_quantity(text) == parts


@pytest.mark.parametrize(
    ("header", "parts"),
    [
        ("Glucose Value (mg/dL)", ("Glucose Value", "mg/dL")),
        ("temp [°C]", ("temp", "°C")),
        ("Historic Glucose mmol/L", ("Historic Glucose", "mmol/L")),
        ("bp [mm[Hg]]", ("bp", "mm[Hg]")),
        ("power (L1) (W)", ("power (L1)", "W")),
        ("Humidity, %", ("Humidity", "%")),
        ("温度（℃）", ("温度", "℃")),
        ("CO2 ppm", ("CO2", "ppm")),
        *((name, (name, None)) for name in ("phase A", "temp min", "temp (indoor)", "power (L1)", "in/out")),
        *((name, (name, None)) for name in ("rain (mm) (per hour)", "use (kWh) (x 1000)", "t °C (tenths)")),
    ],
)
def test_splits_a_header(header, parts):
    assert split_header(header) == parts


def test_only_known_words_are_units():
    assert [text for text in ("kWh", "furlongs", "rd", "k", "x1F", "° S", "errors") if is_unit(text)] == [
        "kWh",
        "furlongs",
    ]


def test_pint_waits_for_two_different_units():
    code = (
        "from tracker.base.units import *; import sys; conversion('℃', 'C'); assert 'pint' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
