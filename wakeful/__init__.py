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
from wakeful.sdk.results import Event, Hand, Session, ToolResult, WakeResult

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
    "Unavailable",
    "WakeResult",
    "Wakeful",
    "WakefulError",
]
