"""One tab: what its events say about it, and waiting until it has reacted to an action."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from .browser_console import Console, one_line
from .browser_devtools import DevTools, Refused
from .results import Json

POLL_SECONDS = 0.01

_LOAD_SECONDS = 10
_REQUEST_SECONDS = 2
_FRAME_SECONDS = 1
_TRACKED_REQUESTS = 2000
_NEXT_FRAME = "new Promise(done => { requestAnimationFrame(() => setTimeout(done)); setTimeout(done, 100) })"


class Node(NamedTuple):
    frame: str
    backend_id: int


class _Request(NamedTuple):
    summary: str
    started: float
    holds_up_page: bool


async def until(condition: Callable[[], object], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(POLL_SECONDS)


class Tab:
    """Its id is also that of its main frame."""

    def __init__(self, devtools: DevTools, session: str, id: str, console: Console, ref_numbers: Iterator[int]) -> None:
        self.session, self.id = session, id
        self.dialog: Json | None = None
        self.is_loading = self.has_crashed = self.is_closed = self.expects_popup = self.popup_loads = False
        self.status = self._navigations = 0
        self.nodes: dict[str, Node] = {}
        self._refs: dict[Node, str] = {}
        self._ref_numbers = ref_numbers  # Never reused, so that an old ref cannot name a new element.
        self._devtools, self._console = devtools, console
        self._requests: dict[str, _Request] = {}

    async def call(self, method: str, **parameters: Any) -> Json:
        return await self._devtools.call(method, self.session, **parameters)

    def send(self, method: str, **parameters: Any) -> None:
        self._devtools.send(method, self.session, **parameters)

    def start(self, width: int, height: int) -> None:
        """A new tab is paused until the last of these, so nothing that it logs is missed."""
        for domain in ("Page", "Runtime", "Log", "Inspector"):
            self.send(f"{domain}.enable")
        self.send("Network.enable", maxTotalBufferSize=1, maxResourceBufferSize=1, maxPostDataSize=1)
        self.send("Network.setCacheDisabled", cacheDisabled=True)  # The agent has just edited those files.
        self.resize(width, height)
        self.send("Runtime.runIfWaitingForDebugger")

    def resize(self, width: int, height: int) -> None:
        self.send("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    def ref(self, node: Node) -> str:
        if node not in self._refs:
            self._refs[node] = f"e{next(self._ref_numbers)}"
            self.nodes[self._refs[node]] = node
        return self._refs[node]

    async def world(self, frame: str) -> int:
        """Where our scripts run: with the page's elements, and out of reach of its scripts."""
        return int(
            (await self.call("Page.createIsolatedWorld", frameId=frame, worldName="wakeful"))["executionContextId"]
        )

    async def frames(self) -> dict[str, str]:
        """The parent of each, beginning with the main frame."""
        trees = [(await self.call("Page.getFrameTree"))["frameTree"]]
        for tree in trees:
            trees.extend(tree.get("childFrames", ()))
        return {tree["frame"]["id"]: tree["frame"].get("parentId", "") for tree in trees}

    async def settle(self, since: float) -> None:
        """Waits for the navigation and the requests that have begun since then, but not for a page that never rests."""

        def is_fetching() -> bool:
            return any(each.holds_up_page and each.started >= since for each in self._requests.values())

        load_by, fetch_by = time.monotonic() + _LOAD_SECONDS, 0.0
        while not self.is_closed and time.monotonic() < load_by:
            if self.is_loading:
                await asyncio.sleep(POLL_SECONDS)
                continue
            with suppress(Refused, asyncio.TimeoutError):
                await asyncio.wait_for(self._next_frame(), _FRAME_SECONDS)
            fetch_by = fetch_by or time.monotonic() + _REQUEST_SECONDS
            if not self.is_loading and (not is_fetching() or time.monotonic() >= fetch_by):
                return
            await until(lambda: self.is_loading or not is_fetching(), fetch_by - time.monotonic())

    async def screenshot(self, **options: Any) -> str:
        """Chromium never answers if the page is left meanwhile."""
        navigations = self._navigations
        shot = asyncio.ensure_future(self.call("Page.captureScreenshot", format="png", **options))
        try:
            while not shot.done():
                if self._navigations != navigations:
                    raise Refused("The page changed while its picture was taken.")
                await asyncio.wait([shot], timeout=POLL_SECONDS)
            return str(shot.result()["data"])
        finally:
            shot.cancel()

    async def is_responsive(self) -> bool:
        with suppress(asyncio.TimeoutError):
            with suppress(Refused):
                await asyncio.wait_for(self.call("Runtime.evaluate", expression="0"), _FRAME_SECONDS)
            return True
        return False

    def hear(self, method: str, event: Json) -> None:
        is_main = event.get("frameId") == self.id
        if method == "Page.javascriptDialogOpening":
            self.dialog = event
        elif method == "Page.javascriptDialogClosed":
            self.dialog = None
        elif method == "Page.windowOpen":
            self.expects_popup, self.popup_loads = True, event["url"].startswith("http")
        elif method == "Page.frameStartedLoading" and is_main:
            self.is_loading = True
        elif method == "Page.frameStoppedLoading" and is_main:
            self.is_loading = False
        elif method == "Page.frameNavigated" and event["frame"]["id"] == self.id:
            self._navigations += 1
            self.nodes.clear()
            self._refs.clear()
        elif method == "Inspector.targetCrashed":
            self.has_crashed, self.dialog = True, None
        elif method.startswith("Network."):
            self._hear_network(method, event, is_main)
        else:
            self._console.hear(method, event)

    def _hear_network(self, method: str, event: Json, is_main: bool) -> None:
        id = event.get("requestId", "")
        if method == "Network.requestWillBeSent" and not event["request"]["url"].endswith("/favicon.ico"):
            summary = f"{event['request']['method']} {one_line(event['request']['url'], 300)}"
            # A worker's script has no loader, and we never hear that it has arrived.
            holds_up_page = event.get("type") in ("Fetch", "XHR", "Script") and bool(event["loaderId"])
            self._requests[id] = _Request(summary, time.monotonic(), holds_up_page)
            if len(self._requests) > _TRACKED_REQUESTS:
                del self._requests[next(iter(self._requests))]
        elif method == "Network.responseReceived" and id in self._requests:
            status = event["response"]["status"]
            if is_main and event["type"] == "Document":
                self.status = status
            if status >= 400:
                self._console.add("failed", f"{self._requests.pop(id).summary} (HTTP {status})")
        elif method in ("Network.loadingFinished", "Network.loadingFailed") and id in self._requests:
            request = self._requests.pop(id)
            if "errorText" in event and not event.get("canceled"):
                self._console.add("failed", f"{request.summary} ({event['errorText'] or event.get('blockedReason')})")

    async def _next_frame(self) -> None:
        await self.call(
            "Runtime.evaluate", expression=_NEXT_FRAME, contextId=await self.world(self.id), awaitPromise=True
        )
