"""Calendar features of a timestamp: weekday, hour, month and periodic encodings."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._persistence.serialization import saved_as
from .._typing import Array
from .timezones import convert_to_local_seconds

SECONDS_PER_DAY = 86_400
# Starts on the weekday of the Unix epoch.
WEEKDAYS = [
    "Thursday",
    "Friday",
    "Saturday",
    "Sunday",
    "Monday",
    "Tuesday",
    "Wednesday",
]

_SECONDS_PER_YEAR = 365.2425 * SECONDS_PER_DAY
# A part is redundant with the timestamp unless the data span more than one period.
_MIN_SPAN_SECONDS = {
    "weekday": 8 * SECONDS_PER_DAY,
    "hour": 2 * SECONDS_PER_DAY,
    "month": 1.1 * _SECONDS_PER_YEAR,
}
_PERIOD_SECONDS = {"day": SECONDS_PER_DAY, "year": _SECONDS_PER_YEAR}


@saved_as("calendar_column")
class CalendarColumn(NamedTuple):
    """One calendar `part` of the timestamps in column `source`, in `timezone`."""

    source: int
    part: str
    timezone: str | None

    @property
    def n_categories(self) -> int:
        return len(WEEKDAYS) if self.part == "weekday" else 0

    @property
    def is_interpretable(self) -> bool:
        return self.part in _MIN_SPAN_SECONDS

    def compute_values(self, seconds: Array) -> Array:
        if self.timezone is not None:
            seconds = convert_to_local_seconds(seconds, self.timezone)
        if self.part == "day":
            return seconds // SECONDS_PER_DAY
        if self.part == "weekday":
            return seconds // SECONDS_PER_DAY % 7
        if self.part == "hour":
            return seconds % SECONDS_PER_DAY // 3600
        if self.part == "month":
            months = seconds.astype("datetime64[s]").astype("datetime64[M]")
            return np.where(np.isnan(seconds), np.nan, months.astype(np.int64) % 12 + 1)
        function_name, period = self.part.split(" of ")
        return getattr(np, function_name)(2 * np.pi * seconds / _PERIOD_SECONDS[period])


def generate_calendar_columns(
    source: int, seconds: Array, timezone: str | None
) -> Iterator[CalendarColumn]:
    """Yield the non-constant parts, with sine and cosine terms for hour and month."""
    span = np.nanmax(seconds) - np.nanmin(seconds)
    for part, period in {"weekday": None, "hour": "day", "month": "year"}.items():
        column = CalendarColumn(source, part, timezone)
        if (
            span >= _MIN_SPAN_SECONDS[part]
            and np.nanstd(column.compute_values(seconds)) > 0
        ):
            yield column
            if period is not None:
                yield from (
                    column._replace(part=f"{function_name} of {period}")
                    for function_name in ("sin", "cos")
                )
