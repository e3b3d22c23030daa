"""How devices spell units: as symbols, in words, and in UCUM, which FHIR and SenML use.

A spelling is taken apart here into symbols with small powers, so pint is only ever asked about one symbol.
"""

import re
import unicodedata
from collections import Counter
from functools import lru_cache

LONGEST = 40
"""The most characters in a unit."""

Powers = tuple[tuple[str, int], ...]
"""Symbols as pint spells them, each with its power."""

_EXACT = """m mm cm nm um in ft yd mi nmi g ug ng pg t oz s ms us ns h d K mK L mL uL cL gal mol nmol umol
pmol mM uM A uA nA pA kA V uV W mW MW GW J kJ MJ GJ MWh mWh GWh N kN MPa MHz GHz ohm kohm
Mohm S mS uS T mT uT nT lm cd B kB MB GB TB KiB MiB GiB TiB bit kbit Mbit Gbit rad Sv mSv uSv Bq cal U
mEq"""
"""Symbols whose letter case matters, as in mW and MW."""
_ANY_CASE = {
    "degC": "°c degc celsius centigrade cel c degreec degreesc degreecelsius degreescelsius",
    "degF": "°f degf [degf] fahrenheit f degreef degreesf degreefahrenheit degreesfahrenheit",
    "K": "°k degk kelvin",
    "degree": "° deg degree degrees degrees_north degrees_east",
    "percent": "% %rh rh% %r.h. %el percent pct",
    "ppm": "ppm [ppm]",
    "ppb": "ppb [ppb]",
    "mmHg": "mmhg mm[hg]",
    "inHg": "inhg [in_i'hg]",
    "cmH2O": "cmh2o cm[h2o]",
    "mbar": "mbar millibar millibars",
    "psi": "psi [psi]",
    "lb": "lb lbs [lb_av]",
    "oz": "[oz_av]",
    "in": "[in_i] inch inches",
    "ft": "[ft_i] feet",
    "mi": "[mi_i] mile miles",
    "U": "iu [iu]",
    "m": "meter meters metre metres",
    "L": "l liter liters litre litres",
    "s": "sec secs second seconds",
    "min": "min mins minute minutes",
    "h": "hr hrs hour hours",
    "d": "day days",
    "W": "w watt watts",
    "V": "v volt volts",
    "torr": "torr",
    "A": "amp amps ampere amperes",
    "rad": "radian radians",
    "ohm": "ω ohms",
    "lx": "lx lux",
    "knot": "kn kt kts knot knots",
    "count": "count counts",
}
_PLAIN = """Pa hPa kPa bar atm kW Wh kWh VA kVA var kvar kvarh kcal km kg mg dL mmol Hz kHz rpm dB dBm dBA
steps mA mV kV Ah mAh"""
"""Symbols that mean one thing in any letter case, but for the spellings below."""
_DOUBTFUL = "Mg ML Ml MA MV Nm NM Cal gr ton tons"
"""Spellings with two meanings, such as milli in capitals and mega. Each equals only itself."""
_SYMBOLS = (
    {word: symbol for symbol, words in _ANY_CASE.items() for word in words.split()}
    | {symbol.lower(): symbol for symbol in _PLAIN.split()}
    | {symbol: symbol for symbol in _EXACT.split()}
    | {symbol: f"{symbol}?{index}" for index, symbol in enumerate(_DOUBTFUL.split())}
)
_KNOWN = frozenset(_SYMBOLS.values())
_COMPOUNDS = {
    "bpm": "/min",
    "brpm": "/min",
    "kph": "km/h",
    "kmh": "km/h",
    "kmph": "km/h",
    "mph": "mi/h",
    "mps": "m/s",
    "lpm": "L/min",
    "/": "1",
    "/100": "%",
}
_COUNTED = re.compile(r"\{[^{}]*\}|^(beats?|breaths?)(?= ?/)", re.IGNORECASE)
"""What is counted is a remark in UCUM, and no part of the unit."""
_SPLIT_SYMBOL = re.compile(
    r"(°|\bdeg(?:rees?)?)[ ._]*(?=(?:[CFKNESW]|celsius|fahrenheit)\b)"
    r"|(%) (?=r\.?h)|\b([cm]m|in) (?=(?:hg|h2o)\b)",
    re.IGNORECASE,
)
"""One symbol with a space in it. So joined, `° S` is a point of the compass, and no product with siemens."""
_FACTOR = re.compile(r"(\[[^\[\]]+\]|[^\W\d]+(?:\[\w+\])?|°[CFKcfk]?|%)(?:\^?(-[1-4]|[2-4])|\^1)?")
_RAISED = ("m", "cm", "mm", "km", "in", "ft", "s")
"""Any other symbol with a digit is a name, such as L2."""


@lru_cache(maxsize=1024)
def _take_apart(unit: str) -> Powers:
    text = unicodedata.normalize("NFKC", unit.replace("º", "°").replace("˚", "°")).strip()
    text = text.replace("μ", "u").replace("−", "-").replace("**", "^").replace(" per ", "/")
    text = _SPLIT_SYMBOL.sub(lambda found: found[1] or found[2] or found[3], text)
    text = _COMPOUNDS.get(text.casefold()) or _COUNTED.sub("", text) or text
    powers = Counter[str]()
    for position, part in enumerate(text.split("/")):
        part = part.strip(" ()")
        for factor in [part] if part.casefold() in _SYMBOLS else re.split(r"[ .*·⋅]+", part):
            if factor in ("", "1"):
                continue
            if factor in _SYMBOLS or factor.casefold() in _SYMBOLS:
                symbol, power = factor, 1
            elif found := _FACTOR.fullmatch(factor):
                symbol, power = found[1], int(found[2] or 1)
            else:
                return ((text, 1),)
            symbol = _SYMBOLS.get(symbol) or _SYMBOLS.get(symbol.casefold(), symbol)
            powers[symbol] += -power if position else power
    return tuple(sorted(powers.items()))


def powers_of(unit: str) -> Powers:
    """The same for spellings of one unit, such as `µg/m³` and `ug.m-3`. Other text is one symbol."""
    return _take_apart(unit) if len(unit) <= LONGEST else ((unit, 1),)


def is_common(unit: str) -> bool:
    """Whether it is made of symbols that devices are known to use."""
    powers = powers_of(unit)
    return bool(powers) and all(it in (_KNOWN if abs(power) < 2 else _RAISED) for it, power in powers)
