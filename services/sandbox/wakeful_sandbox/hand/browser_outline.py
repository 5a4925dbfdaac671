"""A page's accessibility tree as lines of text.

Chromium takes far longer to describe nodes than to build the tree, so on a large page only the nodes that will be
shown are asked for.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

from .browser_console import one_line, quoted
from .browser_devtools import Refused
from .browser_tab import Node, Tab
from .results import Json, ToolError

_MAX_CHARACTERS = 20_000
_TEXT_CHARACTERS = 2000
_SMALL_PAGE_ELEMENTS = 1500
_FETCHED_TOGETHER = 32
_FETCHED_AHEAD = 400
_MAX_INDENT = 20

_UNSHOWN = {"InlineTextBox", "LineBreak", "ListMarker"}
# These only group or style what is inside them.
_INLINE = {"none", "strong", "emphasis", "code", "mark", "time", "subscript", "superscript", "Abbr"}
_PLAIN = {*_INLINE, "generic", "paragraph", "RootWebArea", "LabelText", "MenuListPopup", "rowgroup", "Legend"}
_PLAIN |= {"LayoutTable", "LayoutTableRow", "LayoutTableCell"}
_FIELDS = {"textbox", "searchbox", "spinbutton", "slider", "Date", "DateTime", "InputTime", "ColorWell"}
_WITHOUT_REF = {"listitem", "cell", "row", "columnheader", "rowheader", "separator", "term", "definition"}
_NAMED_BY_CONTENT = {"cell", "gridcell", "row", "columnheader", "rowheader"}
_STATES = (
    "checked",
    "pressed",
    "selected",
    "expanded",
    "disabled",
    "readonly",
    "required",
    "invalid",
    "focused",
    "modal",
)


class _Full(Exception):
    pass


async def outline(tab: Tab, root: Node | None, offset: int) -> str:
    """`offset` lines are skipped."""
    writer = _Writer(tab, offset)
    await tab.call("Accessibility.enable")
    try:
        await writer.write_frame(root.frame if root else tab.id, root, 0)
    except _Full:
        writer.lines.append(f"[There is more: `read` with offset {offset + len(writer.lines)}, or name an element.]")
    finally:
        tab.send("Accessibility.disable")  # Keeping the tree up to date slows the page.
    if offset and not writer.lines:
        raise ToolError(f"offset: there are only {writer.count} lines.")
    return "\n".join(writer.lines) or "There is nothing to read."


class _Tree:
    """The nodes of one frame that have been fetched so far."""

    def __init__(self, tab: Tab, frame: str) -> None:
        self.frame = frame
        self._tab = tab
        self._nodes: dict[str, Json] = {}

    async def root(self, node: Node | None) -> Json:
        if node:
            return await self._fetch_one(node.backend_id)
        world = await self._tab.world(self.frame)
        size = await self._tab.call("Runtime.evaluate", expression="document.all.length", contextId=world)
        if size["result"].get("value", 0) > _SMALL_PAGE_ELEMENTS:
            return dict((await self._tab.call("Accessibility.getRootAXNode", frameId=self.frame))["node"])
        return (await self._fetch("getFullAXTree", frameId=self.frame))[0]

    async def children(self, node: Json) -> AsyncIterator[Json]:
        ids = node.get("childIds", [])
        # What a style sheet adds has a negative id, and can only be had with all its siblings.
        if len(ids) <= _FETCHED_TOGETHER and any(int(id) < 0 and id not in self._nodes for id in ids):
            await self._fetch("getChildAXNodes", id=node["nodeId"], frameId=self.frame)
        for start in range(0, len(ids), _FETCHED_TOGETHER):
            batch = ids[start : start + _FETCHED_TOGETHER]
            await self._fetch_ahead(batch)
            for id in batch:
                if id in self._nodes:  # If not, it has left the page meanwhile.
                    yield self._nodes[id]

    async def few_children(self, node: Json) -> list[Json]:
        """None of them, if it has many."""
        is_wide = len(node.get("childIds", ())) > _FETCHED_TOGETHER
        return [] if is_wide else [child async for child in self.children(node)]

    async def _fetch_ahead(self, ids: list[str]) -> None:
        """With some of what is under them, a level at a time, since each wait for an answer costs as much as a node."""
        allowance = _FETCHED_AHEAD
        while missing := [id for id in ids if id not in self._nodes and int(id) > 0][:allowance]:
            await asyncio.gather(*(self._fetch_one(int(id)) for id in missing), return_exceptions=True)
            allowance -= len(missing)
            ids = [child for id in missing for child in self._nodes.get(id, {}).get("childIds", ())]

    async def _fetch_one(self, backend_id: int) -> Json:
        return (await self._fetch("getPartialAXTree", backendNodeId=backend_id, fetchRelatives=False))[0]

    async def _fetch(self, method: str, **parameters: object) -> list[Json]:
        nodes: list[Json] = (await self._tab.call(f"Accessibility.{method}", **parameters))["nodes"]
        self._nodes.update((node["nodeId"], node) for node in nodes)
        return nodes


class _Writer:
    def __init__(self, tab: Tab, offset: int) -> None:
        self.lines: list[str] = []
        self.count = 0
        self._tab, self._offset = tab, offset
        self._size = 0
        self._text = ""  # Of the line that is being gathered.

    async def write_frame(self, frame: str, root: Node | None, depth: int) -> None:
        tree = _Tree(self._tab, frame)
        await self._write(tree, await tree.root(root), depth, "")
        self._end_text(depth, "")

    async def _write(self, tree: _Tree, node: Json, depth: int, said: str) -> None:
        """`said` is the name of the enclosing line, which need not be repeated."""
        role = _role(node)
        if role == "StaticText":
            self._text += _value(node, "name")
            return
        if role not in _INLINE:
            self._end_text(depth, said)
        if role in _UNSHOWN:
            return
        children = await tree.few_children(node)
        if role == "row" and (cells := await self._plain_cells(tree, children)):
            self._add(depth, f"row {cells}")
            return
        if _has_line(node):
            only_text = role not in _FIELDS and _is_text(node, children)
            said = "" if role in _NAMED_BY_CONTENT else _value(node, "name")
            said = said or ("".join(_value(each, "name") for each in children) if only_text else "")
            self._add(depth, self._line(tree, node, said))
            depth += 1
        if role in _FIELDS or _properties(node).get("editable") == "plaintext":
            return
        if role == "Iframe":
            await self._write_inner_frame(node, depth)
        async for child in tree.children(node):
            await self._write(tree, child, depth, said)
        if role not in _INLINE:
            self._end_text(depth, said)

    async def _plain_cells(self, tree: _Tree, cells: list[Json]) -> str:
        """A row that holds only text takes one line."""
        contents = await asyncio.gather(*map(tree.few_children, cells))
        if any(not _is_text(cell, inside) for cell, inside in zip(cells, contents)):
            return ""
        return one_line(
            " | ".join(quoted(_value(cell, "name"), _TEXT_CHARACTERS) for cell in cells), _MAX_CHARACTERS // 2
        )

    async def _write_inner_frame(self, node: Json, depth: int) -> None:
        with suppress(Refused, KeyError):  # It has no page, or has just lost it.
            owner = await self._tab.call("DOM.describeNode", backendNodeId=node["backendDOMNodeId"])
            await self.write_frame(owner["node"]["frameId"], None, depth)

    def _line(self, tree: _Tree, node: Json, name: str) -> str:
        role, properties = _role(node), _properties(node)
        words = [role, quoted(name, _TEXT_CHARACTERS)] if name.strip() else [role]
        if "backendDOMNodeId" in node and (role not in _WITHOUT_REF or properties.get("focusable")):
            words.append(f"[{self._tab.ref(Node(tree.frame, node['backendDOMNodeId']))}]")
        if role == "heading":
            words.append(f"level={properties.get('level')}")
        if value := _value(node, "value"):
            words.append(f"value={quoted(value, _TEXT_CHARACTERS)}")
        for state in _STATES:
            if (setting := properties.get(state)) not in (None, False, "false"):
                words.append(f"{state}=mixed" if setting == "mixed" else state)
        return " ".join(words)

    def _end_text(self, depth: int, said: str) -> None:
        text, self._text = " ".join(self._text.split()), ""
        if len(text) > _TEXT_CHARACTERS or text != " ".join(said.split()):
            for start in range(0, len(text), _TEXT_CHARACTERS):
                self._add(depth, quoted(text[start : start + _TEXT_CHARACTERS], _TEXT_CHARACTERS))

    def _add(self, depth: int, line: str) -> None:
        self.count += 1
        if self.count > self._offset:
            line = " " * min(depth, _MAX_INDENT) + line
            self._size += len(line) + 1
            if self._size > _MAX_CHARACTERS and self.lines:
                raise _Full
            self.lines.append(line)


def _is_text(node: Json, children: list[Json]) -> bool:
    return len(children) == len(node.get("childIds", ())) and all(_role(each) == "StaticText" for each in children)


def _has_line(node: Json) -> bool:
    role = _role(node)
    if role == "generic":  # One that a script has made into a control.
        return bool(_value(node, "name") or _properties(node).get("focusable"))
    return role not in _PLAIN


def _role(node: Json) -> str:
    return "none" if node.get("ignored") else _value(node, "role")


def _value(node: Json, field: str) -> str:
    return str(node.get(field, {}).get("value", ""))


def _properties(node: Json) -> Json:
    return {each["name"]: each["value"].get("value") for each in node.get("properties", ())}
