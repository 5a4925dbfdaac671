"""Metrics of the whole installation, read from the database when Prometheus asks. Every replica gives the same."""

import logging
import time
from datetime import timedelta

from asyncpg import Record
from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from wakeful.database import Database
from wakeful.errors import Unavailable
from wakeful.telemetry.probes import Inquiry
from wakeful_session.leases import SUSPECT_AFTER_CRASHES
from wakeful_session.queries import SQL

logger = logging.getLogger(__name__)

_FRESH_SECONDS = 1  # The route needs no token, so it must not be a way to load the database.
_MAX_NAMED = 20


class Gauges:
    def __init__(self, database: Database, stuck_after_seconds: float) -> None:
        self._stuck_after = timedelta(seconds=stuck_after_seconds)
        self._inquiry = Inquiry(lambda: database.fetchrow(SQL["gauges"], self._stuck_after, SUSPECT_AFTER_CRASHES))
        self._metrics: list[Metric] = []
        self._stale_at = 0.0
        self._named: set[str] = set()

    async def read(self) -> list[Metric]:
        if time.monotonic() >= self._stale_at:
            self._metrics = await self._query()
            self._stale_at = time.monotonic() + _FRESH_SECONDS
        return self._metrics

    async def _query(self) -> list[Metric]:
        """Without the database the others are left out, since an old value would pass for a true one."""
        try:
            row = await self._inquiry.ask()
        except Unavailable:
            row = None
        is_up = GaugeMetricFamily("wakeful_database_up", "Whether this replica can query Postgres.", row is not None)
        if row is None:
            return [is_up]
        self._name_stuck(row["stuck"])
        return [is_up, *_metrics(row)]

    def _name_stuck(self, stuck: list[str]) -> None:
        """A metric holds no ids, so whoever is woken by this one finds them in the log."""
        self._named.intersection_update(stuck)
        for session_id in [each for each in stuck if each not in self._named][:_MAX_NAMED]:
            self._named.add(session_id)
            message = "A session is stuck: it is running, and has logged nothing for %g s."
            logger.warning(message, self._stuck_after.total_seconds(), extra={"session_id": session_id})


def _metrics(row: Record) -> list[Metric]:
    def by(label: str, name: str, meaning: str, **columns: str) -> Metric:
        family = GaugeMetricFamily(name, meaning, labels=[label])
        for value, column in columns.items():
            family.add_metric([value], float(row[column] or 0))
        return family

    return [
        by("status", "wakeful_sessions", "Sessions that are not idle.", running="running", rescheduling="rescheduling"),
        by("harness", "wakeful_queued_sessions", "Sessions without a harness.", builtin="queued", own="queued_for_own"),
        by(
            "harness",
            "wakeful_queue_age_seconds",
            "The longest that a session has now waited for a harness.",
            builtin="queue_age",
            own="queue_age_for_own",
        ),
        GaugeMetricFamily("wakeful_stuck_sessions", "Running sessions that have long been silent.", len(row["stuck"])),
        GaugeMetricFamily("wakeful_suspect_sessions", "Sessions whose harnesses keep dying.", row["suspects"]),
        GaugeMetricFamily("wakeful_harnesses", "Built-in harnesses that have a heartbeat.", row["harnesses"]),
        GaugeMetricFamily(
            "wakeful_oldest_heartbeat_age_seconds", "Of the built-in harnesses.", float(row["heartbeat_age"])
        ),
    ]
