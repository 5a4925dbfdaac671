import inspect
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import LOOKUP, eventually, message, only, types_of
from wakeful import AsyncWakeful, AuthenticationFailed, InvalidRequest, NotFound, PermissionDenied, Wakeful
from wakeful.testing import Reply, Stall, call


@pytest.fixture(scope="module")
def numbered(wakeful):
    """A session whose log is 2,500 events, each of which knows its position. Every hundredth is rare."""
    session_id = wakeful.create_session()
    for start in range(0, 2500, 500):
        events = [{"type": "custom.common" if n % 100 else "custom.rare", "n": n} for n in range(start, start + 500)]
        wakeful.client.request("POST", f"/v1/sessions/{session_id}/log", {"events": events})
    return session_id


@pytest.fixture(params=["blocking", "async"])
async def use(request, wakeful):
    """Calls a method of either client, and gives its result or a list of what it yields."""
    async with AsyncWakeful(wakeful.url, wakeful.api_key) as async_client:

        async def call_method(name, /, *args, **kwargs):
            result = getattr(async_client if request.param == "async" else wakeful.client, name)(*args, **kwargs)
            if inspect.isasyncgen(result):
                return [item async for item in result]
            if inspect.isgenerator(result):
                return list(result)
            return await result if inspect.isawaitable(result) else result

        yield call_method


@pytest.mark.parametrize(
    ("start", "stop"),
    [
        (None, None),
        (5, 8),
        (-3, None),
        (None, -2497),
        (-1500, -2),
        (2499, 9999),
        (-9999, 2),
        (7, 3),
        (9999, None),
        (0, 0),
    ],
)
async def test_get_events_slices_like_a_list(use, numbered, start, stop):
    events = await use("get_events", numbered, start, stop)
    assert [event.data["n"] for event in events] == [event.position for event in events] == [*range(2500)][start:stop]


async def test_get_events_by_type_and_around_an_event(use, numbered):
    async def positions(**window):
        return [event.position for event in await use("get_events", numbered, **window)]

    (centre,), (first,) = await use("get_events", numbered, 250, 251), await use("get_events", numbered, 0, 1)
    rare = ["custom.rare"]
    assert await positions(types=rare, start=150, stop=401) == [200, 300, 400]
    assert await positions(types=rare, start=-2) == [2300, 2400]
    assert await positions(around=centre.id) == list(range(240, 261))
    assert await positions(around=centre.id, before=2, after=0) == [248, 249, 250]
    assert await positions(around=centre.id, before=5, after=1, types=rare) == [0, 100, 200, 300]
    assert await positions(around=first.id, before=3, after=9999) == list(range(2500))
    with pytest.raises(InvalidRequest, match="around"):
        await positions(around="sevt_missing")


async def test_every_call_in_both_flavours(use, wakeful, model):
    model.script = [Reply("Hello")]
    session_id = wakeful.create_session()
    assert not (await use("provision", session_id)).is_error
    assert (await use("execute", session_id, "bash", {"command": "echo hi"})).text == "hi\n"
    noted = await use("emit_event", session_id, {"type": "custom.note", "content": 1, "id": "mine", "none": None})
    assert noted.data == {"content": 1, "id": "mine", "none": None}
    queued = await use("emit_event", session_id, message("Hi"))
    assert (queued.position, queued.text) == (None, "Hi")

    followed = await use("get_events", session_id, noted.position + 1, noted.position + 12, follow=True)
    assert (followed[-1].type, only("agent.message", followed)[0].text) == ("session.status_idle", "Hello")
    session = await use("get_session", session_id)
    assert (session.status, session.wakeful.log_length) == ("idle", followed[-1].position + 1)
    assert (await use("wake", session_id)).reason == "nothing_to_do"
    assert [request.body["messages"] for request in model.requests] == [
        [{"role": "user", "content": queued.data["content"]}]
    ]


@pytest.mark.parametrize("kind", ["agent.message", "session.status_idle", "model.reply", "client.tool_result"])
async def test_only_a_lease_holder_may_append_the_agents_events(use, wakeful, kind):
    session_id = wakeful.create_session()
    with pytest.raises(PermissionDenied, match="lease"):
        await use("emit_event", session_id, {"type": kind})
    assert await use("get_events", session_id) == []


def test_errors_are_typed(wakeful):
    with pytest.raises(NotFound):
        wakeful.client.get_session("sesn_missing?x=1")
    with pytest.raises(InvalidRequest, match="name"):
        wakeful.client.execute(wakeful.create_session(), "teleport", {})
    with Wakeful(wakeful.url, "wrong") as stranger, pytest.raises(AuthenticationFailed):
        stranger.get_session("sesn_missing")


def test_the_client_finds_the_server_from_the_environment(wakeful, tmp_path, monkeypatch):
    (tmp_path / "api_key").write_text(f"{wakeful.api_key}\r\n")
    monkeypatch.setenv("WAKEFUL_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("WAKEFUL_URL", wakeful.url + "/")
    with Wakeful() as client:
        assert client.get_session(wakeful.create_session()).status == "idle"


def test_execute_runs_once_per_key_and_is_logged(chat, wakeful):
    session = chat()

    def execute(_):
        command = {"command": "echo $WAKEFUL_CALL_ID | tee -a f; sleep 0.2"}
        return wakeful.client.execute(session.id, "bash", command, idempotency_key=f"é {session.id}")

    with ThreadPoolExecutor(4) as pool:
        results = [*pool.map(execute, range(4)), execute("after the end")]
    assert results == [results[0]] * 5
    assert types_of(session.log()) == ["client.tool_use", "call.started", "sandbox.checkpoint", "client.tool_result"]
    assert session.bash("cat f") == f"{results[0].call_id}\n"
    assert session.history() == []


def test_wake_says_why_nothing_ran(chat, wakeful, model):
    session = chat([Reply(call("lookup"))], tools=[LOOKUP])
    model.inject(Stall(pings=True))
    session.send("Go")
    eventually(lambda: model.requests)
    assert [wakeful.client.wake(session.id).reason for _ in range(2)] == ["already_running"] * 2
    session.turn({"type": "user.interrupt"})
    (waiting,) = session.turn("Again")[-1].stop_reason.event_ids
    assert waiting in wakeful.client.wake(session.id).message
    assert wakeful.client.get_session(session.id).wakeful.awaiting == [waiting]
    session.api.archive(session.id)
    assert wakeful.client.wake(session.id).reason == "terminated"
    assert len(model.requests) == 2


@pytest.mark.slow
def test_following_and_emitting_ride_out_a_killed_server(install):
    wakeful = install()
    client, session_id, followed = wakeful.client, wakeful.create_session(), []
    follower = threading.Thread(target=lambda: followed.extend(client.get_events(session_id, 1, follow=True)))
    follower.start()
    for number in range(6):
        client.emit_event(session_id, {"type": "custom.tick", "n": number})
        if number == 2:
            wakeful.services[0].kill()
            wakeful.services[0].start()
    client.request("POST", f"/v1/sessions/{session_id}/archive")
    follower.join()
    assert [event.data["n"] for event in followed] == [1, 2, 3, 4, 5]


def test_every_event_has_a_text(chat):
    session = chat([Reply("Hello")])
    session.turn("Hi")
    session.wakeful.client.emit_event(session.id, {"type": "custom.odd", "content": [{"text": 1}, 2]})
    assert "".join(event.text for event in session.log()) == "HiHello"
