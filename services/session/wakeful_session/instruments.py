"""Counts what is committed to the log, so that each thing counts once, whichever harness did it."""

import logging

from prometheus_client import Counter

from wakeful import events
from wakeful.events import USAGE_COUNTS, USAGE_TYPES, Entry
from wakeful.telemetry.metrics import Tally

logger = logging.getLogger(__name__)

_STOP_REASONS = ("end_turn", "retries_exhausted", "budget_reached", "refusal", "other")
_TOKEN_TYPES = dict(zip(USAGE_COUNTS, ("input", "output", "cache_read", "cache_write"), strict=True))

TAKEOVERS = Counter("wakeful_takeovers", "Sessions that were taken from a harness that died or fell silent.")
PARKED = Counter("wakeful_parked_sessions", "Times that a session was given up on, until someone wakes it.")
_TOKENS = Tally("wakeful_tokens", "Tokens of model requests.", "type", _TOKEN_TYPES.values())
_COST = Counter("wakeful_cost_dollars", "What model requests cost at list prices, in US dollars.")
_TURNS = Tally("wakeful_turns", "Turns that ended.", "stop_reason", _STOP_REASONS)


def opens_copy(entries: list[Entry]) -> bool:
    """A fork or an import begins by going idle, which ends no turn of its own."""
    return entries[-1].type == "context.fork"


def count_committed(session_id: str, entries: list[Entry]) -> None:
    for entry in entries:
        if entry.type in USAGE_TYPES:
            spent = events.spent_by(entry.body)
            for field, token_type in _TOKEN_TYPES.items():
                _TOKENS.count(token_type, spent[field])
            _COST.inc(spent["cost"] / 1e6)
        elif entry.type == "session.status_idle" and events.ends_turn(entry) and not opens_copy(entries):
            _TURNS.count(reason := entry.body["stop_reason"]["type"])
            if reason in ("retries_exhausted", "budget_reached"):
                logger.info("A turn ended with %s.", reason, extra={"session_id": session_id})
