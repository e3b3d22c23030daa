"""What a column's name says of it. Numbers alone cannot tell a pulse of 0 from a load that is off."""

import re
from collections.abc import Set
from itertools import pairwise


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


TEMPERATURES = _set("temp temperature tmp celsius degc degf ds18b20 thermometer")
NEVER_ZERO = _set(
    "hr heartrate pulse pulserate bpm spo2 sao2 o2sat o2saturation oxygensaturation "
    "bp sbp dbp map abp nibp bloodpressure systolic diastolic restingbp "
    "glucose sgv cholesterol chol bmi hemoglobin haemoglobin sodium potassium "
    "co2 humidity hum rh baro barometer barometric hpa rssi"
)
"""Quantities that a working sensor on a living subject, or in the air, does not read as 0."""
AMOUNTS = _set(
    "power watts watt kw kwh wh energy load current amps light lux illuminance brightness solar radiation "
    "irradiance rain rainfall precipitation precip snow wind flow speed velocity rpm torque pwm duty dimmer "
    "throttle valve motor fan count counts pulses steps total num km miles emissions "
    "setpoint setting set target desired dose bolus infusion width rise delta diff difference change slope"
)
"""Quantities that are switched off, switched fully on, counted, set or subtracted."""
CODES = _set("mode state status code type class category kind phase stage program programme gear")
"""The last words of columns whose whole numbers may name states."""


def words(name: str) -> list[str]:
    """The words of `heart_rate`, `HeartRate` or `Heart rate (bpm)`, in lower case."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).casefold())


def says(name: str, vocabulary: Set[str]) -> bool:
    """Whether it has one of these words, perhaps in two parts, or with a number after it."""
    own = words(name)
    joined = (first + second for first, second in pairwise(own))
    return not vocabulary.isdisjoint([*own, *joined, *(word.rstrip("0123456789") for word in own)])
