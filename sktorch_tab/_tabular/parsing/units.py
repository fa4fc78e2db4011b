"""Currencies, units and magnitudes, and the factors that convert a column to one unit."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from sktorch_tab._utils.serialization import stored

# Unicode's currency symbols, ISO 4217's codes, and the usual abbreviations.
SYMBOL = "[$¢£¤¥֏؋৳฿៛\u20a0-\u20cf]"
_CODES = (
    "AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTC BTN "
    "BWP BYN BZD CAD CDF CHF CLP CNY COP CRC CUP CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP "
    "GBP GEL GHS GIP GMD GNF GTQ GYD HKD HNL HRK HTG HUF IDR ILS INR IQD IRR ISK JMD JOD JPY KES "
    "KGS KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL LYD MAD MDL MGA MKD MMK MNT MOP MRU MUR "
    "MVR MWK MXN MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR RMB RON RSD "
    "RUB RWF SAR SBD SCR SDG SEK SGD SHP SLE SOS SRD SSP STN SVC SYP SZL THB TJS TMT TND TOP TRY "
    "TTD TWD TZS UAH UGX USD UYU UZS VES VND VUV WST XAF XCD XCG XOF XPF YER ZAR ZMW ZWG ZWL"
)
CURRENCY = (
    rf"(?:[A-Z]{{0,3}}{SYMBOL}|{_CODES.replace(' ', '|')}|usd|eur|gbp|inr"
    r"|(?:Rs|Rp|RM|[Kk]r|S?Fr|KSh|Ksh|zł|Kč|S/)\.?|R(?= ?\d+[., ]\d\d))"
)
MAGNITUDES = {
    **dict.fromkeys(["k", "thousand"], 1e3),
    **dict.fromkeys(["lakh", "lac"], 1e5),
    **dict.fromkeys(["m", "mn", "mio", "million"], 1e6),
    **dict.fromkeys(["cr", "crore"], 1e7),
    **dict.fromkeys(["b", "bn", "mrd", "billion"], 1e9),
    **dict.fromkeys(["t", "tn", "trillion"], 1e12),
}
# Each dict is a family of units that convert into each other: their names, and their sizes.
_SIZES: list[dict[str, float]] = [
    {"mm": 1e-3, "cm": 0.01, "m meter metre": 1, "km": 1e3, 'in inch inche "': 0.0254}
    | {"ft foot feet": 0.3048, "yd yard": 0.9144, "mi mile": 1609.344},
    {"mg": 1e-3, "g gm gram": 1, "kg kilo kilogram": 1e3, "t tonne": 1e6}
    | {"oz ounce": 28.349523125, "lb pound": 453.59237},
    {"ml cc cm3": 1e-3, "cl": 0.01, "dl": 0.1, "l liter litre": 1, "m3": 1e3},
    {"m2 sqm": 1, "ft2 sqft": 0.09290304, "acre": 4046.8564224, "ha": 1e4, "km2": 1e6},
    {"ms": 1e-3, "s sec second": 1, "m min minute": 60, "h hr hour": 3600, "d day": 86_400}
    | {"w wk week": 604_800, "mo month": 2_629_746, "y yr year": 31_556_952},
    {"b byte": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12}
    | {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40},
    {"km/h kmh kph kmph": 1, "mph": 1.609344, "m/s": 3.6},
    {"w": 1, "kw": 1e3, "mw": 1e6, "hp bhp": 745.69987},
    {"wh": 1, "kwh": 1e3, "mwh": 1e6},
    {"hz": 1, "khz": 1e3, "mhz": 1e6, "ghz": 1e9},
    *({names: 1.0} for names in ("$ us$ usd", "€ eur", "£ gbp", "₹ rs inr", "% percent pct")),
]
_FAMILIES = [
    {name: size for names, size in sizes.items() for name in names.split()} for sizes in _SIZES
]
_KNOWN = {name for family in _FAMILIES for name in family}
# With more unlisted suffixes than this, they are not units, but such as streets or seat letters.
MAX_UNKNOWN_UNITS = 3


class Label(NamedTuple):
    """The text before and after a number, such as "$" and "k/yr"."""

    currency: str = ""
    suffix: str = ""

    @property
    def name(self) -> str:
        """The unit without case, spaces and plural, except that "mW" and "MW" stay apart."""
        suffix = re.sub(r"^m(?=W)", "milli", self.suffix).casefold()
        suffix = re.sub(r"(?<=[a-z]{2})s$", "", re.sub(r"[ .]", "", suffix))
        return self.currency.casefold().rstrip(".") + suffix

    def split(self) -> tuple[str, Label]:
        """Return the first word of the suffix, which may be a magnitude, and the rest."""
        word, rest = re.split(r"(?![a-zA-Z])", self.suffix, maxsplit=1)
        is_word = not rest[:1].isalnum() and not (rest.startswith("/") and not self.currency)
        return (Label("", word).name, Label(self.currency, rest)) if is_word else ("", self)


@stored("units")
@dataclass(frozen=True)
class Units:
    """The factor for each unit and each magnitude that a column may have."""

    factors: dict[str, float]
    magnitudes: dict[str, float]

    def factor(self, label: Label) -> float:
        """Return what to multiply a number with this label by, or NaN for an unknown one."""
        if label.name in self.factors:
            return self.factors[label.name]
        word, rest = label.split()
        return self.magnitudes.get(word, math.nan) * self.factors.get(rest.name, math.nan)


def learn_units(labels: Counter[Label]) -> tuple[Units, list[str]]:
    """Return the conversion factors, and the most frequent unit of each family that occurs.

    Units are taken in order of frequency. Each that is not yet covered becomes the base, with
    factor 1, of its family. A unit that is in no family forms one of its own.
    """
    names = _unit_names(labels)
    factors = {"": 1.0}
    bases: list[str] = []
    unknown: list[str] = []
    while left := [name for name, _ in names.most_common() if name not in factors]:
        base = left[0]
        families = [family for family in _FAMILIES if base in family]
        if not families and not re.fullmatch(CURRENCY, base, re.IGNORECASE):
            unknown.append(base)
        if len(unknown) > MAX_UNKNOWN_UNITS:
            factors = {name: size for name, size in factors.items() if name not in unknown}
            bases = [name for name in bases if name not in unknown]
            if names[unknown[0]] > names.total() / 2:
                factors[unknown[0]] = 1.0
                bases.insert(0, unknown[0])
            break
        family = max(families, key=lambda f: sum(names[name] for name in f), default={base: 1.0})
        # "m" or "t" may be a magnitude, so it is a unit only if `_unit_names` counted it as one.
        own = [name for name in family if name in names or name not in MAGNITUDES]
        factors = {name: family[name] / family[base] for name in own} | factors
        bases.append(base)
    magnitudes = {word: size for word, size in MAGNITUDES.items() if word not in unknown}
    return Units(factors, magnitudes), bases


def _unit_names(labels: Counter[Label]) -> Counter[str]:
    """Count the units without their magnitudes. "m" is metres beside "km", but not beside "k"."""
    found = {label.name for label in labels}
    words = {label.split()[0] for label in labels} & MAGNITUDES.keys()
    # Beside "1a", the "b" of "1b" is a letter and does not mean billion.
    has_letters = any(re.fullmatch("[a-z]", name) for name in found - MAGNITUDES.keys() - _KNOWN)
    names = Counter[str]()
    for label, count in labels.items():
        has_related_unit = any(
            label.name in family and found & family.keys() - MAGNITUDES.keys()
            for family in _FAMILIES
        )
        is_unit = has_related_unit or (label in (("", "m"), ("", "t")) and len(words) == 1)
        is_unit |= has_letters and len(label.name) == 1
        word, rest = label.split()
        names[rest.name if word in MAGNITUDES and not is_unit else label.name] += count
    return names
