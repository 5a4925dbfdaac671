"""A running browser and its tabs. The newest tab is the one in front, which actions go to."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator

from .browser_chromium import Chromium
from .browser_console import Console, quoted
from .browser_devtools import DevTools, Disconnected
from .browser_tab import Tab, until
from .environment import PROXIES
from .results import Json, ToolError

_DOWNLOADS = "/tmp/wakeful-downloads"
_MAX_TABS = 10
_MAX_NOTICES = 10
_POPUP_SECONDS = 2
_ATTACH_SECONDS = 10


class Window:
    def __init__(self, ref_numbers: Iterator[int]) -> None:
        self.console = Console()
        self.devtools = DevTools(self._hear)
        self.tabs: list[Tab] = []
        self.size = (1280, 800)
        self.notices: list[str] = []
        self.blocked = asyncio.Event()  # By a dialog or a crash, after which a command may never be answered.
        self._ref_numbers = ref_numbers
        self._context = ""
        self._chromium = Chromium()

    @property
    def tab(self) -> Tab:
        if not self.tabs:
            raise ToolError("No page is open. Use `open`.")
        return self.tabs[-1]

    @property
    def tab_with_dialog(self) -> Tab | None:
        """Any tab's, since a popup shares its opener's process and is stopped with it."""
        return next((tab for tab in reversed(self.tabs) if tab.dialog), None)

    async def start(self) -> None:
        await self._chromium.connect(self.devtools)
        try:
            made = await self.devtools.call(
                "Target.createBrowserContext", proxyServer=PROXIES["http_proxy"], proxyBypassList=_bypassed()
            )
        except Disconnected:
            raise ToolError(f"Chromium did not start. {self._chromium.last_words()}".strip()) from None
        self._context = made["browserContextId"]
        downloads = {"behavior": "allow", "downloadPath": _DOWNLOADS, "eventsEnabled": True}
        await self.devtools.call("Browser.setDownloadBehavior", browserContextId=self._context, **downloads)
        await self.devtools.call(
            "Target.setAutoAttach",
            autoAttach=True,
            waitForDebuggerOnStart=True,
            flatten=True,
            filter=[{"type": "page"}],
        )

    async def end(self) -> None:
        self.devtools.close()
        await self._chromium.end()

    async def add_tab(self) -> None:
        made = await self.devtools.call("Target.createTarget", url="about:blank", browserContextId=self._context)
        await until(lambda: any(tab.id == made["targetId"] for tab in self.tabs), _ATTACH_SECONDS)

    def close_tab(self, tab: Tab) -> None:
        self.devtools.send("Target.closeTarget", targetId=tab.id)
        self._forget(tab)

    async def settle(self, since: float) -> None:
        """Follows the action into any tab that it has opened or gone back to."""
        settled = None
        while self.tabs and self.tab is not settled:
            settled = self.tab
            await settled.settle(since)
            await until(lambda: not any(tab.expects_popup for tab in self.tabs), _POPUP_SECONDS)
            settled.expects_popup = False

    async def place(self) -> str:
        """Asked of the browser and not of the page, which may be hung."""
        tab = self.tab
        target = (await self.devtools.call("Target.getTargetInfo", targetId=tab.id))["targetInfo"]
        remarks = (
            (tab.status >= 400, f"HTTP {tab.status}"),
            (tab.is_loading, "still loading"),
            (len(self.tabs) > 1, f"in front of {len(self.tabs) - 1} more, `close` returns to the last"),
        )
        suffix = "".join(f" ({remark})" for applies, remark in remarks if applies)
        return f"Page: {quoted(target['url'], 500)[1:-1]} {quoted(target['title'], 200)}{suffix}"

    def _hear(self, session: str, method: str, event: Json) -> None:
        if method == "Target.attachedToTarget":
            self._adopt(event["sessionId"], event["targetInfo"])
        elif method == "Target.detachedFromTarget":
            if tab := self._tab_of(event["sessionId"]):
                self._notice("A tab closed itself.")
                self._forget(tab)
        elif method == "Browser.downloadWillBegin":
            self._notice(f"A download of {quoted(event['suggestedFilename'], 200)} to {_DOWNLOADS} has begun.")
        elif tab := self._tab_of(session):
            tab.hear(method, event)
            if tab.dialog or (tab.has_crashed and tab is self.tab):
                self.blocked.set()

    def _adopt(self, session: str, target: Json) -> None:
        tab = Tab(self.devtools, session, target["targetId"], self.console, self._ref_numbers)
        if opener := next((each for each in self.tabs if each.expects_popup), None):
            tab.is_loading = opener.popup_loads  # That can have begun before we listen.
            self._notice("A new tab opened, and is now in front.")
        for each in self.tabs:
            each.expects_popup = False
        self.tabs.append(tab)
        tab.start(*self.size)
        if len(self.tabs) > _MAX_TABS:
            self.close_tab(self.tabs[0])

    def _forget(self, tab: Tab) -> None:
        tab.is_closed = True
        self.tabs.remove(tab)
        self.devtools.abandon(tab.session)
        if self.tabs:
            self.tab.send("Page.bringToFront")

    def _tab_of(self, session: str) -> Tab | None:
        return next((tab for tab in self.tabs if tab.session == session), None)

    def _notice(self, text: str) -> None:
        self.notices = [*self.notices, text][-_MAX_NOTICES:]


def _bypassed() -> str:
    """The hosts that commands reach directly, in place of Chromium's own idea of what is local."""
    hosts = [f"[{host}]" if ":" in host else host for host in PROXIES["no_proxy"].split(",")]
    return ",".join(["<-loopback>", *hosts, "*.localhost"])
