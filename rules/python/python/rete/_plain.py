"""Turns the rarer Python types into the few that the engine and JSON know."""

import dataclasses
import enum
import ipaddress
import math
import numbers
import uuid
from collections.abc import Mapping, Set
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any

from .errors import InputError

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
SPELLED = (
    uuid.UUID,
    ipaddress.IPv4Address,
    ipaddress.IPv6Address,
    ipaddress.IPv4Network,
    ipaddress.IPv6Network,
)


def _nanos(span: timedelta) -> int:
    beyond: int = getattr(span, "nanoseconds", 0)
    return ((span.days * 86_400 + span.seconds) * 10**6 + span.microseconds) * 1000 + beyond


def value(it: Any) -> tuple[str, Any]:
    """The kind of `it`, and its plain value. Times and durations count nanoseconds."""
    kind = type(it).__name__
    if it is None or kind in ("NaTType", "NAType"):
        return "null", None
    if isinstance(it, enum.Enum):
        return value(it.value) if isinstance(it.value, str) else ("text", it.name)
    if kind in ("datetime64", "timedelta64"):
        if it != it:
            return "null", None
        nanos = int(it.astype(f"{kind}[ns]").astype("int64"))
        return "time" if kind == "datetime64" else "duration", nanos
    if isinstance(it, bool):
        return "bool", it
    if isinstance(it, (str, *SPELLED)):
        return "text", str(it)
    if isinstance(it, numbers.Integral):
        return "int", int(it)
    if isinstance(it, Decimal):
        return ("int", int(it)) if it.as_tuple().exponent == 0 else ("float", float(it))
    if isinstance(it, numbers.Real):
        # The shortest digits of a small float are what was meant, so that 0.1 stays 0.1.
        return "float", float(str(it)) if kind in ("float16", "float32") else float(it)
    if isinstance(it, datetime):
        aware = it.replace(tzinfo=timezone.utc) if it.utcoffset() is None else it
        return "time", _nanos(aware - EPOCH)
    if isinstance(it, date):
        return "time", _nanos(it - EPOCH.date())
    if isinstance(it, timedelta):
        return "duration", _nanos(it)
    if isinstance(it, list | tuple) or getattr(it, "ndim", 0) > 0:
        return "list", it
    if getattr(it, "ndim", None) == 0 and type(item := it.item()) is not type(it):
        return value(item)
    remedy = "a set has no order; sort it" if isinstance(it, Set) else "give a number or text"
    raise InputError(f"no slot can hold a value of the type `{kind}`; {remedy}")


def record(it: Any) -> dict[Any, Any]:
    """The slots of `it`. The name of its class is its template, unless it is a mapping."""
    if isinstance(it, Mapping):
        return dict(it)
    if isinstance(getattr(it, "slots", None), dict) and hasattr(it, "template"):
        return {"@type": it.template, **it.slots}
    if dataclasses.is_dataclass(it) and not isinstance(it, type):
        slots = {field.name: getattr(it, field.name) for field in dataclasses.fields(it)}
    elif hasattr(it, "_asdict"):
        slots = it._asdict()
    elif hasattr(it, "model_dump"):
        slots = it.model_dump()
    elif hasattr(it, "keys"):
        return dict(it)
    else:
        raise InputError(
            f"a record is a dict, a dataclass or a named tuple, not a `{type(it).__name__}`"
        )
    return {"@type": type(it).__name__, **slots}


def inputs(data: tuple[Any, ...], named: dict[str, Any]) -> list[tuple[str | None, Any]]:
    """The arguments of a `feed`, each with its template."""
    found: list[tuple[str | None, Any]] = [*((None, it) for it in data), *named.items()]
    for _, it in found:
        if isinstance(it, str | bytes | Mapping):
            raise InputError(
                f"`feed` takes tables and lists of records, not a `{type(it).__name__}`; "
                "put one record in a list"
            )
    # A lazy frame of Polars has no rows yet.
    return [(name, it.collect() if type(it).__name__ == "LazyFrame" else it) for name, it in found]


def for_json(it: Any, in_list: bool = False) -> Any:
    """The value as a mesh reads it."""
    if isinstance(it, Mapping):
        return None
    kind, plain = value(it)
    if kind == "list":
        return [] if in_list else [for_json(field, True) for field in plain]
    if kind == "time":
        seconds, nanos = divmod(plain, 10**9)
        return f"{EPOCH + timedelta(seconds=seconds):%Y-%m-%dT%H:%M:%S}.{nanos:09}Z"
    if kind == "float" and math.isinf(plain):
        raise InputError("a slot cannot hold an infinite number")
    if kind == "float" and math.isnan(plain):
        return None
    return plain / 1e9 if kind == "duration" else plain


def seconds(it: float | timedelta | datetime) -> float:
    """A duration, or a time since 1970, in seconds."""
    kind, plain = value(it)
    if kind not in ("int", "float", "time", "duration"):
        raise TypeError(f"expected seconds, a datetime or a timedelta, not {it!r}")
    return float(plain) if kind in ("int", "float") else float(plain / 10**9)
