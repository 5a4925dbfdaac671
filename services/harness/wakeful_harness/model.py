"""Streams one request from the model's provider, whichever that is."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager

from wakeful.jsontext import Json
from wakeful.settings import NO_MODEL_KEY, Settings
from wakeful_harness import instruments
from wakeful_harness.providers.choice import choose_provider
from wakeful_harness.providers.provider import Provider
from wakeful_harness.providers.tailor import Tailor
from wakeful_harness.reply import ModelFailure, Reply

OnPreview = Callable[[list[Json]], Awaitable[None]]


class Model:
    def __init__(self, provider: Provider, settings: Settings) -> None:
        self.max_request_bytes = settings.model_max_request_bytes or provider.max_request_bytes
        self._provider = provider
        self._settings = settings
        self._tailor = Tailor(provider, settings)
        self._lacks_key = settings.lacks_model_key()

    def compacts(self, model: Json) -> bool:
        """Whether this model may be asked for on-demand compaction."""
        return self._tailor.compacts(model)

    async def stream(
        self,
        model: Json,
        conversation: bytes,
        reply: Reply,
        preview: OnPreview | None = None,
        betas: Sequence[str] = (),
    ) -> None:
        """Fills `reply`, which ends up either complete or with a failure. It never retries.

        `conversation` is the rest of the request's JSON object, from the comma after its options.
        """
        with instruments.model_request(self._settings.model_provider, model["id"], conversation, reply) as on_content:
            try:
                await self._stream(model, conversation, reply, preview, betas, on_content)
                failure = ModelFailure("The model's stream ended before the reply did.")
            except ModelFailure as raised:
                failure = raised
            except TimeoutError:
                failure = ModelFailure("The model stopped answering.")
            if not reply.complete:
                reply.failure = failure

    async def _stream(
        self,
        model: Json,
        conversation: bytes,
        reply: Reply,
        preview: OnPreview | None,
        betas: Sequence[str],
        on_content: Callable[[], None],
    ) -> None:
        if self._lacks_key:
            raise ModelFailure(NO_MODEL_KEY, retryable=False)
        request = self._tailor.request(model, conversation, betas)
        clock = asyncio.get_running_loop().time
        silence, stall = self._settings.model_silence_seconds, self._settings.model_stall_seconds
        stalled_at = clock() + stall
        async with asyncio.timeout(silence) as deadline, self._provider.post(request) as chunks:
            async for chunk in chunks:
                seen_before, had_content = reply.events_seen, reply.has_content
                previews = reply.feed(chunk)
                if reply.has_content and not had_content:
                    on_content()
                if previews and preview:
                    await preview(previews)
                if reply.complete:
                    deadline.reschedule(clock() + 0.2)  # Only to keep the connection.
                    continue
                if reply.events_seen > seen_before:
                    stalled_at = clock() + stall
                deadline.reschedule(min(clock() + silence, stalled_at))


@asynccontextmanager
async def open_model(settings: Settings) -> AsyncIterator[Model]:
    """Raises `SetupError` if the provider lacks a package or a setting."""
    async with aclosing(choose_provider(settings)) as provider:
        yield Model(provider, settings)
