"""`wakeful sessions`: looking at sessions, and steering them."""

from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from wakeful import Event, InvalidRequest, NotFound, Session, WakefulError
from wakeful.events import text_content
from wakeful.jsontext import Json
from wakeful_cli import approvals, asking, following, lookup
from wakeful_cli.commands import habits, session_files
from wakeful_cli.following import Follower
from wakeful_cli.invocation import Group, Invocation
from wakeful_cli.kinds import AGENTS, ENVIRONMENTS, SESSIONS, VAULTS
from wakeful_cli.options import AtEvent, Limit, SessionName, Yes, option_from
from wakeful_cli.output import ID, Column, age, dollars, short_id
from wakeful_cli.terminal import SHOWN_TYPES, TOOL_CALLS, gist

sessions = Group(SESSIONS)

CallId = Annotated[str | None, typer.Argument(help="A call's id. Default: all that wait.", show_default=False)]

_LISTED = [
    ID,
    Column("STATE", "state"),
    SESSIONS.name,
    Column("DOING", "activity.text", is_prose=True),
    Column("COST", "cost_usd", dollars),
    Column("UPDATED", "updated_at", age),
]


class State(StrEnum):
    NEEDS_YOU = "needs_you"
    RUNNING = "running"
    WAITING = "waiting"
    IDLE = "idle"
    TERMINATED = "terminated"


@sessions.command("list")
def list_sessions(
    cli: Invocation,
    search: Annotated[str | None, typer.Argument(help="Text in the id, the title or the agent's name.")] = None,
    state: Annotated[State | None, typer.Option(help="Default: all but terminated.")] = None,
    agent: Annotated[str | None, option_from("agents", "Only this agent's.")] = None,
    archived: Annotated[bool, typer.Option("--all", "-a", help="Archived ones too.")] = False,
    limit: Limit = 30,
) -> None:
    """List sessions, those that need you first."""
    agent_id = agent and cli.id_of(AGENTS, agent)
    found = lookup.fleet(cli.client, search, [state] if state else [None, *["terminated"] * archived], agent_id)
    nothing = "No session matches." if search or state or agent else 'There are no sessions. Try `wakeful run "TASK"`.'
    cli.output.table(habits.at_most(cli, limit, found), _LISTED, nothing)


@sessions.command("show")
def show_session(cli: Invocation, name: SessionName) -> None:
    """Show how a session stands, and what it last said."""
    whole = cli.client.request("GET", cli.path_of(SESSIONS, name))
    session = msgspec.convert(whole, Session)
    cli.output.record(whole, ((label, value) for label, value in _standing(cli, session) if value))


def _standing(cli: Invocation, session: Session) -> Iterator[tuple[str, str | None]]:
    (seen,) = lookup.fleet(cli.client, session.id, ["terminated" if session.archived_at else None])
    extras, agent = session.wakeful, session.agent
    yield from (("id", session.id), ("title", session.title), ("state", seen["state"]))
    yield "doing", seen["activity"]["text"]
    yield "agent", f"{agent['name']}, version {agent['version']}, on {agent['model']['id']}"
    yield "environment", session.environment_id
    yield "cost", following.spend(session)
    if progress := extras.progress:
        yield "progress", f"{progress['passing']} of {progress['total']} features pass ({progress['stage']})"
    yield (
        "sandboxes",
        ", ".join(f"{hand.name} ({'running' if hand.running else 'not running'})" for hand in extras.hands),
    )
    yield "events", str(extras.log_length)
    yield "forked from", (extras.forked_from or {}).get("session_id")
    for label, moment in (("created", session.created_at), ("updated", session.updated_at)):
        yield label, age(moment.isoformat()) if cli.output.is_terminal else moment.isoformat()
    for call in approvals.awaited_calls(cli.client, session):
        yield "waits for", f"{call.id} {gist(call)}"
    for message in cli.client.get_events(session.id, -1, types=["agent.message"]):
        yield "last message", message.text


