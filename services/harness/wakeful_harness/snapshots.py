"""Puts the state in the log now and then, so that waking need not fold what came before.

A snapshot is only a shortcut. One that another release wrote is passed over, and the log is folded whole.
"""

import hashlib

import msgspec

from wakeful.events import Entry, entry
from wakeful.jsontext import dumps
from wakeful_harness.state import State

ENTRIES_BETWEEN = 1000

# A change to the fields changes it by itself. Raise the number when the fold gives them another meaning.
_FORMAT = "1." + hashlib.sha256(dumps(msgspec.json.schema(State))).hexdigest()[:12]


def take(state: State) -> list[Entry]:
    if state.unsaved_entries < ENTRIES_BETWEEN:
        return []
    return [entry("state.snapshot", format=_FORMAT, state=msgspec.json.decode(dumps(state)))]


def restore(snapshot: Entry) -> State | None:
    if snapshot.body["format"] != _FORMAT:
        return None
    state = msgspec.convert(snapshot.body["state"], State)
    state.stamp_started(snapshot.position or 0)
    state.unsaved_entries = 0
    return state
