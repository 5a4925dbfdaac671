"""The Claude models that the price list knows. An agent may name any other that the provider serves."""

import asyncio
import functools
import re
from typing import Annotated, Any, Literal, get_args

import fastapi
from fastapi import APIRouter, Response
from pydantic import Field

from wakeful.errors import NotFound
from wakeful.jsontext import Json
from wakeful_session.api import paging
from wakeful_session.api.caller import Route, json_response

router = APIRouter(prefix="/v1/models", tags=["models"], route_class=Route)


class ModelQuery(paging.Query):
    limit: int = Field(20, ge=1, le=1000)
    after_id: str | None = None
    before_id: str | None = None
    lifecycle: list[Literal["active", "deprecated", "retired"]] = Field(["active", "deprecated"], alias="lifecycle[]")


@router.get("")
async def list_models(query: Annotated[ModelQuery, fastapi.Query()]) -> Response:
    models = await asyncio.to_thread(_models)
    ids = list(models)
    start = ids.index(_found(models, query.after_id)["id"]) + 1 if query.after_id else 0
    stop = ids.index(_found(models, query.before_id)["id"]) if query.before_id else None
    matching = [id for id in ids[start:stop] if models[id]["lifecycle"] in query.lifecycle]
    page = matching[-query.limit :] if query.before_id else matching[: query.limit]
    edges = {"first_id": page[0] if page else None, "last_id": page[-1] if page else None}
    return json_response({"data": [models[id] for id in page], "has_more": len(matching) > len(page), **edges})


@router.get("/{model_id}")
async def retrieve_model(model_id: str) -> Response:
    models = await asyncio.to_thread(_models)
    known = _price_list().find_model(model_id)  # It knows dated ids too.
    return json_response(_found(models, known.id if known else model_id) | {"id": model_id})


def _found(models: dict[str, Json], model_id: str) -> Json:
    if model_id not in models:
        raise NotFound(f"The model {model_id[:100]} does not exist in the price list.")
    return models[model_id]


def _price_list() -> Any:
    from genai_prices.data_snapshot import get_snapshot  # Slow to import.

    return next(provider for provider in get_snapshot().providers if provider.id == "anthropic")


@functools.cache
def _models() -> dict[str, Json]:
    return {
        model.id: {
            "id": model.id,
            "type": "model",
            "display_name": model.name or model.id,
            "created_at": "1970-01-01T00:00:00Z",  # The API's way of saying that it is not known.
            "lifecycle": _lifecycle(model.id),
            "max_input_tokens": model.context_window,
        }
        for model in sorted(_price_list().models, key=lambda model: (_version(model.id), model.id), reverse=True)
    }


def _lifecycle(model_id: str) -> str:
    """The price list keeps retired models, and the SDK drops them. It also lacks those that are newer than itself."""
    from anthropic.resources.messages import DEPRECATED_MODELS  # Slow to import.
    from anthropic.types import Model

    served = get_args(get_args(Model)[0])
    if model_id not in served and _version(model_id) <= min(map(_version, served)):
        return "retired"
    return "deprecated" if model_id in DEPRECATED_MODELS else "active"


def _version(model_id: str) -> list[int]:
    """The list has no dates, so this stands for how new a model is."""
    return [int(number) for number in re.findall(r"\d+", model_id)]
