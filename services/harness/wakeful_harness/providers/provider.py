"""What the harness needs of a provider."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from wakeful.jsontext import Json, dumps
from wakeful.settings import ModelFeature

API_VERSION = "2026-10-21"


@dataclass
class Request:
    model_id: str  # as the provider knows it
    options: Json
    conversation: bytes
    betas: list[str]

    def body(self, **fields: object) -> bytes:
        """`fields` are those on which providers differ."""
        return dumps(fields | self.options)[:-1] + self.conversation

    def beta_header(self) -> dict[str, str]:
        return {"anthropic-beta": ",".join(self.betas)} if self.betas else {}


class Provider(ABC):
    """Its attributes are defaults, each of which a setting overrides."""

    features: frozenset[ModelFeature]
    max_request_bytes = 32_000_000
    max_tokens: int | None = None  # of a reply, where the model's id does not tell

    def model_id(self, anthropic_id: str) -> str:
        return anthropic_id

    @abstractmethod
    def post(self, request: Request) -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
        """Gives the bytes of the reply's server-sent events. It neither retries nor follows a redirect.

        Any `ModelFailure` leaves the block in the Messages API's terms, and without credentials.
        """

    @abstractmethod
    async def aclose(self) -> None: ...