@sessions.command("tail")
def tail(
    cli: Invocation,
    name: SessionName,
    count: Annotated[int, typer.Option("-n", min=0, help="How many earlier messages, calls and results.")] = 20,
    follow: Annotated[
        bool | None,
        typer.Option("--follow/--no-follow", "-f", help="Default: until it comes to rest.", show_default=False),
    ] = None,
) -> None:
    """Print a session's latest events, and new ones while it works. Ctrl-C leaves it working."""
    session = cli.client.get_session(cli.id_of(SESSIONS, name))
    end = session.wakeful.log_length
    first = next(cli.client.get_events(session.id, -count, types=SHOWN_TYPES), None) if count else None
    for event in cli.client.get_events(session.id, min(first.position or 0, end) if first else end, end):
        following.show(cli.output, event)
    follower = Follower(cli.client, cli.output, session)
    if follow:
        follower.until_archived()
    elif follow is None and session.status in ("running", "rescheduling"):
        follower.until_rest(may_ask=False)
    else:
        follower.say_what_waits()


@sessions.command("events")
def list_events(
    cli: Invocation,
    name: SessionName,
    types: Annotated[
        list[str] | None, typer.Option("--type", metavar="TYPE", help="Such as agent.message. Can be repeated.")
    ] = None,
    limit: Limit = 50,
) -> None:
    """List the end of a session's log, with the positions and ids that --at takes."""
    events = cli.client.get_events(cli.id_of(SESSIONS, name), -limit, types=types or ())
    columns = [Column("POSITION", "position"), Column("ID", "id"), Column("TYPE", "type")]
    columns += [Column("TIME", "processed_at", age), Column("TEXT", _words_of, is_prose=True)]
    cli.output.table(map(msgspec.to_builtins, events), columns, "There is no such event.")


def _words_of(item: Json) -> str:
    event = msgspec.convert(item, Event)
    return gist(event) if event.type in TOOL_CALLS else event.text


@sessions.command("send")
def send(
    cli: Invocation,
    name: SessionName,
    text: Annotated[str, typer.Argument(help="The message, or - for standard input.")],
    wait: Annotated[
        bool, typer.Option("--wait", help="Show the turn, ask for approvals, and exit as `run` does.")
    ] = False,
) -> None:
    """Send a message."""
    session = cli.client.get_session(cli.id_of(SESSIONS, name))
    message = {"type": "user.message", "content": text_content(asking.text_or_piped(text))}
    if wait and session.wakeful.awaiting:
        raise InvalidRequest("It waits for an answer to a call. Approve or deny that first, or interrupt it.")
    sent = cli.client.emit_event(session.id, message)
    if wait:
        raise typer.Exit(Follower(cli.client, cli.output, session).until_rest(may_ask=True))
    cli.output.done(
        msgspec.to_builtins(sent), f"Sent. `wakeful sessions tail {short_id(session.id)}` shows the answer."
    )


@sessions.command("approve")
def approve(cli: Invocation, name: SessionName, call: CallId = None, yes: Yes = False) -> None:
    """Show the calls that wait for approval, and ask about each."""
    session_id, calls = _waiting(cli, name, call)
    approver = approvals.Approver(cli.client, session_id)
    if not (yes or asking.can_ask()):
        for each in calls:
            approvals.present(cli.output.notes, each)
        raise InvalidRequest("There is no terminal to ask on. Pass --yes to approve.")
    for each in calls:
        _report(cli, each, approvals.answer(cli.client, session_id, each, True) if yes else approver.decide(each))


@sessions.command("deny")
def deny(
    cli: Invocation,
    name: SessionName,
    call: CallId = None,
    reason: Annotated[str | None, typer.Option(help="What the agent is told.")] = None,
) -> None:
    """Refuse the calls that wait for approval."""
    session_id, calls = _waiting(cli, name, call)
    for each in calls:
        _report(cli, each, approvals.answer(cli.client, session_id, each, False, reason))


