"""What a request costs, and how much a model can read: from the operator's file, or else from `genai-prices`."""

import functools
import math
from datetime import date
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from wakeful.errors import SetupError
from wakeful.events import USAGE_COUNTS
from wakeful.jsontext import Json

SEARCH_COST = 10_000

_SHARE_OF_WINDOW = 0.75

# Neither is in `genai-prices`. Both are the highest that has been published.
_FAST_FACTOR = 6
_GEO_FACTOR = 1.1

_Rate = Annotated[float, Meta(ge=0, le=1e6)]


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """US dollars per million tokens, which is also microdollars per token."""

    input: _Rate
    output: _Rate
    cache_read: _Rate | None = None
    cache_write: _Rate | None = None
    context_window: Annotated[int, Meta(ge=1)] | None = None

    def rates(self) -> tuple[float, float, float, float]:
        """In the order of `USAGE_COUNTS`."""
        read = self.input if self.cache_read is None else self.cache_read
        return self.input, self.output, read, self.input * 1.25 if self.cache_write is None else self.cache_write


UNKNOWN_MODEL = Price(10, 50, 1)  # As much as the dearest current one, so that a budget holds.


class Prices:
    def __init__(self, overrides: Path | None) -> None:
        try:
            text = overrides.read_text(encoding="utf-8-sig") if overrides else ""
            self._overrides = msgspec.toml.decode(text, type=dict[str, Price])
        except (OSError, ValueError) as error:
            raise SetupError(f"WAKEFUL_MODEL_PRICES is not valid: {error}.") from None

    def spent(self, model: Json, usage: Json) -> Json:
        prompt_tokens = sum(usage[name] for name in USAGE_COUNTS) - usage["output_tokens"]
        rates = self._price(model["id"], prompt_tokens).rates()
        cost = sum(usage[name] * rate for name, rate in zip(USAGE_COUNTS, rates, strict=True))
        cost *= _FAST_FACTOR if model["speed"] == "fast" else 1
        cost *= _GEO_FACTOR if model["inference_geo"] not in (None, "global") else 1
        return {**usage, "cost": math.ceil(round(cost, 6))}

    def compact_at(self, model_id: str, chosen: int) -> int:
        """The size of context, in tokens, at which it is summarised: as chosen, if the model has room for that."""
        window = self._price(model_id, 0).context_window
        return int(min(chosen, window * _SHARE_OF_WINDOW) if window else chosen)

    def _price(self, model_id: str, prompt_tokens: int) -> Price:
        if model_id in self._overrides:
            return self._overrides[model_id]
        tiers = _listed(model_id, date.today()) if "claude" in model_id else []
        return next((price for above, price in tiers if prompt_tokens > above), UNKNOWN_MODEL)


def load() -> None:
    """The list takes a third of a second to read, which no session should wait for."""
    _listed("claude", date.today())


@functools.lru_cache(maxsize=256)
def _listed(model_id: str, _: date) -> list[tuple[int, Price]]:
    """Each price with the size of prompt above which it holds, largest first. Asking anew takes a tenth of a step."""
    from genai_prices import Usage, calc_price  # Slow to import.

    try:
        found = calc_price(Usage(), model_id, provider_id="anthropic")
    except LookupError:
        return []
    rates = [getattr(found.model_price, f"{name}_mtok") for name in ("input", "output", "cache_read", "cache_write")]
    if None in rates[:2]:
        return []
    steps = {-1, *(tier.start for rate in rates for tier in getattr(rate, "tiers", ()))}
    tiers = [(step, [_above(step, rate) for rate in rates]) for step in sorted(steps, reverse=True)]
    return [(step, replace(Price(*each), context_window=found.model.context_window)) for step, each in tiers]


def _above(step: int, rate: Any) -> Any:
    if hasattr(rate, "tiers"):
        rate = [rate.base, *(tier.price for tier in rate.tiers if tier.start <= step)][-1]
    return rate if rate is None else float(rate)
