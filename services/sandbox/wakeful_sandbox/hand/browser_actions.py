"""What the browser can be asked to do. Each action returns its part of the result."""

from __future__ import annotations

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from urllib.parse import quote

from . import browser_input
from .browser_console import describe, describe_exception, one_line, quoted
from .browser_devtools import Refused
from .browser_elements import OBJECT_GROUP, Target, locate
from .browser_outline import outline
from .browser_window import Window
from .results import Json, ToolError, media_result, text_result

_SCHEMES = ("http", "https", "file", "data", "about")
_SIDES = range(100, 4001)
_MAX_SCREENSHOT_HEIGHT = 8000
_MAX_VALUE_CHARACTERS = 30_000
_SCROLL_SECONDS = 0.1
_DIRECTIONS = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}
_HINTS = {
    "net::ERR_CONNECTION_REFUSED": " Is the server running?",
    "net::ERR_TUNNEL_CONNECTION_FAILED": " The proxy could not reach that host.",
}
# In the page, so that a huge value is cut before it is sent.
_AS_TEXT = f"""async function () {{
    const value = await this;
    const plain = (_, each) => each instanceof Element ? each.outerHTML : each instanceof Error ? String(each)
        : each instanceof Set || each instanceof Map || each instanceof NodeList ? [...each]
        : typeof each === "bigint" || typeof each === "function" ? String(each) : each;
    try {{ return String(JSON.stringify(value, plain)).slice(0, {_MAX_VALUE_CHARACTERS + 1}) }}
    catch {{ return JSON.stringify(String(value)) }}
}}"""


@dataclass
class Action:
    """`run` takes the window, and the input as keywords. The fields that name an element arrive as one `target`."""

    run: Callable[..., Awaitable[Json]]
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    settles: bool = True
    needs_page: bool = True  # To answer, which it cannot under a dialog or after a crash.


def full_url(url: str) -> str:
    url = url.strip()
    if url.startswith("/"):
        return f"file://{quote(url)}"
    scheme = re.match(r"([a-zA-Z][\w+.-]*):(?!\d+(?:[/?#]|$))", url)
    if not url or (scheme and scheme[1].lower() not in _SCHEMES):
        raise ToolError("url: must be an http, https, file or data URL, or an absolute path.")
    return url if scheme else f"http://{url}"


async def _open(window: Window, url: str) -> Json:
    if not window.tabs or window.tab.has_crashed:
        crashed = window.tabs[-1:]
        await window.add_tab()  # First, since cookies and storage would go with the last tab.
        for tab in crashed:
            window.close_tab(tab)
    window.tab.status = 0
    reply = await window.tab.call("Page.navigate", url=url)
    error = reply.get("errorText")
    if error and not reply.get("isDownload") and error != "net::ERR_HTTP_RESPONSE_CODE_FAILURE":
        await window.settle(time.monotonic())
        raise ToolError(f"The page did not open: {error}.{_HINTS.get(error, '')}")
    return text_result("")


async def _click(window: Window, target: Target, button: str = "left", double: bool = False) -> Json:
    if button not in ("left", "middle", "right"):
        raise ToolError("button: must be left, middle or right.")
    element = await locate(window.tab, target)
    await browser_input.click(element.tab, element.x, element.y, button, 2 if double else 1)
    return text_result(f"Clicked {element.name}.")


async def _type(window: Window, target: Target, value: str, submit: bool = False) -> Json:
    tab, where = window.tab, "at the focus"
    if not target:
        await browser_input.write(tab, value)
    else:
        element = await locate(tab, target, field=True)
        where = f"into {element.name}"
        if (await element.run("kindOfField"))["isPicked"]:
            await element.run("pick", value)
        else:
            await browser_input.click(tab, element.x, element.y)
            await browser_input.press(tab, "Control+a")
            await (browser_input.write(tab, value) if value else browser_input.press(tab, "Backspace"))
    if submit:
        await browser_input.press(tab, "Enter")
    return text_result(f"Typed {where}{', and pressed Enter' if submit else ''}.")


async def _press(window: Window, target: Target, key: str) -> Json:
    if target:
        await (await locate(window.tab, target, field=True)).run("focus")
    await browser_input.press(window.tab, key)
    return text_result(f"Pressed {one_line(key, 100)}.")


async def _select(window: Window, target: Target, value: str) -> Json:
    element = await locate(window.tab, target, field=True)
    await element.run("choose", value)
    return text_result(f"Chose {quoted(value, 200)} in {element.name}.")


async def _hover(window: Window, target: Target) -> Json:
    element = await locate(window.tab, target, enabled=False)
    await browser_input.move(element.tab, element.x, element.y)
    return text_result(f"The mouse is over {element.name}.")


async def _scroll(window: Window, target: Target, direction: str = "", pixels: int = 0) -> Json:
    tab, (width, height) = window.tab, window.size
    if direction not in ("", *_DIRECTIONS) or not 0 <= pixels <= 10**7:
        raise ToolError("direction: must be up, down, left or right, and pixels from 0 to 10000000.")
    if target and not direction and not pixels:
        await (await locate(tab, target, aim=False)).run("reveal")
    else:
        element = await locate(tab, target, enabled=False) if target else None
        x, y = (element.x, element.y) if element else (width / 2, height / 2)
        right, down = _DIRECTIONS[direction or "down"]
        pixels = pixels or (width if right else height) * 4 // 5
        await browser_input.wheel(tab, x, y, right * pixels, down * pixels)
        await asyncio.sleep(_SCROLL_SECONDS)  # The page moves some frames after the wheel does.
    await window.settle(time.monotonic())
    layout = await tab.call("Page.getLayoutMetrics")
    view, whole = layout["cssVisualViewport"], layout["cssContentSize"]
    top = round(view["pageY"])
    return text_result(f"The window shows {top} to {top + view['clientHeight']:.0f} of {whole['height']:.0f} pixels.")


