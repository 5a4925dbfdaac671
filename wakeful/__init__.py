"""Wakeful's SDK, and the contracts between its services."""

from wakeful.errors import (
    AuthenticationFailed,
    Conflict,
    InvalidRequest,
    NotFound,
    PermissionDenied,
    RateLimited,
    TooLarge,
    Unavailable,
    WakefulError,
)
from wakeful.sdk.clients import AsyncWakeful, Wakeful
from wakeful.sdk.results import Event, Hand, Session, ToolResult, ToolUse, WakeResult
from wakeful.sdk.turn import Turn

__all__ = [
    "AsyncWakeful",
    "AuthenticationFailed",
    "Conflict",
    "Event",
    "Hand",
    "InvalidRequest",
    "NotFound",
    "PermissionDenied",
    "RateLimited",
    "Session",
    "TooLarge",
    "ToolResult",
    "ToolUse",
    "Turn",
    "Unavailable",
    "WakeResult",
    "Wakeful",
    "WakefulError",
]
