"""What the name of a key, a column or a topic's level says of its values."""

import re
from collections.abc import Sequence
from functools import lru_cache

from tracker.learning.screening.names import AMOUNTS, NEVER_ZERO, TEMPERATURES, says, words


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


SWITCHES = _set(
    "motion occupancy occupied presence pir door window contact relay switch open closed leak smoke alarm "
    "running active on enabled tamper charging"
)
_QUANTITIES = SWITCHES | TEMPERATURES | (NEVER_ZERO - {"map"}) | _set(
    "voltage volt volts frequency pressure level moisture battery soc charge distance weight mass vibration "
    "noise pm pm25 voc tvoc co no2 dewpoint ph conductivity consumption volume angle position depth uv aqi "
    "temperatur temperatura humedad feuchte luftfeuchtigkeit leistung spannung"
) | (AMOUNTS - _set("set target desired num total fan motor valve solar light change"))  # fmt: skip
FILLERS = _set(
    "data telemetry tele state states status sensor sensors value values val v reading readings up uplink "
    "json event events measurement measurements metrics metric out report payload message messages msg "
    "decoded_payload uplink_message objectjson "
    "device devices node nodes things attributes properties params fields object result raw reported body"
)
STATISTICS = _set("min max avg average mean total today yesterday")
VALUES = ("value", "Value", "v", "val", "reading")
UNITS = ("unit", "units", "Unit", "Units", "u", "uom", "unit_of_measurement")
PAIR_NAMES = (
    *(
        "metric",
        "measurement",
        "quantity",
        "parameter",
        "variable",
        "value_type",
        "sensor_type",
        "sensorType",
    ),
    *("type", "key", "tag", "n", "label", "Label"),
)
"""The keys that name a `value` beside them, likeliest first."""
DATA_TYPES = _set("float double int integer number numeric bool boolean string text gauge counter real")

_OWNERS = "device|dev|sensor|node|station|client|machine|asset|meter|vehicle|robot|tag|probe|patient|thing"
_SURE_ID = re.compile(rf"(?:{_OWNERS})(?:id|name|eui|serial)?|serial(?:no|number)?|mac|imei|entity(?:id)?")
_ID = re.compile(
    rf"{_SURE_ID.pattern}|(?:{_OWNERS})(?:no|number)|unitid|id|sn|mac(?:addr|address)|eui|host(?:name)?|addr|"
    r"address|name|room|location|place|area|zone|site|src|source|from|sender|uid|channel|model"
)
_TIME = re.compile(
    r"(?:^| )(?:time|timestamp|ts|tst|t|date|datetime|stamp|epoch|unix|unixtime|utc|at|seen|updated|created)$"
    r"|^(?:time|timestamp|ts|date|epoch) (?:ms|s|us|ns|iso|local|utc|string|unix)$"
)
_CHORES = {
    "link quality": (
        "rssi|lqi|link ?quality|l?snr|rsrp|rsrq|wi ?fi|b?ssid|signal (?:strength|quality)|"
        "spreading factor|data ?rate|airtime|[rt]x ?info|rx metadata|tx power|hops?(?: away| start)?$|"
        "rtt|retries|packets|ack"
    ),
    "the device's own upkeep": (
        "up ?time|heap|free ?(?:mem|memory|ram)|(?:ram|fs) (?:free|size)|millis|boot(?: ?count)?|reboots?|"
        "restarts?|reset reason|mqtt|sleep(?: mode)?$|loop time|vcc|update$|ota|checksum|crc|qos|"
        "battery (?:ok|low)"
    ),
    "a sequence number": (
        "seq|seqno|sequence|f ?cnt|(?:msg|message|packet|frame|tx) ?(?:count|counter|no|num|number)|nonce|"
        "^index$|idx"
    ),
    "an identifier": (
        "id$|ids|uu?id|guid|serial|sn$|mac|imei|iccid|(?:dev)?eui|ip|ipv4|addr|address|host ?name|name$|"
        "model$|manufacturer|vendor|f ?port$|^channel$|type$|src$|dst$|protocol|token|password|secret|key$|"
        "endpoint$|instance$|topic$|[a-z]+\\d+id$|^from$|^to$|^sender$"
    ),
    "a time": "^(?:day ?of ?(?:week|year)|weekday|year|month|day|hour|minute)$",
    "a version": "version|ver$|firmware|fw|^sw$|^hw$|build|revision|(?:^|cfg )rev$",
    "a setting": (
        "config|cfg|configuration|settings?|options?|set ?point|calibration|sensitivity|threshold|timeout|"
        "^(?:report(?:ing)? |sample |update )?interval|wake ?up interval|precision|behaviou?r|child lock|"
        "indicator|power outage|schedule|time ?zone|tz|unit$|unit of measurement|^units$|uom$|^u$|covariance"
    ),
}
_CHORE_PATTERNS = {reason: re.compile(rf"(?<![^ ])(?:{text})(?![^ ])") for reason, text in _CHORES.items()}
_MEASURED = re.compile(
    r"(?<![^ ])(?<!tx )(?:temp|temperature|humidity|pressure|co2|power|energy|voltage|current)$"
)
TWO_STATES = (
    *(("false", "true"), ("off", "on"), ("no", "yes"), ("closed", "open"), ("close", "open"), ("dry", "wet")),
    *(("unlocked", "locked"), ("inactive", "active"), ("clear", "detected"), ("not_home", "home")),
)
"""Hearing one word of a pair is enough to know the other."""