async def _read(window: Window, target: Target, offset: int = 0) -> Json:
    if offset < 0:
        raise ToolError("offset: must not be negative.")

    async def attempt() -> Json:
        root = await (await locate(window.tab, target, aim=False)).node() if target else None
        return text_result(await outline(window.tab, root, offset))

    return await _despite_navigation(window, attempt)


async def _screenshot(window: Window, target: Target, full_page: bool = False) -> Json:
    async def attempt() -> Json:
        options: Json = {}
        remark = ""
        if target:
            await (await locate(window.tab, target, aim=False)).run("reveal")
        if full_page:
            whole = (await window.tab.call("Page.getLayoutMetrics"))["cssContentSize"]
            width, height = min(whole["width"], _SIDES[-1]), min(whole["height"], _MAX_SCREENSHOT_HEIGHT)
            options = {
                "captureBeyondViewport": True,
                "clip": {"x": 0, "y": 0, "width": width, "height": height, "scale": 1},
            }
            if height < whole["height"]:
                remark = f"This is the top {height} of {whole['height']:.0f} pixels."
        return {**media_result("image", await window.tab.screenshot(**options)), "text": remark}

    return await _despite_navigation(window, attempt)


async def _despite_navigation(window: Window, look: Callable[[], Awaitable[Json]]) -> Json:
    try:
        return await look()
    except Refused:
        await window.settle(time.monotonic())
        return await look()


async def _console(window: Window) -> Json:
    return text_result(window.console.take_all())


async def _dialog(window: Window, accept: bool = True, value: str | None = None) -> Json:
    tab = window.tab_with_dialog
    if not tab or not tab.dialog:
        raise ToolError("No dialog is open.")
    dialog, tab.dialog = tab.dialog, None
    answer = dialog.get("defaultPrompt", "") if value is None else value
    await tab.call("Page.handleJavaScriptDialog", accept=accept, promptText=answer)
    return text_result(f"{'Accepted' if accept else 'Dismissed'} the {dialog['type']} dialog.")


async def _evaluate(window: Window, script: str) -> Json:
    tab = window.tab
    # As in the console, `await` works at the top level and a `let` can be repeated.
    reply = await tab.call(
        "Runtime.evaluate", expression=script, replMode=True, awaitPromise=True, objectGroup=OBJECT_GROUP
    )
    if "exceptionDetails" not in reply and "objectId" in reply["result"]:
        value = reply["result"]["objectId"]
        reply = await tab.call(
            "Runtime.callFunctionOn", functionDeclaration=_AS_TEXT, objectId=value, awaitPromise=True
        )
        text = describe(reply["result"])
    elif "value" in reply["result"]:
        text = json.dumps(reply["result"]["value"], ensure_ascii=False)
    else:
        text = describe(reply["result"])
    if "exceptionDetails" in reply:
        raise ToolError(f"The script threw {one_line(describe_exception(reply['exceptionDetails']), 2000)}")
    if len(text) > _MAX_VALUE_CHARACTERS:
        text = f"{text[:_MAX_VALUE_CHARACTERS]}\n[The value was cut at {_MAX_VALUE_CHARACTERS} characters.]"
    return text_result(text)


async def _back(window: Window) -> Json:
    tab = window.tab
    history = await tab.call("Page.getNavigationHistory")
    earlier = history["entries"][: history["currentIndex"]]
    if [entry["url"] for entry in earlier] in ([], ["about:blank"]):
        raise ToolError("This tab has no earlier page.")
    await tab.call("Page.navigateToHistoryEntry", entryId=earlier[-1]["id"])
    return text_result("")


async def _resize(window: Window, width: int, height: int) -> Json:
    if width not in _SIDES or height not in _SIDES:
        raise ToolError(f"width and height: must be from {_SIDES[0]} to {_SIDES[-1]}.")
    window.size = width, height
    for tab in window.tabs:
        tab.resize(width, height)
    return text_result(f"The window is {width} by {height}.")


async def _close(window: Window) -> Json:
    if len(window.tabs) > 1:
        window.close_tab(window.tab)
        return text_result("Closed the tab.")
    await window.end()
    return text_result("Closed the browser.")


ACTIONS = {
    "open": Action(_open, ("url",)),
    "click": Action(_click, ("target",), ("button", "double")),
    "type": Action(_type, ("value",), ("target", "submit")),
    "press": Action(_press, ("key",), ("target",)),
    "select": Action(_select, ("target", "value")),
    "hover": Action(_hover, ("target",)),
    "scroll": Action(_scroll, (), ("target", "direction", "pixels")),
    "read": Action(_read, (), ("target", "offset"), settles=False),
    "screenshot": Action(_screenshot, (), ("target", "full_page"), settles=False),
    "console": Action(_console, settles=False, needs_page=False),
    "dialog": Action(_dialog, (), ("accept", "value"), needs_page=False),
    "evaluate": Action(_evaluate, ("script",)),
    "back": Action(_back),
    "resize": Action(_resize, ("width", "height")),
    "close": Action(_close, settles=False, needs_page=False),
}
