"""Finding the element that an action names, and waiting until a person could use it."""

from __future__ import annotations

import asyncio
import pkgutil
import time
from dataclasses import dataclass
from typing import Any

from .browser_console import describe_exception, one_line, quoted
from .browser_devtools import Refused
from .browser_tab import Node, Tab
from .results import Json, ToolError

OBJECT_GROUP = "wakeful"

_SCRIPT = (pkgutil.get_data(__name__, "browser_elements.js") or b"").decode()
_WAIT_SECONDS = 3
_RETRY_SECONDS = 0.05
_SEARCHED_FRAMES = 20


@dataclass
class Target:
    ref: str = ""
    selector: str = ""
    text: str = ""

    def __bool__(self) -> bool:
        return bool(self.ref or self.selector or self.text)

    def __str__(self) -> str:
        return next(f"{field} {quoted(value, 200)}" for field, value in vars(self).items() if value)


@dataclass
class Element:
    tab: Tab
    frame: str
    object_id: str
    name: str = ""
    x: float = 0
    y: float = 0

    async def run(self, operation: str, *parameters: object) -> Json:
        """One of the operations of browser_elements.js."""
        outcome: Json = (await _run(self.tab, operation, parameters, objectId=self.object_id, returnByValue=True))[
            "value"
        ]
        if "error" in outcome:
            raise ToolError(f"{self.name} {one_line(outcome['error'], 2000)}.")
        return outcome

    async def node(self) -> Node:
        return Node(
            self.frame, (await self.tab.call("DOM.describeNode", objectId=self.object_id))["node"]["backendNodeId"]
        )


class _NotYet(ToolError):
    pass


async def locate(tab: Tab, target: Target, aim: bool = True, enabled: bool = True, field: bool = False) -> Element:
    """With `aim`, it is scrolled into view, and has a point at which the mouse would reach it."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        is_last_try = time.monotonic() >= deadline
        try:
            element = await _find(tab, target, field)
            state = await (element.run("aim", enabled) if aim else element.run("present"))
            element.name = one_line(state["name"], 200)
            if aim and not state.get("problem"):
                state = await _in_main_frame(element, state)
            if state.get("problem"):
                raise _NotYet(f"{element.name} {one_line(state['problem'], 300)}.")
            element.x, element.y = state.get("x", 0), state.get("y", 0)
            return element
        except (_NotYet, Refused):  # The latter is a navigation that overtook us.
            if is_last_try or tab.is_closed:
                raise
        await asyncio.sleep(_RETRY_SECONDS)


async def _find(tab: Tab, target: Target, field: bool) -> Element:
    if target.ref:
        try:
            return await _resolve(tab, tab.nodes[target.ref])
        except (KeyError, Refused):
            raise ToolError(f"The {target} is not on this page. `read` gives the current refs.") from None
    for frame in list(await tab.frames())[:_SEARCHED_FRAMES]:
        world = await tab.world(frame)
        found = await _run(tab, "find", (target.selector, target.text, field), executionContextId=world)
        if found["type"] == "string":
            raise ToolError(f"The {target} {one_line(found['value'], 1000)}")
        if "objectId" in found:
            return Element(tab, frame, found["objectId"])
    raise _NotYet(f"Nothing matches the {target}.")


async def _resolve(tab: Tab, node: Node) -> Element:
    world = await tab.world(node.frame)
    found = await tab.call(
        "DOM.resolveNode", backendNodeId=node.backend_id, executionContextId=world, objectGroup=OBJECT_GROUP
    )
    return Element(tab, node.frame, found["object"]["objectId"])


async def _in_main_frame(element: Element, point: Json) -> Json:
    tab, frame = element.tab, element.frame
    while frame != tab.id and not point.get("problem"):
        owner = (await tab.call("DOM.getFrameOwner", frameId=frame))["backendNodeId"]
        frame = (await tab.frames()).get(frame, tab.id)
        point = await (await _resolve(tab, Node(frame, owner))).run("through", point["x"], point["y"])
    return point


async def _run(tab: Tab, operation: str, parameters: tuple[object, ...], **options: Any) -> Json:
    reply = await tab.call(
        "Runtime.callFunctionOn",
        functionDeclaration=_SCRIPT,
        arguments=[{"value": value} for value in (operation, *parameters)],
        awaitPromise=True,
        objectGroup=OBJECT_GROUP,
        **options,
    )
    if "exceptionDetails" in reply:
        raise ToolError(f"The element cannot be used: {one_line(describe_exception(reply['exceptionDetails']), 300)}")
    return dict(reply["result"])
