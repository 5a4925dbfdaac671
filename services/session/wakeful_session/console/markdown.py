"""Markdown as a tree, which the page turns into elements. A node is text, or `[tag, attributes, *children]`."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Response
from markdown_it import MarkdownIt
from markdown_it.token import Token
from pydantic import Field

from wakeful.errors import TooLarge
from wakeful_session.api.caller import Route, json_response
from wakeful_session.api.fields import Body
from wakeful_session.api.roles import MARKDOWN_ROUTE

router = APIRouter(route_class=Route, include_in_schema=False)

MAX_CHARACTERS = 100_000

_MAX_DEPTH = 40
_MAX_NODES = 20_000  # A table can have far more cells than its text has characters.
_SAFE_SCHEMES = ("http://", "https://", "mailto:")
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_one_at_a_time = asyncio.Lock()  # More threads would only take the interpreter from the event loop.


class Texts(Body):
    texts: Annotated[list[str], Field(max_length=1000)]


@router.post(MARKDOWN_ROUTE)
async def parse_markdown(body: Texts) -> Response:
    if sum(map(len, body.texts)) > MAX_CHARACTERS:
        raise TooLarge(f"texts: must have at most {MAX_CHARACTERS:,} characters in all.")
    async with _one_at_a_time:
        return json_response({"trees": await asyncio.to_thread(lambda: [tree_of(text) for text in body.texts])})


def tree_of(text: str) -> list[Any]:
    """A text that is too intricate to show stays as it was written."""
    tokens = [inner for token in _PARSER.parse(text) for inner in (token.children or [token])]
    plain = [["pre", {}, text]]
    if len(tokens) > _MAX_NODES:
        return plain
    open_nodes: list[list[Any]] = [[]]
    for token in tokens:
        if token.hidden:  # the paragraphs of a tight list
            continue
        if token.nesting < 0:
            open_nodes.pop()
            continue
        node = _node(token)
        open_nodes[-1].append(node)
        if token.nesting > 0 and isinstance(node, list):
            open_nodes.append(node)
        if len(open_nodes) > _MAX_DEPTH:
            return plain
    return open_nodes[0]


def _node(token: Token) -> str | list[Any]:
    match token.type:
        case "link_open":
            return _link(token.attrs["href"])
        case "image":  # Loading it would tell its host whatever the model put in the address.
            return [*_link(token.attrs["src"]), f"[image: {token.content}]" if token.content else "[image]"]
        case "fence" | "code_block":
            return ["pre", {}, token.content.removesuffix("\n")]
        case "code_inline":
            return ["code", {}, token.content]
        case "ordered_list_open":
            return ["ol", {"start": token.attrs.get("start", 1)}]
        case "th_open" | "td_open":
            return [token.tag, {"class": str(token.attrs.get("style", "")).removeprefix("text-align:")}]
    return [token.tag, {}] if token.tag else token.content


def _link(address: object) -> list[Any]:
    return ["a", {"href": address}] if str(address).lower().startswith(_SAFE_SCHEMES) else ["span", {}]
