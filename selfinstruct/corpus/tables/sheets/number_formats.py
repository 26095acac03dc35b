"""Excel's number formats, such as `0.0%` or `d mmm yyyy`. Neither openpyxl nor xlrd applies them."""

import datetime
import math
import re
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache
from typing import Any

from selfinstruct.corpus.tables.sheets.sheet import Shown

# Excel shows its built-in short dates in the order of the reader's country, which the file does not record.
_LOCAL_DATE_IDS = (14, *range(27, 32), *range(34, 37), *range(50, 59))
LOCAL_FORMATS = dict.fromkeys(_LOCAL_DATE_IDS, "yyyy-mm-dd") | {22: "yyyy-mm-dd hh:mm", 32: "h:mm", 33: "h:mm:ss"}

_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm|a/p|y+|m+|d+|h+|s+|(?<=s)\.0+|.', re.IGNORECASE)
_DIGITS = re.compile(r"(?P<whole>[0#?,]*[0#?]|)(?:\.(?P<decimals>[0#?]*))?")
_OTHER_CALENDARS = {"e", "g", "b", "a"}  # codes for eras and for East Asian weekdays
_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_DAY_ZERO = datetime.datetime(1899, 12, 30)
_ROUNDING = Context(prec=700, rounding=ROUND_HALF_UP)  # enough digits for any float

Moment = datetime.date | datetime.time | datetime.timedelta


def shown(value: Any, number_format: str) -> Any:
    """A cell as the spreadsheet shows it. An amount keeps its rounding, but no currency, unit or grouping."""
    if isinstance(value, Moment):
        return Shown.of(_moment_text(value, _tokens(number_format)), value, number_format)
    if type(value) not in (int, float) or not math.isfinite(value):
        return value
    if isinstance(value, int) and re.fullmatch("00+", number_format):  # a code, such as 007
        return str(value).zfill(len(number_format))
    text = _number_text(value, _tokens(number_format))
    return Shown.of(text, value, number_format) if text and text != str(value) else value


@lru_cache(maxsize=256)
def _tokens(number_format: str) -> tuple[str, ...]:
    """Those of the format's first section. Later ones only dress up negative numbers, zero and text."""
    if number_format.upper().startswith(("[$-F800]", "[$-X-SYSDATE]")):  # the reader's long date, whatever follows
        number_format = "dddd, mmmm d, yyyy"
    tokens = [*_TOKEN.findall(number_format[:255]), ";"]
    return tuple(tokens[: tokens.index(";")])


def _number_text(value: float, tokens: tuple[str, ...]) -> str | None:
    """None where the format does not round the number: General, a fraction or scientific notation."""
    code = "".join(token for token in tokens if token in set("0#?.,/Ee"))
    digits = _DIGITS.fullmatch(code)
    number = Decimal(f"{value:.15g}")  # Excel shows 15 digits, so 0.1 + 0.2 is 0.3
    if not (code and digits):
        return f"{number:f}" if isinstance(value, float) and not value.is_integer() else None
    if "%" in tokens:
        number *= 100
    decimals = digits["decimals"] or ""
    rounded = number.quantize(Decimal(10) ** -len(decimals), context=_ROUNDING)
    whole, _, fraction = f"{rounded:zf}".partition(".")
    fraction = fraction.rstrip("0").ljust(decimals.count("0"), "0")
    sign = "%" if any("%" in _literal(token) for token in tokens) else ""
    return f"{whole}.{fraction}".removesuffix(".") + sign


def _literal(token: str) -> str:
    """The text that a token stands for. Colours, locales and padding stand for none."""
    if token[0] in "[_*@":
        return ""
    return token[1:] if token[0] == "\\" else token.strip('"')


def _moment_text(value: Moment, tokens: tuple[str, ...]) -> str:
    moment = _as_datetime(value)
    codes = [token.lower() for token in tokens]
    if "general" in codes or _OTHER_CALENDARS & set(codes):
        return str(value).removesuffix(" 00:00:00")
    if moment.microsecond >= 500_000 and moment.year < 9999 and not any(code.startswith(".0") for code in codes):
        moment += datetime.timedelta(seconds=1)
    fields = _fields(moment, has_twelve_hours=bool({"am/pm", "a/p"} & set(codes)))
    pieces = []
    for index, code in enumerate(codes):
        if code in ("m", "mm") and _means_minutes(codes, index):
            pieces.append(str(moment.minute).zfill(len(code)))
        else:
            pieces.append(fields.get(code, _literal(tokens[index])))
    return "".join(pieces).strip()


def _as_datetime(value: Moment) -> datetime.datetime:
    if isinstance(value, datetime.timedelta):
        return _DAY_ZERO + value
    if isinstance(value, datetime.time):
        return datetime.datetime.combine(_DAY_ZERO, value)
    return value if isinstance(value, datetime.datetime) else datetime.datetime.combine(value, datetime.time())


def _means_minutes(codes: list[str], index: int) -> bool:
    """`m` is the month, unless it follows the hours or precedes the seconds."""
    units = [code.lstrip("[")[:1] if re.fullmatch(r"\[?[ymdhs]+\]?", code) else "" for code in codes]
    return "".join(units[:index]).endswith("h") or "".join(units[index + 1 :]).startswith("s")


def _fields(moment: datetime.datetime, has_twelve_hours: bool) -> dict[str, str]:
    """What each code of a date or a time stands for. Names are English, whatever the process's locale."""
    hour = (moment.hour % 12 or 12) if has_twelve_hours else moment.hour
    elapsed = int((moment - _DAY_ZERO).total_seconds())
    month = _MONTHS[moment.month - 1]
    weekday = _WEEKDAYS[moment.weekday()]
    half = "AM" if moment.hour < 12 else "PM"
    fields = {"mmm": month[:3], "mmmm": month, "mmmmm": month[0], "ddd": weekday[:3], "dddd": weekday}
    fields |= {"am/pm": half, "a/p": half[0]}
    fields |= dict.fromkeys(["y", "yy"], f"{moment.year % 100:02}") | dict.fromkeys(["yyy", "yyyy"], str(moment.year))
    for code, number in {"m": moment.month, "d": moment.day, "h": hour, "s": moment.second}.items():
        fields |= {code: str(number), code * 2: f"{number:02}"}
    for code, number in {"h": elapsed // 3600, "m": elapsed // 60, "s": elapsed}.items():
        fields |= {f"[{code}]": str(number), f"[{code * 2}]": f"{number:02}"}
    for places in (1, 2, 3):
        fields["." + "0" * places] = f".{moment.microsecond:06}"[: places + 1]
    return fields
