"""`wakeful run`."""

import errno
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from wakeful import Session, WakefulError
from wakeful.events import text_content
from wakeful.jsontext import Json
from wakeful_cli import lookup, server, signals
from wakeful_cli.folders import choosing, patches, receiving, review, sending
from wakeful_cli.folders.git import scratch_repository
from wakeful_cli.following import Ending, Follower
from wakeful_cli.invocation import Invocation
from wakeful_cli.kinds import SESSIONS
from wakeful_cli.output import dollars, short_id, usd_of
from wakeful_cli.tasks import Task
from wakeful_cli.terminal import one_line
from wakeful_cli.tether import Tether


@dataclass
class Folder:
    path: Path
    include: list[Path]
    exclude: list[str]
    with_history: bool
    apply: bool | None
    """None asks."""
    patch_file: Path | None


class Run:
    def __init__(self, cli: Invocation, task: Task, folder: Folder | None) -> None:
        self._cli, self._task, self._folder = cli, task, folder
        self._terminal = cli.output.terminal
        self._session: Session | None = None
        self._tether: Tether | None = None
        self._began = datetime.now(UTC)
        self._has_own_server, self._usual_url = False, cli.settings.url

    def attended(self) -> Ending:
        with signals.as_one_interrupt():
            parcel = self._pack()
            with self._server():
                session = self._prepare(parcel)
                ending = self._follow(session, parcel)
                with signals.ignored() if ending is Ending.INTERRUPTED else nullcontext():
                    session = self._cli.client.get_session(session.id)
                    saved = self._save_patch(session)
        result: Json = {}
        if self._folder and saved:
            patch, file = saved
            applied = self._offer(self._folder, patch, file, ending)
            result = {"files": patch.files, "patch": file and str(file), "applied": bool(applied)}
            ending = Ending.NOT_APPLIED if applied is False else ending
        self._report(session, ending.name.lower(), result)
        return ending

    def detached(self) -> Ending:
        with signals.as_one_interrupt():
            parcel = self._pack()
            with self._server():
                session = self._prepare(parcel)
                self._send(session, parcel)
                is_started_here, self._has_own_server = self._has_own_server, False
        assert session.budget
        cap, id, say = usd_of(session.budget["max_list_cost"]), short_id(session.id), self._terminal.say
        say(f"It works on by itself, and stops when it has spent {dollars(cap)}.", "bold")
        say(f"  Watch it:        wakeful sessions tail {id}")
        say(f"  Change the cap:  wakeful sessions budget {id} USD")
        say(f"  Interrupt it:    wakeful sessions interrupt {id}")
        if self._folder:
            say(f"  Take its work:   wakeful sessions diff {id} --apply {shlex.quote(str(self._folder.path))}")
        else:
            say(f"  Take its work:   wakeful sessions pull {id} FOLDER")
        if is_started_here:
            self._say_server_stays()
        self._report(session, "detached", {"budget_usd": cap})
        return Ending.FINISHED

    def _pack(self) -> sending.Parcel | None:
        if not (folder := self._folder):
            return None
        receiving.check_python()
        temporary = Path(self._cli.enter_context(tempfile.TemporaryDirectory(prefix="wakeful-")))
        scratch = scratch_repository(temporary / "git")
        choice = choosing.choose(folder.path, scratch, folder.include, folder.exclude, self._cli.settings.data_dir)
        parcel = sending.pack(choice, temporary, folder.with_history)
        for sentence, style in parcel.account():
            self._terminal.say(one_line(sentence), style)
        return parcel

    @contextmanager
    def _server(self) -> Iterator[None]:
        settings = self._cli.settings
        if not server.has_server(settings):
            with self._terminal.busy("Starting a server"):
                self._cli.settings = settings.model_copy(update={"url": server.start(settings)})
            self._has_own_server = True
        elif server.in_background(settings):
            advice = "`wakeful sessions list` shows its work, and `wakeful stop` stops it."
            self._cli.output.notes.say(f"An earlier run has left a server in the background. {advice}", "yellow")
        try:
            yield
        finally:
            if self._has_own_server and self._is_server_needed():
                self._say_server_stays()
            elif self._has_own_server:
                with signals.ignored():
                    server.stop(settings)

    def _is_server_needed(self) -> bool:
        """Another run may have found it meanwhile, or ours may wait for an answer."""
        with suppress(WakefulError):
            for session in lookup.items_of(self._cli.client, SESSIONS):
                if datetime.fromisoformat(session["created_at"]) < self._began:
                    break
                is_ours = self._session and session["id"] == self._session.id
                if session["status"] != "idle" or session["wakeful"]["awaiting"] or not is_ours:
                    return True
        return False

    def _say_server_stays(self) -> None:
        url = self._cli.settings.url
        self._terminal.say(f"A server goes on in the background, at {url}. `wakeful stop` stops it.")
        if url != self._usual_url:
            self._terminal.say(f"The usual port was taken, so other commands need WAKEFUL_URL={url}.", "yellow")

    def _prepare(self, parcel: sending.Parcel | None) -> Session:
        client = self._cli.client
        session = self._session = self._task.create_session(self._cli)
        self._terminal.say(f"Session {session.id}", "dim")
        if not session.budget:
            self._tether = Tether(client, session.id)
        if parcel:
            with self._terminal.busy("Copying the folder"):
                sending.deliver(client, session.id, parcel)
        return client.get_session(session.id)

    def _send(self, session: Session, parcel: sending.Parcel | None) -> None:
        text = f"{self._task.text}\n\n{parcel.note_for_agent()}" if parcel else self._task.text
        self._cli.client.emit_event(session.id, {"type": "user.message", "content": text_content(text)})

    def _follow(self, session: Session, parcel: sending.Parcel | None) -> Ending:
        follower = Follower(self._cli.client, self._cli.output, session, self._tether)
        try:
            self._send(session, parcel)
            ending = follower.until_rest(may_ask=True)
        except BaseException as cause:  # Ctrl-C, or an output that has been closed.
            with signals.ignored():
                if has_no_terminal := isinstance(cause, OSError) and cause.errno == errno.EIO:
                    signals.discard_output()
                self._interrupt(session)
            if not (has_no_terminal or isinstance(cause, KeyboardInterrupt)):
                raise
            return Ending.INTERRUPTED
        if self._cli.output.is_terminal or parcel:
            self._terminal.say(f"\n{follower.summary()}", "dim")
        return ending

    def _interrupt(self, session: Session) -> None:
        """Otherwise the agent would go on, and spend, with nobody watching."""
        with suppress(WakefulError):
            if self._cli.client.interrupt(session.id):
                return self._terminal.say("\nInterrupted.", "yellow")
        return self._terminal.say(f"The server did not confirm the interrupt. Check on session {session.id}.", "red")

    def _save_patch(self, session: Session) -> tuple[patches.Patch, Path | None] | None:
        if not self._folder:
            return None
        patch = patches.between(self._cli.client, session.id, session.metadata[sending.BASE_EVENT])
        file = self._folder.patch_file or review.usual_place(self._cli.settings, session.id)
        return patch, review.save(patch, file) if patch.files else None

    def _offer(self, folder: Folder, patch: patches.Patch, file: Path | None, ending: Ending) -> bool | None:
        if not file:
            patch.summarise(self._terminal)
            return None
        apply = folder.apply
        if ending is Ending.INTERRUPTED:
            apply = False
        elif ending is not Ending.FINISHED and apply:
            apply = None  # Unfinished work is applied only on a person's word.
        return review.offer(self._terminal, patch, file, folder.path, apply)

    def _report(self, session: Session, ending: str, more: Json) -> None:
        if self._cli.output.as_json:
            facts = {"session_id": session.id, "ending": ending, "cost_usd": session.wakeful.cost_usd}
            self._cli.output.json({"type": "result", **facts, **more})