def _waiting(cli: Invocation, name: str, call_id: str | None) -> tuple[str, list[Event]]:
    session = cli.client.get_session(cli.id_of(SESSIONS, name))
    calls = approvals.unanswered(cli.client, session)
    if not (chosen := [call for call in calls if call_id in (None, call.id)]):
        raise NotFound(f"No {'such ' * (call_id is not None)}call waits for approval.")
    return session.id, chosen


def _report(cli: Invocation, call: Event, verdict: Event | None) -> None:
    if verdict:
        did = "Approved" if verdict.data["result"] == "allow" else "Denied"
        cli.output.done(msgspec.to_builtins(verdict), f"{did} {call.id}.", call.id)


@sessions.command("interrupt")
def interrupt(cli: Invocation, name: SessionName) -> None:
    """Stop what a session is doing. A message starts it again."""
    if not cli.client.interrupt(session_id := cli.id_of(SESSIONS, name)):
        raise WakefulError("The interrupt is recorded, but the session has not stopped yet. Check that a harness runs.")
    cli.output.done(msgspec.to_builtins(cli.client.get_session(session_id)), "Interrupted.")


@sessions.command("wake")
def wake(cli: Invocation, name: SessionName) -> None:
    """Resume a session that gave up, or was forked in mid-turn."""
    result = cli.client.wake(cli.id_of(SESSIONS, name))
    cli.output.done(msgspec.to_builtins(result), result.message, result.reason)


@sessions.command("budget")
def set_budget(
    cli: Invocation, name: SessionName, usd: Annotated[float, typer.Argument(help="US dollars. 0 removes the cap.")]
) -> None:
    """Set a session's spend cap. One that had stopped at its cap goes on."""
    session = cli.client.set_budget(cli.id_of(SESSIONS, name), usd or None)
    cli.output.done(
        msgspec.to_builtins(session), f"It has spent {following.spend(session)}{', with no cap' * (not usd)}."
    )


@sessions.command("fork")
def fork(
    cli: Invocation,
    name: SessionName,
    at: AtEvent = None,
    agent: Annotated[str | None, option_from("agents", "In place of the session's.")] = None,
    model: Annotated[str | None, typer.Option(help="In place of the agent's.")] = None,
) -> None:
    """Make an idle copy of a session, with its files, and print its id."""
    session_id, agent_id = cli.id_of(SESSIONS, name), agent and cli.id_of(AGENTS, agent)
    forked = cli.client.fork(session_id, lookup.event_id(cli.client, session_id, at), agent=agent_id, model=model)
    cli.output.done(msgspec.to_builtins(forked), f"Forked as {forked.id}. Send it a message, or wake it.", forked.id)


session_files.add_to(sessions)


@sessions.command("export")
def export_session(cli: Invocation, name: SessionName, file: Annotated[Path, typer.Argument(dir_okay=False)]) -> None:
    """Write a session, with its files, to a tar file."""
    session_id = cli.id_of(SESSIONS, name)
    habits.deliver(cli, lambda to: cli.client.export_session(session_id, to), file)


@sessions.command("import")
def import_session(
    cli: Invocation,
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    environment_id: Annotated[
        str | None, option_from("environments", "Default: a new one, as the file has it.")
    ] = None,
    vault_id: Annotated[list[str] | None, option_from("vaults", "A vault for the session. Can be repeated.")] = None,
) -> None:
    """Make a session from an export, and print its id."""
    environment_id = environment_id and cli.id_of(ENVIRONMENTS, environment_id)
    vault_ids = [cli.id_of(VAULTS, each) for each in vault_id or ()]
    session = cli.client.import_session(file, environment_id=environment_id, vault_ids=vault_ids)
    for sentence in session.wakeful.left_out:
        cli.output.notes.say(f"Left out: {sentence}")
    cli.output.done(msgspec.to_builtins(session), session.id, session.id)


habits.add_removals(sessions)
