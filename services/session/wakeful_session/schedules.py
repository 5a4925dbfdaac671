"""When a cron schedule fires. Pure.

Each wall-clock time that matches is one occurrence. If the clocks repeat it, it comes the first time round; if they
skip it, it comes as they jump. Those that fall on one instant are one.
"""

import functools
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from wakeful.jsontext import Json

_NAMES = "SUN|MON|TUE|WED|THU|FRI|SAT|JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC"
_POSIX_FIELD = re.compile(rf"([0-9*,/-]|{_NAMES})+")


def check_expression(expression: str) -> str:
    fields = expression.upper().split()
    if len(fields) != 5 or not all(map(_POSIX_FIELD.fullmatch, fields)):
        raise ValueError("must be five cron fields, without L, W, #, ? or a shortcut such as @daily")
    if "*" not in (fields[2], fields[4]):
        raise ValueError("may restrict the day of the month or the day of the week, but not both")
    try:
        CronSim(expression, datetime.min)
    except CronSimError as error:
        raise ValueError(str(error).lower()) from None
    return expression


def check_timezone(name: str) -> str:
    if name not in _timezones():
        raise ValueError("must be an IANA time zone, such as Europe/Paris or UTC")
    return name


def occurrences(schedule: Json, after: datetime) -> Iterator[datetime]:
    zone = ZoneInfo(schedule["timezone"])
    # Given a zone, CronSim would repeat and drop times whenever the hour or the minute begins with a star.
    for wall_clock in CronSim(schedule["expression"], _wall_clock(after, zone)):
        if (instant := _first_instant(wall_clock, zone)) > after:
            yield (after := instant)


def next_occurrence(schedule: Json | None, after: datetime) -> datetime | None:
    return next(occurrences(schedule, after), None) if schedule else None


def _first_instant(wall_clock: datetime, zone: ZoneInfo) -> datetime:
    while _wall_clock(instant := wall_clock.replace(tzinfo=zone, fold=0).astimezone(UTC), zone) != wall_clock:
        wall_clock += timedelta(minutes=1)
    return instant


def _wall_clock(instant: datetime, zone: ZoneInfo) -> datetime:
    return instant.astimezone(zone).replace(tzinfo=None)


@functools.cache
def _timezones() -> set[str]:
    return available_timezones() - {"localtime"}  # That one could differ between replicas.
