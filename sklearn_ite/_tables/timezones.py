"""Infer the time zone of a column of timestamps, and convert to local time."""

import datetime
import math
import zoneinfo

import numpy as np
import pandas as pd

from .._typing import Array
from .columns import factorize_tokens, parse_utc_offset


def find_timezone(column: pd.Series, seconds: Array) -> str:
    """Return the IANA name or the UTC offset of a column of zoned times.

    Text has only offsets. If they vary, the result is a zone that has all of them at
    those times or, if there is no such zone, the most frequent offset.
    """
    zone = getattr(column.dtype, "tz", None)
    if name := getattr(zone, "key", getattr(zone, "zone", None)):  # zoneinfo or pytz.
        return name
    is_present = ~np.isnan(seconds)
    offsets = _read_utc_offsets(column, seconds)[is_present]
    distinct, counts = np.unique(offsets, return_counts=True)
    if len(distinct) > 1 and (name := _match_zone(seconds[is_present], offsets)):
        return name
    offset = datetime.timedelta(seconds=distinct[counts.argmax()])
    return datetime.time(tzinfo=datetime.timezone(offset)).isoformat()[8:14]


def convert_to_local_seconds(seconds: Array, timezone: str | datetime.tzinfo) -> Array:
    """Convert UTC epoch `seconds` to local epoch seconds in `timezone`."""
    if len(seconds) == 1 and not np.isnan(seconds[0]):  # Several times as fast.
        time = pd.Timestamp(math.floor(seconds[0]), unit="s", tz=timezone)
        return seconds + time.utcoffset().total_seconds()
    utc = np.floor(seconds).astype("datetime64[s]")
    local = pd.array(utc.view(np.int64), pd.DatetimeTZDtype("s", timezone))
    return seconds + (local.tz_localize(None).to_numpy() - utc) / np.timedelta64(1, "s")


def _read_utc_offsets(column: pd.Series, seconds: Array) -> Array:
    if column.dtype.kind == "M":
        return np.round(convert_to_local_seconds(seconds, column.dtype.tz) - seconds)
    codes, tokens = factorize_tokens(column)
    return np.array([*map(parse_utc_offset, tokens)], np.float64)[codes]


def _match_zone(seconds: Array, offsets: Array) -> str | None:
    """Return the first IANA zone that has each of `offsets` at its time."""
    # In random order, the first few rows rule out most zones.
    order = np.random.default_rng(0).permutation(len(seconds))
    rows = [*zip(seconds[order].tolist(), offsets[order].tolist(), strict=True)]
    # A name without a region, such as "localtime", may not exist on another machine.
    for name in sorted(name for name in zoneinfo.available_timezones() if "/" in name):
        zone = zoneinfo.ZoneInfo(name)
        if all(
            zone.utcoffset(datetime.datetime.fromtimestamp(second, zone))
            == datetime.timedelta(seconds=offset)
            for second, offset in rows
        ):
            return name
    return None
