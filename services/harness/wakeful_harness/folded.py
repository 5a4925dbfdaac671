"""A session's log as far as this harness has read it: the state, and the transcripts that requests have needed."""

from dataclasses import dataclass, field

from wakeful.contracts.session import SessionService, SessionView, Slice
from wakeful.events import PRIMARY, Entry
from wakeful_harness import snapshots
from wakeful_harness.state import State
from wakeful_harness.thread import Thread
from wakeful_harness.transcript import FOLDED_TYPES, OPENING_TYPES, Transcript

_ENDS_TRANSCRIPT = (*OPENING_TYPES, "helper.closed", "session.thread_status_terminated")


@dataclass
class Folded:
    """It holds nothing uncommitted, so it stays true when the lease ends."""

    session_id: str
    position: int = 0
    state: State = field(default_factory=State)
    _transcripts: dict[str, Transcript] = field(default_factory=lambda: {PRIMARY: Transcript()})

    @property
    def size(self) -> int:
        return sum(each.size for each in self._transcripts.values())

    async def catch_up(self, sessions: SessionService, session: SessionView) -> None:
        if (saved_at := session.snapshot_at) is not None and saved_at > self.position:
            (snapshot,) = await sessions.get_events(self.session_id, Slice(saved_at, saved_at + 1))
            if state := snapshots.restore(snapshot):
                self.position, self.state, self._transcripts = saved_at + 1, state, {}
        while self.position < session.length:
            for entry in await sessions.get_events(self.session_id, Slice(self.position, session.length)):
                self.state.fold(entry)
                self._show(entry)
                self.position += 1
        self.state.spent = session.usage

    def committed(self, state: State, entries: list[Entry], end: int) -> None:
        """`state` has folded the entries already."""
        self.state, self.position = state, end
        for position, entry in enumerate(entries, end - len(entries)):
            entry.position = position
            self._show(entry)

    async def transcript(self, sessions: SessionService, thread: Thread) -> Transcript:
        """Reads only its present context, and only once."""
        if thread.id not in self._transcripts:
            entries: list[Entry] = []
            wanted = Slice(thread.context_start, self.position, thread.id, FOLDED_TYPES)
            while wanted.start < wanted.stop and (page := await sessions.get_events(self.session_id, wanted)):
                entries += page
                wanted.start = (page[-1].position or 0) + 1
            self._transcripts[thread.id] = Transcript.of_context(entries, thread.context_id)
        return self._transcripts[thread.id]

    def _show(self, entry: Entry) -> None:
        if entry.type in _ENDS_TRANSCRIPT:
            self._transcripts.pop(entry.thread, None)
        elif transcript := self._transcripts.get(entry.thread):
            transcript.fold(entry)
