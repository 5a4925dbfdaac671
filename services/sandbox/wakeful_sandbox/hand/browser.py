"""The `browser` tool: checks a call, sees that its action ends whatever the page does, and says where things stand."""

from __future__ import annotations

import asyncio
import itertools
import time
from contextlib import suppress

from . import processes
from .browser_actions import ACTIONS, Action, full_url
from .browser_console import quoted
from .browser_devtools import Disconnected
from .browser_elements import OBJECT_GROUP, Target
from .browser_window import Window
from .results import Json, ToolError, text_result
from .shell import MAX_TIMEOUT_MS

_TARGET_FIELDS = ("ref", "selector", "text")
BROWSER_FIELDS: dict[str, type] = {
    **dict.fromkeys((*_TARGET_FIELDS, "url", "value", "key", "script", "button", "direction"), str),
    **dict.fromkeys(("submit", "double", "full_page", "accept"), bool),
    **dict.fromkeys(("offset", "pixels", "width", "height", "timeout_ms"), int),
}

_DEFAULT_TIMEOUT_MS = 30_000
_START_SECONDS = 60
_REPORT_SECONDS = 2
_MAX_CHARACTERS = 60_000
_INTERRUPTED = "The user interrupted this action."


class Browser:
    """A lane's. Chromium starts with the first `open`."""

    def __init__(self) -> None:
        self._window: Window | None = None
        self._ref_numbers = itertools.count(1)

    async def run(self, name: str, input: Json, cancelled: asyncio.Event) -> Json:
        timeout_ms = input.pop("timeout_ms", 0)
        if timeout_ms < 0:
            raise ToolError("timeout_ms: must not be negative.")
        arguments = _arguments(name, input)
        if self._window and self._window.devtools.closed.is_set():
            await self.end()
            if name not in ("open", "close"):
                raise Disconnected
        if not self._window and name == "close":
            return text_result("The browser is not running.")
        if not self._window and name not in ("open", "resize"):
            raise ToolError("No page is open. Use `open`.")
        window = self._window or await self._start(cancelled)
        try:
            _check_usable(window, name)
            timeout = min(timeout_ms or _DEFAULT_TIMEOUT_MS, MAX_TIMEOUT_MS) / 1000
            result = await _supervise(window, ACTIONS[name], arguments, timeout, cancelled)
        except ToolError as error:
            result = text_result(str(error), is_error=True)
        text = "\n".join(filter(None, [result["text"][:_MAX_CHARACTERS], *await _report(window)]))
        if window.devtools.closed.is_set():
            await self.end()
        # A page's strings can hold half of a surrogate pair, which UTF-8 cannot.
        return {**result, "text": text.encode(errors="replace").decode()}

    async def end(self) -> None:
        window, self._window = self._window, None
        if window:
            await window.end()

    async def _start(self, cancelled: asyncio.Event) -> Window:
        window = self._window = Window(self._ref_numbers)
        starting = asyncio.ensure_future(window.start())
        try:
            if not await _finishes(starting, [cancelled], _START_SECONDS):
                raise ToolError(
                    _INTERRUPTED if cancelled.is_set() else f"Chromium did not start in {_START_SECONDS} s."
                )
            starting.result()
        except Exception:
            await self.end()
            raise
        return window


def _arguments(name: str, input: Json) -> Json:
    if name not in ACTIONS:
        raise ToolError(f"action: must be one of {', '.join(ACTIONS)}.")
    action = ACTIONS[name]
    fields = (*action.required, *action.optional)
    taken = [each for field in fields for each in (_TARGET_FIELDS if field == "target" else (field,))]
    for field in input:
        if field not in taken:
            raise ToolError(f"{field}: is not for `{name}`, which takes {', '.join(taken) or 'nothing else'}.")
    arguments = {field: value for field, value in input.items() if field not in _TARGET_FIELDS}
    if "target" in fields:
        names = {field: input[field].strip() for field in _TARGET_FIELDS if input.get(field, "").strip()}
        if len(names) > 1 or (not names and "target" in action.required):
            raise ToolError("Name the element with exactly one of ref, selector and text.")
        arguments["target"] = Target(**names)
    for field in action.required:
        if field not in arguments:
            raise ToolError(f"{field}: is required for `{name}`.")
    return {**arguments, "url": full_url(arguments["url"])} if "url" in arguments else arguments


def _check_usable(window: Window, name: str) -> None:
    if not ACTIONS[name].needs_page:
        return
    if window.tab_with_dialog:
        raise ToolError("Nothing was done, because a dialog is open.")
    if window.tabs and window.tab.has_crashed and name != "open":
        raise ToolError("Nothing was done.")


async def _supervise(window: Window, action: Action, arguments: Json, timeout: float, cancelled: asyncio.Event) -> Json:
    result = text_result("")

    async def perform() -> None:
        nonlocal result
        began = time.monotonic()
        result = await action.run(window, **arguments)
        if action.settles:
            await window.settle(began)

    window.blocked.clear()
    task = asyncio.ensure_future(perform())
    if await _finishes(task, [cancelled, window.blocked], timeout):
        task.result()
        return result
    if window.blocked.is_set():  # The report says by what.
        return {**result, "is_error": not window.tab_with_dialog}
    cause = _INTERRUPTED if cancelled.is_set() else f"Timed out after {timeout:g} s."
    raise ToolError(f"{cause} {await _recover(window)}".strip())


async def _finishes(task: asyncio.Future[None], interruptions: list[asyncio.Event], timeout: float) -> bool:
    """If not, it is cancelled."""
    done = asyncio.Event()
    task.add_done_callback(lambda _: done.set())
    await processes.first_of([done, *interruptions], timeout)
    if not task.cancel():
        return True
    await asyncio.wait([task])
    return False


async def _recover(window: Window) -> str:
    """By the mildest means that leave the next call a page that answers."""
    if window.tabs:
        tab = window.tab
        tab.send("Page.stopLoading")
        if await tab.is_responsive() or window.tab_with_dialog:
            return ""
        tab.send("Runtime.terminateExecution")
        if await tab.is_responsive():
            return "The page was hung in a script, which was stopped."
    await window.end()
    return "The page was hung, so the browser was ended. `open` starts a new one."


async def _report(window: Window) -> list[str]:
    lines, window.notices = window.notices, []
    if window.tabs:
        window.tab.send("Runtime.releaseObjectGroup", objectGroup=OBJECT_GROUP)
        with suppress(ToolError, asyncio.TimeoutError):
            lines.append(await asyncio.wait_for(window.place(), _REPORT_SECONDS))
    if errors := window.console.take_errors():
        lines += ["New console errors:", *(f" {error}" for error in errors)]
    if window.devtools.closed.is_set():
        return lines
    if window.tabs and window.tab.has_crashed:
        lines.append("The page has crashed, as happens at the memory limit. `open` loads it anew.")
    if (tab := window.tab_with_dialog) and (dialog := tab.dialog):
        message = dialog["message"] or ("Leave this page?" if dialog["type"] == "beforeunload" else "")
        lines.append(f"Dialog ({dialog['type']}): {quoted(message, 2000)}. The page waits until `dialog` answers it.")
    return lines
