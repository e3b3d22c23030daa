"""What is known of each format of device, as rules that one mechanism applies. The first to fit is used."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tracker.discovery.payloads import Pairing, Steps


@dataclass(frozen=True)
class Known:
    """A field that a format defines."""

    name: str
    read: Mapping[str, Any]
    when: Mapping[str, Any] = field(default_factory=dict)
    unit: str | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    model: Mapping[str, Any] | None = None
    """For a position."""


@dataclass(frozen=True, eq=False)
class Format:
    """How to recognise some messages, and what to read of them."""

    name: str
    """For the names of models. Formats of one name are the same devices' different topics."""
    title: str
    topic: str | None = None
    """A regular expression. Its groups `entity`, `maker` and `serial` name the device, and `field` a plain
    value. Without the first three, the levels that name a device are inferred."""
    has: tuple[Steps, ...] = ()
    """What a payload has."""
    plain: bool | None = None
    """Whether payloads are single values."""
    ignored: str | None = None
    """Why nothing is read."""
    route: Mapping[str, Any] = field(default_factory=dict)
    """Keys of its routes."""
    time: tuple[str, ...] | None = None
    """The paths at which the time may be; by default any."""
    zone: str = "UTC"
    """That of its clocks, where no arrival times tell."""
    within: tuple[Steps, ...] = ((),)
    """Where fields are looked for."""
    pairing: Pairing | None = None
    known: tuple[Known, ...] = ()
    chores: str | None = None
    """Matches the dotted keys of its own housekeeping."""
    units: Mapping[str, str | Steps] = field(default_factory=dict)
    """An expression for dotted keys → their unit, or where the payload has it."""
    second: bool = False
    """Whether it repeats what the same device's other format says. The one with more fields is read."""
    awake: str = ""
    """Matches a field of those devices that stay connected, and so are not offline in good health."""
    reports_changes: bool | None = None
    at_once: tuple[str, str] | None = None
    """An expression for its topic, and the template of that on which a `{key}` is sent as it changes."""

    def is_chore(self, names: tuple[str, ...]) -> bool:
        return bool(self.chores and re.search(self.chores, ".".join(names), re.IGNORECASE))


def located(*inputs: str, **settings: Any) -> dict[str, Any]:
    """A localisation model. Most things report a position only while they move."""
    own = {name: {"every": "irregular"} for name in inputs}
    return {"family": "particle", "robot": {}, "inputs": own, **settings}


GPS = located("gps", stale_after="30min", refresh=None)
"""For a phone or a vehicle, which may report seldom."""


def _vda(position: str, valid: str, battery: str, charge: str) -> Format:
    read = {"fix": position, "velocity": "velocity"}
    return Format(
        "robot",
        "VDA 5050",
        r".+/(?P<maker>[^/]+)/(?P<serial>[^/]+)/state",
        has=(("serialNumber",), (battery,)),
        time=("timestamp",),
        within=(),
        known=(
            Known("position", read, {f"{position}.{valid}": True}, model=located(*read, stale_after="2min")),
            Known("charge", {"charge": f"{battery}.{charge}"}, unit="%"),
            Known("voltage", {"voltage": f"{battery}.batteryVoltage"}, unit="V"),
        ),
    )


def _lorawan(title: str, topic: str, times: tuple[str, ...], *within: Steps) -> Format:
    chores = r"(^|\.)(bat|batt|battery)([ _]?(v|mv|voltage|level|status|percent|percentage))?(\.value)?$"
    return Format("lorawan", title, topic, time=times, within=within, chores=chores, awake="$^")


def _ros(*has: Steps, **rest: Any) -> Format:
    return Format("ros", "ROS", has=(("header", "stamp"), *has), time=("header.stamp",), **rest)


_ZIGBEE = r"(?:[^/]+/)?(?:zigbee2mqtt|z2m)[^/]*"
_ZIGBEE_RULES: dict[str, Any] = {
    "chores": r"^(battery|action|click|color|brightness$|elapsed|device[._]|effect|trigger_count)"
    r"|(_mode|_lock|_delay|_time|_min|_max|_raw)$|^(min|max|comfort|eco|away|preset|led)(_|$)",
    "units": {
        r"temperature$": "°C",
        r"^(humidity|soil_moisture|position)$": "%",
        r"^pressure$": "hPa",
        r"^power$": "W",
        r"^current$": "A",
        r"^energy$": "kWh",
        r"^co2$": "ppm",
        r"^illuminance_lux$": "lx",
    },
}
_SHELLY_RULES: dict[str, Any] = {
    "chores": r"(^|\.)(sys|cloud|ble|ws|eth|knx|matter|(devicepower|script):\d+|counts|tF|by_minute|"
    r"minute_ts|source|errors|timer_\w+|wakeup\w*|\w+_ui)(\.|$)",
    "units": {
        r"\.tC$": "°C",
        r"\.rh$": "%",
        r"(apower|act_power)$": "W",
        r"voltage$": "V",
        r"current$": "A",
        r"freq$": "Hz",
        r"aenergy\.total$": "Wh",
        r"\.lux$": "lx",
    },
    "awake": r"switch|cover|light|relay|roller|emeter|(em|em1|pm1):",
}
_TASMOTA = r"(?:.+/)?tele/(?P<entity>.+)/{0}|(?:.+/)?(?P<serial>[^/]+)/tele/{0}"
_TASMOTA_RULES: dict[str, Any] = {"time": ("Time",), "zone": "Etc/GMT-1", "plain": False}
_PHONE = "{lat: lat, lon: lon, accuracy: acc, course: cog, speed: vel > `0` && divide(vel, `3.6`) || `null`}"
_CODE: Steps = ("code", "coding", 0, "code")
_ESPHOME = r"(?P<entity>[^/]+)/{}/(?P<field>[^/]+)/state"

