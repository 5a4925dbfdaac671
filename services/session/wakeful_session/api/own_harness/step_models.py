"""The steps that a workspace's own harness can ask for."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Discriminator, Field, StringConstraints, Tag

from wakeful.jsontext import Json
from wakeful_session.api.event_models import Document, Image, Text
from wakeful_session.api.fields import Body, Id, Name, NotBlank
from wakeful_session.api.log_routes import CustomEvent

# Far above any request, and far below what could overflow a sum.
_Tokens = Annotated[int, Field(ge=0, le=10**8)]
_Dollars = Annotated[float, Field(ge=0, le=10**4)]


class _FromModel(Body):
    """A model's reply can be passed on as it came, and its API adds fields often."""

    model_config = ConfigDict(extra="ignore")


class Tokens(_FromModel):
    input_tokens: _Tokens
    output_tokens: _Tokens
    cache_read_input_tokens: _Tokens | None = None
    cache_creation_input_tokens: _Tokens | None = None


class Said(_FromModel):
    type: Literal["text"]
    text: str


class Thinking(_FromModel):
    type: Literal["thinking"]
    thinking: str
    signature: str


class RedactedThinking(_FromModel):
    type: Literal["redacted_thinking"]
    data: str


class ToolUse(_FromModel):
    type: Literal["tool_use"]
    id: Id | None = None
    name: Id
    input: Json


Block = Annotated[Said | Thinking | RedactedThinking | ToolUse, Field(discriminator="type")]


class Take(Body):
    """Moves the waiting messages from the inbox to the log."""

    type: Literal["take"]


class Spending(Body):
    usage: Tokens = Tokens(input_tokens=0, output_tokens=0)
    model: Name | None = Field(None, description="Whose prices apply. Default: the agent's model.")
    cost_usd: _Dollars | None = Field(None, description="In place of the list price.")


class Usage(Spending):
    type: Literal["usage"]


class Reply(Spending):
    type: Literal["reply"]
    content: Annotated[list[Block], Field(max_length=1000)]


class Result(Body):
    """Of a tool that the harness has run itself."""

    type: Literal["result"]
    call_id: Id
    content: Annotated[list[Annotated[Text | Image | Document, Field(discriminator="type")]], Field(max_length=1000)]
    is_error: bool = False


class Idle(Body):
    type: Literal["idle"]
    stop_reason: Literal["end_turn", "budget_reached"] = "end_turn"
    error: Annotated[str, StringConstraints(max_length=2000), NotBlank] | None = None


def _family(step: object) -> str:
    return "custom" if isinstance(step, dict) and str(step.get("type")).startswith("custom.") else "turn"


Step = Annotated[
    Annotated[Annotated[Take | Usage | Reply | Result | Idle, Field(discriminator="type")], Tag("turn")]
    | Annotated[CustomEvent, Tag("custom")],
    Discriminator(_family),
]
