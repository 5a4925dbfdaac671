import asyncio
import base64
import io
import json
import time

import anthropic
import asyncpg
import httpx
from PIL import Image

from wakeful.toolset import TOOLSET

RUN = ["session.status_running", "session.thread_status_running"]
IDLE = ["session.thread_status_idle", "session.usage", "session.status_idle"]

LOOKUP = {"type": "custom", "name": "lookup", "description": "Looks up a word.", "input_schema": {"type": "object"}}
ASK = {"type": "always_ask"}
ASKING_TOOLSET = {"type": TOOLSET, "default_config": {"permission_policy": ASK}}


def request_of(*types):
    return ["span.model_request_start", *types, "span.model_request_end"]


def text(words):
    return [{"type": "text", "text": words}]


def message(words):
    return {"type": "user.message", "content": text(words) if isinstance(words, str) else words}


def result_for(call, words):
    return {"type": "user.custom_tool_result", "custom_tool_use_id": call.id, "content": text(words)}


def confirm(call, result="allow", **fields):
    return {"type": "user.tool_confirmation", "tool_use_id": call.id, "result": result, **fields}


def types_of(events):
    return [event.type for event in events]


def only(kind, events):
    return [event for event in events if event.type == kind]


def image_block(size, format="PNG", media_type="image/png"):
    buffer = io.BytesIO()
    Image.new("RGB", size, "teal").save(buffer, format)
    data = base64.b64encode(buffer.getvalue()).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def size_of(image):
    with Image.open(io.BytesIO(base64.b64decode(image["source"]["data"]))) as opened:
        return opened.size


def eventually(check, timeout=30, pause=0.01):
    began = time.monotonic()
    while not (outcome := check()):
        waited = time.monotonic() - began
        assert waited < timeout, f"still not true after {timeout} s"
        time.sleep(max(pause, min(waited / 10, 0.2)))  # A long wait leaves the processor to other tests.
    return outcome


def official_client(wakeful, api_key=None):
    key = api_key or wakeful.api_key
    return anthropic.Anthropic(base_url=wakeful.url, api_key=key, max_retries=0, _strict_response_validation=True)


def http_client(wakeful):
    headers = {"x-api-key": wakeful.api_key, "anthropic-version": "2023-06-01"}
    headers["anthropic-beta"] = "managed-agents-2026-04-01"
    return httpx.Client(base_url=wakeful.url, headers=headers, timeout=30)


def postmaster(wakeful):
    """The pid and the socket folder of an installation's embedded Postgres."""
    lines = (wakeful.data_dir / "postgres/data/postmaster.pid").read_text().splitlines()
    return int(lines[0]), lines[4]


def database_url(wakeful):
    return f"postgresql://wakeful@/postgres?host={postmaster(wakeful)[1]}"


def sql(wakeful, query, *arguments):
    async def run():
        connection = await asyncpg.connect(database_url(wakeful))
        try:
            return await connection.fetch(query, *arguments)
        finally:
            await connection.close()

    return asyncio.run(run())


def box_of(wakeful, session_id, hand="main"):
    query = "SELECT box FROM hands JOIN sessions ON key = holder WHERE sessions.id = $1 AND name = $2"
    return sql(wakeful, f"{query} AND held_until IS NULL", session_id, hand)[0]["box"]


def local_hand(wakeful, session_id):
    """The pid of its hand, on the `local` backend."""
    (status,) = wakeful.data_dir.glob(f"sandboxes/*/boxes/{box_of(wakeful, session_id)}/status")
    return json.loads(status.read_text().splitlines()[0])["child-pid"]


class Chat:
    """One session, driven through the official SDK with its stream open from the start."""

    def __init__(self, wakeful, official, /, deltas=anthropic.omit, **agent):
        self.wakeful = wakeful
        self.api = official.beta.sessions
        self.id = wakeful.create_session(**agent)
        self.stream = self.api.events.stream(self.id, event_deltas=deltas, timeout=60)
        self.seen = []

    def send(self, *events):
        events = [message(event) if isinstance(event, str) else event for event in events]
        return self.api.events.send(self.id, events=events).data

    def until(self, kind="session.status_idle"):
        start = len(self.seen)
        while len(self.seen) == start or self.seen[-1].type != kind:
            self.seen.append(next(self.stream))
        return self.seen[start:]

    def turn(self, *events):
        self.send(*events)
        return self.until()

    def history(self, **filters):
        return list(self.api.events.list(self.id, **filters))

    def log(self, *types):
        return list(self.wakeful.client.get_events(self.id, types=types))

    def bash(self, command):
        return self.wakeful.client.execute(self.id, "bash", {"command": command}).text

    def wait_for_file(self, name):
        self.bash(f"until [ -s {name} ]; do sleep 0.01; done")


def by_task(**scripts):
    """A script for several threads or contexts: each is known by a word in its first message."""

    def answer(request):
        (script,) = [script for word, script in scripts.items() if word in request.first_text]
        return script(request) if callable(script) else script[request.turn]

    return answer


def budget_of(cents):
    return {"type": "limit", "max_list_cost": {"amount": str(cents), "currency": "USD"}}


def stop_reason(events):
    return events[-1].stop_reason.type
