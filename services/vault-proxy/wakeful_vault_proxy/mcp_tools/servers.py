"""Lists and calls the tools of each session's MCP servers."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from mcp import Client
from mcp.shared.exceptions import MCPError

from wakeful.contracts.sandbox import ToolCall, ToolOutput, error_output
from wakeful.contracts.vault_proxy import McpListing
from wakeful.events import text_content
from wakeful.jsontext import Json
from wakeful.tasks import cancel_all, until_available
from wakeful_vault_proxy.calls import UNKNOWN
from wakeful_vault_proxy.guard import Refused
from wakeful_vault_proxy.mcp_tools.connection import IDEMPOTENCY_KEY, Connection, Failure, McpPeers
from wakeful_vault_proxy.mcp_tools.content import to_content

T = TypeVar("T")

MAX_TOOLS = 500

_Place = tuple[str, str, str]  # a session, an agent of its roster, and that agent's name for a server


class McpServers:
    def __init__(self, peers: McpPeers) -> None:
        self._peers = peers
        self._connections: dict[_Place, Connection] = {}
        self._holders: set[asyncio.Task[Exception]] = set()

    async def list_tools(self, session_id: str, agent_id: str, server: str) -> McpListing:
        async def list_all(client: Client) -> list[Json]:
            tools: list[Json] = []
            cursor = None
            while len(tools) <= MAX_TOOLS:
                page = await client.list_tools(cursor=cursor)
                tools += [
                    {"name": each.name, "description": each.description or "", "input_schema": each.input_schema}
                    for each in page.tools
                ]
                if not (cursor := page.next_cursor):
                    return tools
            raise Refused(f"It has more than {MAX_TOOLS} tools.")

        try:
            return McpListing(await self._use((session_id, agent_id, server), list_all, None))
        except Failure as failure:
            return McpListing([], failure.as_error(server))
        except _ServerError as refusal:
            return McpListing([], Failure(str(refusal)).as_error(server))

    async def call(self, call: ToolCall, server: str) -> ToolOutput:
        key = f"{call.lease.session_id}.{call.id}"

        async def call_tool(client: Client) -> Json:
            meta: Any = {IDEMPOTENCY_KEY: key}
            result = await client.call_tool(call.name, call.input, meta=meta)
            return result.model_dump(mode="json", by_alias=True, exclude_none=True)

        try:
            result = await self._use((call.lease.session_id, call.agent_id, server), call_tool, key)
        except Failure as failure:
            error = failure.as_error(server)
            fate = UNKNOWN if failure.may_have_run else "The call did not run."
            return ToolOutput(text_content(f"{error['message']}\n{fate}"), True, [error])
        except _ServerError as refusal:
            return error_output(f"MCP server {server}: {refusal}")
        return ToolOutput(to_content(result), bool(result.get("isError")))

    async def close(self) -> None:
        await cancel_all(self._holders)

    async def _use(self, place: _Place, action: Callable[[Client], Awaitable[T]], key: str | None) -> T:
        session_id, agent_id, server = place
        policy = await until_available(lambda: self._peers.sessions.get_policy(session_id, agent_id))
        for may_retry in (True, False):
            connection = self._connections.get(place)
            if connection is None or connection.holder.done():
                may_retry = False
                connection = self._connections[place] = Connection(
                    self._peers, session_id, policy, policy.mcp_servers[server]
                )
                self._holders.add(connection.holder)
                connection.holder.add_done_callback(self._forget_closed)
            connection.policy = policy
            try:
                return connection.redact(await connection.use(action, key))
            except MCPError as error:
                raise _ServerError(connection.redact(str(error))[:2000]) from None
            except Failure:
                # A server that has forgotten our session says so with one of these, without acting on the request.
                forgotten = connection.rejected.pop(key, None) in (400, 404)
                if not connection.is_ready:
                    connection.holder.cancel()
                if (forgotten or not connection.is_ready) and self._connections.get(place) is connection:
                    del self._connections[place]  # It closes when idle, so its other calls can finish.
                if not (forgotten and may_retry):
                    raise
        raise AssertionError("the second attempt returns or raises")

    def _forget_closed(self, holder: "asyncio.Task[Exception]") -> None:
        self._holders.discard(holder)
        self._connections = {place: each for place, each in self._connections.items() if not each.holder.done()}


class _ServerError(Exception):
    pass
