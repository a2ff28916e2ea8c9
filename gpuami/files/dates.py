"""How dates are spelled.

Each is rewritten as ISO 8601 for pandas to check and convert. Left to itself, pandas would
guess the order of day and month value by value.
"""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:n]: str(i) for i, name in enumerate(_MONTH_NAMES.split(), 1) for n in (3, 4, 9)}
_NAME = "|".join(_MONTHS)
_DATE = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?:(?P<ymd>\d{4}(?P<a>[-/.])\d\d?(?P=a)\d\d?)"
    # With points, a short year needs padding all round: 1.2.10 is a version.
    r"|(?P<any>\d\d?(?P<b>[-/])\d\d?(?P=b)(?:\d\d){1,2}|\d\d?\. ?\d\d?\. ?\d{4}|\d\d\.\d\d\.\d\d)"
    rf"|(?P<dmy>\d\d?(?:st|nd|rd|th|\.)?[- /]?(?:{_NAME})\.?,?[- /]?(?:\d\d){{1,2}})"
    rf"|(?P<mdy>(?:{_NAME})\.?[- /]\d\d?(?:st|nd|rd|th)?,?[- /]\d{{4}}))"
    r"(?:(?:t|,? +)(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:\.\d+)?)?) ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt|(?P<zone>[+-]\d\d(?::?\d\d)?))?)?",
    re.IGNORECASE | re.ASCII,
)
_PART = re.compile(rf"\d+|(?:{_NAME})(?![a-z])")
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:\d\d)?)?", re.ASCII)


def is_date(text: str) -> bool:
    return _DATE.fullmatch(text) is not None


def plausible_orders(texts: list[str]) -> list[str]:
    """The orders that are worth trying: one, if the order makes no difference."""
    found = (_DATE.fullmatch(text) for text in texts if not _ISO.fullmatch(text))
    days = [match["any"] for match in found if match and match["any"]]
    if not days:
        return ["ymd"]
    year_may_lead = all(re.fullmatch(r"\d\d-\d\d-\d\d", day) for day in days)
    return ["dmy", "mdy", "ymd"] if year_may_lead else ["dmy", "mdy"]


def to_dates(texts: list[str], order: str) -> NDArray[np.datetime64]:
    """Times in UTC, to the microsecond; NaT for what is no date. Times with no zone count as UTC."""
    iso = np.array([text if _ISO.fullmatch(text) else _to_iso(text, order) for text in texts], dtype=object)
    times = pd.to_datetime(iso, format="ISO8601", errors="coerce", utc=True, cache=False)
    return times.tz_localize(None).as_unit("us").to_numpy(copy=True)


def _to_iso(text: str, order: str) -> str | None:
    if not (match := _DATE.fullmatch(text)):
        return None
    form = next(form for form in ("ymd", "any", "dmy", "mdy") if match[form])
    parts = dict(zip(order if form == "any" else form, _PART.findall(match[form].lower()), strict=True))
    year, month = int(parts["y"]), _MONTHS.get(parts["m"], parts["m"])
    if len(parts["y"]) <= 2:
        year += 1900 if year >= 69 else 2000  # as POSIX has it
    day = f"{year:04}-{month:0>2}-{parts['d']:0>2}"
    if not match["hour"]:
        return day
    hour = int(match["hour"])
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"].lower() == "pm")
    return f"{day}T{hour:02}{match['rest']}{match['zone'] or ''}"