@lru_cache(maxsize=4096)
def is_quantity(name: str) -> bool:
    """Whether a name says what is measured."""
    return says(name, _QUANTITIES)


def is_measured(name: str) -> bool:
    """Whether a name says so beyond doubt, as `count` does not."""
    return is_quantity(name) and not says(name, {"count", "num"})


def is_filler(name: str) -> bool:
    """Whether a name says nothing of who measured what."""
    return name.casefold() in FILLERS or not name or bool(re.fullmatch(r"v\d(?:\.\d)?", name))


@lru_cache(maxsize=4096)
def names_device(key: str, *, surely: bool = False) -> bool:
    """Whether a key may say whose message it is; `surely`, even if it has had only one value."""
    return bool((_SURE_ID if surely else _ID).fullmatch("".join(words(key))))


@lru_cache(maxsize=4096)
def names_time(key: str) -> bool:
    """Whether a key is named as times are."""
    return bool(_TIME.search(" ".join(words(key))))


@lru_cache(maxsize=16384)
def why_housekeeping(names: tuple[str, ...]) -> str | None:
    """What a value is if it is no measurement, by the keys that lead to it."""
    # A device may be called `wifi plug`, and still measure power.
    measured = bool(names) and bool(_MEASURED.search(" ".join(words(names[-1]))))
    for name in reversed(names):
        text = " ".join(words(name))
        for reason, pattern in _CHORE_PATTERNS.items():
            if measured and reason != "a setting":
                continue
            # A part of a device may have any name, but all below `wifi` or `config` is what that says.
            if pattern.search(text) and (name is names[-1] or reason != "an identifier"):
                return reason
    return None


def short_names(paths: Sequence[Sequence[str]]) -> list[str]:
    """For each path of keys, as few of its last ones as say what it is and tell it from the others."""
    parts = [["_".join(words(key)) for key in path if words(key) and not is_filler(key)] for path in paths]
    parts = [
        own or ["_".join(words(path[-1]) if path else ()) or "value"]
        for own, path in zip(parts, paths, strict=True)
    ]
    names: list[str] = []
    for own in parts:
        count = 1
        while count < len(own) and (
            (len("".join(own[-count:])) < 3 and own[-1] not in ("uv", "ph", "co"))
            or own[-count].isdigit()
            or (count == 1 and own[-1] in STATISTICS)
            or any(other != own and other[-count:] == own[-count:] for other in parts)
        ):
            count += 1
        name = "_".join(own[-count:])[:48]
        names.append(unique(f"{name}_" if name in ("ts", "id") else name, names))
    return names


def bare(name: str) -> str:
    """What spellings of one id share, as `A4:C1` and `a4c1` do."""
    return "".join(words(name))


def unique(name: str, taken: Sequence[str]) -> str:
    """The name, with a number after it if it is taken."""
    return next(it for it in (name, *(f"{name}_{n}" for n in range(2, len(taken) + 3))) if it not in taken)


def printable(text: str) -> str:
    """With escapes in place of what would steer a terminal or end a comment."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def some(names: Sequence[str], most: int = 6) -> str:
    """The first of many names, each cut short."""
    shown = ", ".join(name if len(name) <= 70 else name[:69] + "…" for name in names[:most])
    return shown + f" and {len(names) - most:,} more" * (len(names) > most)
