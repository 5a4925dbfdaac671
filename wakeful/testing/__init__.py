"""Test your own agents: a scripted stand-in for the Messages API, and a throwaway Wakeful to run them in."""

from wakeful.testing.installation import Installation, Service
from wakeful.testing.model import ScriptedModel
from wakeful.testing.script import BrokenStream, HttpError, Reply, Request, Stall, call, compaction, thinking

__all__ = [
    "BrokenStream",
    "HttpError",
    "Installation",
    "Reply",
    "Request",
    "ScriptedModel",
    "Service",
    "Stall",
    "call",
    "compaction",
    "thinking",
]