UNKNOWN = Format("", "")
FORMATS = (
    Format("", "", r"beliefs/.*|labels/[^/]+/.+", ignored="the tracker's own topics"),
    Format("", "", has=(("model",), ("entity",), ("beliefs",)), ignored="the tracker's own topics"),
    Format("", "", r"\$SYS/.*|.*/\$.*", ignored="a broker's or a device's description of itself"),
    Format(
        "",
        "",
        r"(?i:(.*/)?(set|get|cmd|cmnd|commands?|request|response|reply|down|downlink)(/.*)?)"
        r"|.*(?<!/events)/rpc|.*/v\d/[^/]+/[^/]+/(order|instantActions)",
        ignored="commands and replies",
    ),
    Format("", "", r"(.*/)?stat/.+/[A-Z]+\d*", ignored="Tasmota's replies to commands"),
    Format("", "", rf"{_ZIGBEE}/bridge/.*|(.*/)?bridge/(devices|info|logging)", ignored="a bridge's upkeep"),
    Format(
        "",
        "",
        r"(.*/)?(debug|logs?|config|announce|discovery?)(/.*)?|shellies/[^/]+/info|(.*/)?tele/.+/(INFO\d|RESULT|HASS_STATE|UPTIME)",
        ignored="logs and settings",
    ),
    *(
        Format(
            "zigbee",
            "Zigbee2MQTT",
            rf"{prefix}/(?P<entity>.+)",
            has=has,
            plain=False,
            route={"format": "zigbee2mqtt"},
            time=("last_seen",),
            **_ZIGBEE_RULES,
        )
        for prefix, has in ((_ZIGBEE, ()), ("[^/]+", (("linkquality",),)))
    ),
    Format(
        "zigbee",
        "Zigbee2MQTT",
        rf"{_ZIGBEE}/(?P<entity>.+)/(?P<field>[^/]+)",
        route={"repeats": "ignore"},
        second=True,
        **_ZIGBEE_RULES,
    ),
    Format(
        "zigbee",
        "Tasmota Zigbee",
        _TASMOTA.format("SENSOR"),
        has=(("ZbReceived",),),
        route={"each": "values(ZbReceived || `{}`)", "entity": "{Name || Device}"},
        time=(),
        chores=r"^(Battery|[0-9A-F]{4}[!/<?])",
        units={r"^Temperature$": "°C", r"^Humidity$": "%", r"^Pressure$": "hPa"},
    ),
    Format(
        "tasmota",
        "Tasmota",
        _TASMOTA.format("SENSOR"),
        chores=r"^ENERGY\.(Yesterday|Today|Period|TotalStartTime)|^ESP32\.",
        units={
            r"\.(Temperature|DewPoint)$": ("TempUnit",),
            r"\.(Sea)?Pressure$": ("PressureUnit",),
            r"\.Humidity$": "%",
            r"^ENERGY\.Power(\.\d)?$": "W",
            r"^ENERGY\.Voltage(\.\d)?$": "V",
            r"^ENERGY\.Current(\.\d)?$": "A",
            r"^ENERGY\.Total$": "kWh",
            r"\.Illuminance$": "lx",
            r"\.CarbonDioxide$": "ppm",
        },
        **_TASMOTA_RULES,
    ),
    Format(
        "tasmota",
        "Tasmota",
        _TASMOTA.format("STATE"),
        chores=r"^(?!POWER\d*$)",
        at_once=(r"(?<![^/])tele/(.*)STATE$", r"stat/\1{key}"),
        **_TASMOTA_RULES,
    ),
    Format(
        "shelly",
        "Shelly",
        r"(?P<entity>.+)/events/rpc",
        route={"when": {"method": ["NotifyStatus", "NotifyFullStatus"]}},
        time=("params.ts",),
        within=(("params",),),
        reports_changes=True,
        **_SHELLY_RULES,
    ),
    Format(
        "shelly",
        "Shelly",
        r"(?P<entity>.+)/status/(?P<field>[a-z0-9]+:\d+|sys|wifi|cloud|mqtt|ble|ws|eth)",
        plain=False,
        time=(),
        second=True,
        reports_changes=True,
        **_SHELLY_RULES,
    ),
    Format(
        "shelly",
        "Shelly Gen1",
        r"shellies/(?P<entity>[^/]+)/(?P<field>.+)",
        time=(),
        chores=r"battery|act_reasons|error|ext_power|charger|temperature_(f|status)|overtemp|input_event|longpush"
        r"|^temperature$|^ext_\w+s\.|_f\.\d$",
        units={r"power$": "W", r"voltage$": "V", r"humidity$": "%", r"lux$": "lx", r"total$": "Wh"},
        awake=_SHELLY_RULES["awake"],
    ),
    Format("esphome", "ESPHome", _ESPHOME.format("sensor"), plain=True),
    Format(
        "esphome", "ESPHome", _ESPHOME.format("(?:binary_sensor|switch)"), plain=True, reports_changes=True
    ),
    Format(
        "", "", _ESPHOME.format("(?:number|select|text|button|update|light)"), ignored="logs and settings"
    ),
    _vda("agvPosition", "positionInitialized", "batteryState", "batteryCharge"),
    _vda("mobileRobotPosition", "localized", "powerSupply", "stateOfCharge"),
    Format("", "", has=(("headerId",), ("serialNumber",)), ignored="VDA 5050's topics other than the state"),
    _lorawan(
        "The Things Stack",
        r"v3/[^/]+/devices/(?P<entity>[^/]+)/up",
        ("uplink_message.received_at", "received_at"),
        ("uplink_message", "decoded_payload"),
    ),
    _lorawan(
        "ChirpStack",
        r"application/[^/]+/device/(?P<entity>[^/]+)/(?:event/up|rx)",
        ("time", "publishedAt"),
        ("object",),
        ("objectJSON",),
    ),
    Format(
        "",
        "",
        r"(v3/[^/]+/devices|application/[^/]+/device)/.+|(.*/)?gateway/[0-9a-f]{16}/(event|state)/.+",
        ignored="a LoRaWAN network's upkeep",
    ),
    Format(
        "phone",
        "OwnTracks",
        r"[^/]+/(?P<maker>[^/]+)/(?P<serial>[^/]+)",
        has=(("_type",), ("tst",)),
        route={"when": {"_type": "location", "t": {"not": "p"}}},
        time=("tst",),
        within=(),
        known=(Known("position", {"gps": _PHONE}, model=GPS),),
        awake="$^",
    ),
    Format("", "", r"owntracks/.*", ignored="OwnTracks' messages other than locations"),
    Format(
        "cgm",
        "Nightscout",
        has=(("sgv",), ("date",)),
        route={"each": "$", "when": {"sgv": {"not": None}}},
        time=("date",),
        within=(),
        known=(
            Known(
                "glucose",
                {"glucose": "sgv"},
                unit="mg/dL",
                settings={"missing_below": 39, "censored": {"below": 40, "above": 400}},
            ),
        ),
    ),
    Format(
        "patient",
        "FHIR",
        has=(("resourceType",), ("subject", "reference"), _CODE),
        route={
            "entity": "{subject.reference}",
            "when": {"resourceType": "Observation"},
            "retract": {"status": ["entered-in-error", "cancelled"]},
        },
        time=("effectiveDateTime || effectiveInstant || effectivePeriod.start",),
        pairing=Pairing(
            _CODE, ("valueQuantity", "value"), ("valueQuantity", "code"), (*_CODE[:3], "display")
        ),
    ),
    Format("senml", "SenML", route={"format": "senml"}, time=("t",), pairing=Pairing(("n",), ("v",), ("u",))),
    _ros(("ranges",), ignored="laser scans, which need a map"),
    _ros(("latitude",), within=(), known=(Known("position", {"gps": "$"}, model=located("gps")),)),
    _ros(
        ("pose", "pose"),
        within=(),
        known=(
            Known("pose", {"fix": "pose.pose"}, model=located("fix")),
            Known("speed", {"speed": "twist.twist.linear.x"}, unit="m/s"),
            Known("turn_rate", {"turn_rate": "twist.twist.angular.z"}, unit="rad/s"),
        ),
    ),
    _ros(
        chores=r"^(header|orientation|power_supply_\w+)(\.|$)|variance|capacity|^(min|max)_range|field_of_view",
        units={r"^angular_velocity": "rad/s", r"^linear_acceleration": "m/s²", r"^voltage$": "V"},
    ),
)
