"""Prometheus metrics. A label's values come from a fixed list, never from a user or a model."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version

import prometheus_client
from aiohttp import web
from prometheus_client import REGISTRY, Counter, Info, Metric, generate_latest
from prometheus_client.registry import Collector

# Bounds in seconds, for what should take milliseconds and for what waits on a model or a command.
QUICK = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
SLOW = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300, 900)

Reading = Callable[[], Awaitable[Sequence[Metric]]]

prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
Info("wakeful_build", "The release that this process runs.").info({"version": version("wakeful")})


class Tally:
    """A counter with one label. Each of its values is there from the start, or a rate would miss its first rise."""

    def __init__(self, name: str, meaning: str, label: str, values: Iterable[str]) -> None:
        counter = Counter(name, meaning, [label])
        self._counters = {value: counter.labels(value) for value in values}

    def count(self, value: str, amount: float = 1) -> None:
        """A tally that can be given values outside its list has `other` on it."""
        (self._counters.get(value) or self._counters["other"]).inc(amount)


@dataclass
class _Snapshot(Collector):
    metrics: list[Metric]

    def collect(self) -> list[Metric]:
        return self.metrics


def handler(readings: Sequence[Reading]) -> Callable[[web.Request], Awaitable[web.Response]]:
    """`readings` give the metrics that are worked out only when someone asks."""

    async def serve(_: web.Request) -> web.Response:
        read = _Snapshot([metric for reading in readings for metric in await reading()])
        body = await asyncio.to_thread(lambda: generate_latest(REGISTRY) + generate_latest(read))
        return web.Response(body=body, headers={"content-type": "text/plain; version=0.0.4; charset=utf-8"})

    return serve
