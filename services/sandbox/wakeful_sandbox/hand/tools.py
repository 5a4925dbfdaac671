"""The table of tools, and the checking of their input."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from . import files, search
from .browser import BROWSER_FIELDS, Browser
from .live import Live
from .results import WORKSPACE, Json, ToolError, text_result
from .shell import MAX_TIMEOUT_MS, Shell

_JSON_TYPES = {str: "a string", bool: "true or false", int: "an integer", list: "an array"}
_INLINE_READ_BYTES = 2**20


@dataclass
class Context:
    call_id: str
    shell: Shell
    cancelled: asyncio.Event
    live: Live
    browser: Browser


@dataclass
class Tool:
    """`run` takes a `Context`, and the checked input as keywords."""

    run: Callable[..., Awaitable[Json]]
    required: dict[str, type]
    optional: dict[str, type] = field(default_factory=dict)
    reads_only: bool = False


async def _bash(context: Context, command: str = "", restart: bool = False, timeout_ms: int = 0) -> Json:
    if timeout_ms < 0:
        raise ToolError("timeout_ms: must not be negative.")
    if "\0" in command:
        raise ToolError("command: bash cannot take a NUL character. Write it as \\0 in printf.")
    if restart:
        await context.shell.kill()
        await context.browser.end()
    if not command:
        if not restart:
            raise ToolError("command: is required unless `restart` is true.")
        return text_result("The shell was restarted.")
    timeout = min(timeout_ms or MAX_TIMEOUT_MS, MAX_TIMEOUT_MS) / 1000
    return await context.shell.run(command, context.call_id, timeout, context.cancelled, context.live)


async def _job(context: Context, command: str, timeout_ms: int) -> Json:
    try:
        return await context.shell.run(command, context.call_id, timeout_ms / 1000, context.cancelled, context.live)
    finally:
        await context.shell.kill()


async def _read(_: Context, file_path: str, view_range: list[int] | None = None) -> Json:
    path = _resolve(file_path)
    if os.path.getsize(path) <= _INLINE_READ_BYTES:  # Handing over to a thread takes longer than this.
        return files.read(path, view_range)
    return await asyncio.to_thread(files.read, path, view_range)


async def _write(_: Context, file_path: str, content: str) -> Json:
    return files.write(_resolve(file_path), content)


async def _edit(_: Context, file_path: str, old_string: str, new_string: str, replace_all: bool = False) -> Json:
    return files.edit(_resolve(file_path), old_string, new_string, replace_all)


async def _glob(context: Context, pattern: str, path: str = "") -> Json:
    return await asyncio.to_thread(search.glob, pattern, _resolve(path), context.cancelled.is_set)


async def _grep(context: Context, pattern: str, path: str = "") -> Json:
    return await search.grep(pattern, _resolve(path), context.cancelled)


async def _browser(context: Context, action: str, **input: object) -> Json:
    return await context.browser.run(action, input, context.cancelled)


SHELL_TOOLS = {
    "bash": Tool(_bash, {}, {"command": str, "restart": bool, "timeout_ms": int}),
    "job": Tool(_job, {"command": str, "timeout_ms": int}),
    "read": Tool(_read, {"file_path": str}, {"view_range": list}, reads_only=True),
    "write": Tool(_write, {"file_path": str, "content": str}),
    "edit": Tool(_edit, {"file_path": str, "old_string": str, "new_string": str}, {"replace_all": bool}),
    "glob": Tool(_glob, {"pattern": str}, {"path": str}, reads_only=True),
    "grep": Tool(_grep, {"pattern": str}, {"path": str}, reads_only=True),
    "browser": Tool(_browser, {"action": str}, BROWSER_FIELDS),
}


async def run(table: dict[str, Tool], name: str, input: Json, context: Context) -> Json:
    """Never raises: a call without a result would leave its session waiting."""
    if name not in table:
        return text_result(f"This sandbox has no tool named {name}.", is_error=True)
    try:
        return await table[name].run(context, **_checked(table[name], input))
    except ToolError as error:
        return text_result(str(error), is_error=True)
    except OSError as error:
        return text_result(f"{error.filename or name}: {error.strerror}", is_error=True)
    except Exception as error:
        return text_result(f"{name} failed: {error!r}", is_error=True)


def _checked(tool: Tool, input: Json) -> Json:
    fields = {**tool.required, **tool.optional}
    given = {name: value for name, value in input.items() if value is not None}
    for name, value in given.items():
        if name not in fields:
            raise ToolError(f"{name}: unknown field. This tool takes {', '.join(fields)}.")
        if type(value) is not fields[name]:
            raise ToolError(f"{name}: must be {_JSON_TYPES[fields[name]]}.")
    for name in tool.required:
        if name not in given:
            raise ToolError(f"{name}: is required.")
    return given


def _resolve(path: str) -> str:
    if "\0" in path:
        raise ToolError("A path cannot contain a NUL character.")
    return os.path.join(WORKSPACE, os.path.expanduser(path)) if path else WORKSPACE
