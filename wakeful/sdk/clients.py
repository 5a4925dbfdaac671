"""The blocking and the async client: two thin drivers of the same operations."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, aclosing, closing, contextmanager
from typing import Any, Concatenate, NoReturn, ParamSpec, Self, TypeVar

import httpx

from wakeful.contracts.hands import MAIN
from wakeful.errors import SetupError
from wakeful.jsontext import Json
from wakeful.sdk import operations, resource_operations, transfers, view_operations, worker
from wakeful.sdk.operations import Call, Listing, Outcome, Request
from wakeful.sdk.turn import Handler

P = ParamSpec("P")
T = TypeVar("T")


def _client_options(url: str | None, api_key: str | None, workspace_id: str | None) -> Json:
    if not (url and api_key):
        from wakeful.settings import load_settings  # Slow to import, and often not needed.

        settings = load_settings()
        url, api_key = url or settings.url, api_key or settings.secret("api_key")
    if not api_key:
        raise SetupError("No API key: pass api_key, set WAKEFUL_API_KEY, or start `wakeful serve` here.")
    is_local = httpx.URL(url).host in ("127.0.0.1", "::1", "localhost")
    return {
        "base_url": url,
        "headers": {
            "x-api-key": api_key,
            "anthropic-version": "2023-06-01",
            "anthropic-beta": "managed-agents-2026-04-01,webhooks-2026-10-07",
            "content-type": "application/json",
            **({"anthropic-workspace-id": workspace_id} if workspace_id else {}),
        },
        # `execute` answers when its command ends, which can take five minutes.
        "timeout": httpx.Timeout(360, connect=5),
        # A harness's heartbeat must never queue behind its commands.
        "limits": httpx.Limits(max_connections=None, max_keepalive_connections=20),
        # A proxy named in the environment cannot reach our loopback, and must not see the key.
        "trust_env": not is_local,
        # Loading the roots takes longer than most commands do. A context without them trusts nobody.
        "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_local and url.startswith("http:") else True,
    }


def _build(http: httpx.Client | httpx.AsyncClient, request: Request) -> httpx.Request:
    timeout = request.params["wait"] + 10 if "wait" in request.params else http.timeout
    content, size = transfers.body_of(request.upload, http) if request.upload else (request.content, {})
    return http.build_request(
        request.method,
        request.path,
        params=request.params or None,
        content=content,
        files=request.form,
        headers=request.headers | size,
        timeout=timeout,
    )


def _forwarding(
    http: httpx.Client | httpx.AsyncClient, session_id: str, hand: str, port: int, local_port: int
) -> AbstractAsyncContextManager[int]:
    from wakeful.sdk.forwarding import forwarding  # Slow to import, and seldom needed.

    url = http.build_request("GET", operations.hand_path(session_id, hand, f"/ports/{port:d}")).url
    headers = {name: value for name, value in http.headers.items() if name.startswith(("x-api-key", "anthropic-"))}
    return forwarding(str(url).replace("http", "ws", 1), headers, http.trust_env, local_port)


def _blocking(operation: Callable[P, Call[T]]) -> Callable[Concatenate["Wakeful", P], T]:
    def method(self: "Wakeful", /, *args: P.args, **kwargs: P.kwargs) -> T:
        steps = operation(*args, **kwargs)
        try:
            request = next(steps)
            while True:
                request = steps.send(self._send(request))
        except StopIteration as finished:
            result: T = finished.value
            return result

    return _named_after(operation, method)


def _awaitable(operation: Callable[P, Call[T]]) -> Callable[Concatenate["AsyncWakeful", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncWakeful", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._perform(operation(*args, **kwargs))

    return _named_after(operation, method)


def _iterable(operation: Callable[P, Listing[T]]) -> Callable[Concatenate["Wakeful", P], Iterator[T]]:
    def method(self: "Wakeful", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        steps = operation(*args, **kwargs)
        for step in steps:
            while isinstance(step, Request):
                step = steps.send(self._send(step))
            yield from step

    return _named_after(operation, method)


def _async_iterable(operation: Callable[P, Listing[T]]) -> Callable[Concatenate["AsyncWakeful", P], AsyncIterator[T]]:
    async def method(self: "AsyncWakeful", /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        steps = operation(*args, **kwargs)
        for step in steps:
            while isinstance(step, Request):
                step = steps.send(await self._send(step))
            for item in step:
                yield item

    return _named_after(operation, method)


def _named_after(operation: Callable[..., object], method: T) -> T:
    for attribute in ("__name__", "__qualname__", "__doc__"):
        setattr(method, attribute, getattr(operation, attribute))
    return method


class Wakeful:
    """`url` and `api_key` default to `WAKEFUL_URL` and `WAKEFUL_API_KEY`, then to the server on this machine."""

    def __init__(self, url: str | None = None, api_key: str | None = None, workspace_id: str | None = None) -> None:
        self._http = httpx.Client(**_client_options(url, api_key, workspace_id))

    get_session = _blocking(operations.get_session)
    get_events = _iterable(operations.get_events)
    emit_event = _blocking(operations.emit_event)
    interrupt = _blocking(operations.interrupt)
    wake = _blocking(operations.wake)
    compact = _blocking(operations.compact)
    set_budget = _blocking(operations.set_budget)
    provision = _blocking(operations.provision)
    execute = _blocking(operations.execute)
    follow_output = _iterable(operations.follow_output)
    fork = _blocking(operations.fork)
    export_session = _blocking(operations.export_session)
    import_session = _blocking(operations.import_session)
    add_hand = _blocking(operations.add_hand)
    pass_hand = _blocking(operations.pass_hand)
    release = _blocking(operations.release)
    list_files = _iterable(view_operations.list_files)
    read_file = _blocking(view_operations.read_file)
    download_file = _blocking(view_operations.download_file)
    download_archive = _blocking(view_operations.download_archive)
    list_changes = _iterable(view_operations.list_changes)
    diff_file = _blocking(view_operations.diff_file)
    get_fleet = _blocking(view_operations.get_fleet)
    get_activity = _blocking(view_operations.get_activity)
    get_timeline = _blocking(view_operations.get_timeline)
    get_identity = _blocking(view_operations.get_identity)
    get_list = _iterable(resource_operations.get_list)
    upload = _blocking(resource_operations.upload)
    download = _blocking(resource_operations.download)
    ping = _blocking(resource_operations.ping)
    request = _blocking(operations.request)

    @contextmanager
    def forward(self, session_id: str, port: int, *, hand: str = MAIN, local_port: int = 0) -> Iterator[int]:
        """Yields a port on 127.0.0.1 that leads to this port of the sandbox."""
        from anyio.from_thread import start_blocking_portal

        forwarding = _forwarding(self._http, session_id, hand, port, local_port)
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(forwarding) as bound:
            yield bound

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, request: Request) -> Outcome:
        time.sleep(request.pause)
        try:
            with closing(self._http.send(_build(self._http, request), stream=True)) as response:
                if request.download and response.is_success:
                    transfers.save(response, request.download)
                else:
                    response.read()
            return response
        except httpx.TransportError as error:
            return error


class AsyncWakeful:
    """`Wakeful` for asyncio."""

    def __init__(self, url: str | None = None, api_key: str | None = None, workspace_id: str | None = None) -> None:
        self._http = httpx.AsyncClient(**_client_options(url, api_key, workspace_id))

    get_session = _awaitable(operations.get_session)
    get_events = _async_iterable(operations.get_events)
    emit_event = _awaitable(operations.emit_event)
    interrupt = _awaitable(operations.interrupt)
    wake = _awaitable(operations.wake)
    compact = _awaitable(operations.compact)
    set_budget = _awaitable(operations.set_budget)
    provision = _awaitable(operations.provision)
    execute = _awaitable(operations.execute)
    follow_output = _async_iterable(operations.follow_output)
    fork = _awaitable(operations.fork)
    export_session = _awaitable(operations.export_session)
    import_session = _awaitable(operations.import_session)
    add_hand = _awaitable(operations.add_hand)
    pass_hand = _awaitable(operations.pass_hand)
    release = _awaitable(operations.release)
    list_files = _async_iterable(view_operations.list_files)
    read_file = _awaitable(view_operations.read_file)
    download_file = _awaitable(view_operations.download_file)
    download_archive = _awaitable(view_operations.download_archive)
    list_changes = _async_iterable(view_operations.list_changes)
    diff_file = _awaitable(view_operations.diff_file)
    get_fleet = _awaitable(view_operations.get_fleet)
    get_activity = _awaitable(view_operations.get_activity)
    get_timeline = _awaitable(view_operations.get_timeline)
    get_identity = _awaitable(view_operations.get_identity)
    get_list = _async_iterable(resource_operations.get_list)
    upload = _awaitable(resource_operations.upload)
    download = _awaitable(resource_operations.download)
    ping = _awaitable(resource_operations.ping)
    request = _awaitable(operations.request)

    def forward(
        self, session_id: str, port: int, *, hand: str = MAIN, local_port: int = 0
    ) -> AbstractAsyncContextManager[int]:
        """Yields a port on 127.0.0.1 that leads to this port of the sandbox."""
        return _forwarding(self._http, session_id, hand, port, local_port)

    async def serve(self, harness: str, handler: Handler, *, max_sessions: int = 20) -> NoReturn:
        """Until cancelled, calls `handler` for each turn of the sessions whose agent names this harness."""
        await worker.serve(self._perform, harness, handler, max_sessions)

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _perform(self, steps: Call[T]) -> T:
        try:
            request = next(steps)
            while True:
                request = steps.send(await self._send(request))
        except StopIteration as finished:
            result: T = finished.value
            return result

    async def _send(self, request: Request) -> Outcome:
        await asyncio.sleep(request.pause)
        try:
            async with aclosing(await self._http.send(_build(self._http, request), stream=True)) as response:
                if request.download and response.is_success:
                    await transfers.save_async(response, request.download)
                else:
                    await response.aread()
            return response
        except httpx.TransportError as error:
            return error
