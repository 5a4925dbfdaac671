import json
import random
import threading

import psutil
import pytest

from tests.support import message
from wakeful.testing import Reply, call, thinking

STEPS = 5000
SECRET = "the combination is 31-41-59"


class Agent:
    """Finds its place from its last call, and measures each request against the one before."""

    def __init__(self, model):
        self._model, self._previous = model, []
        self.step = self.sent_bytes = self.repeated_bytes = 0
        self.recalled = ""

    def __call__(self, request):
        self._model.requests.clear()
        self._measure(request)
        if request.wants_summary:
            return Reply("Files were read.")
        self.step = int(request.messages[-2]["content"][-2]["text"]) + 1 if request.turn else 1
        if self.step > STEPS + 1:
            (self.recalled,) = request.results
            return Reply("Done")
        if self.step > STEPS:
            assert SECRET not in json.dumps(request.body)
            return Reply(str(self.step), call("get_events", query="combination"))
        used = call("read", file_path="secret" if self.step == 3 else "filler")
        if self.step % 100 == 0:
            used = call("bash", command=f"echo {self.step} >> ran")
        return Reply(thinking("Next"), str(self.step), used)

    def _measure(self, request):
        parts = [request.body["tools"], request.body["system"], *request.messages]
        encoded = [json.dumps(part).replace(', "cache_control": {"type": "ephemeral"}', "") for part in parts]
        same = next(
            (i for i, pair in enumerate(zip(encoded, self._previous, strict=False)) if pair[0] != pair[1]),
            len(self._previous),
        )
        self.sent_bytes += sum(map(len, encoded))
        self.repeated_bytes += sum(map(len, encoded[:same]))
        self._previous = encoded


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_5000_steps_through_compactions_and_kills_in_flat_memory(install, model, record_property):
    wakeful = install("session sandbox vault-proxy", "harness", COMPACT_AT_TOKENS="8000")
    agent = model.script = Agent(model)
    model.window = 10_000
    client, session_id = wakeful.client, wakeful.create_session()
    client.execute(session_id, "bash", {"command": f"echo {SECRET} > secret; printf '%600s' . > filler"})
    client.emit_event(session_id, message("Read on"))

    # No kill in the second half, so that one process lives long enough to show a leak.
    kills = sorted(random.Random(5).sample(range(10, STEPS // 2), 8))
    memory, idle = {}, threading.Event()
    waiter = threading.Thread(
        target=lambda: next(client.get_events(session_id, types=["session.status_idle"], follow=True)) and idle.set()
    )
    waiter.start()
    while not idle.wait(0.02):
        if kills and agent.step >= kills[0]:
            kills.pop(0)
            wakeful.services[-1].kill()
            wakeful.add("harness")
        memory[agent.step // 500] = psutil.Process(wakeful.services[-1].process.pid).memory_info().rss / 2**20
    waiter.join()

    def count(kind):
        return sum(1 for _ in client.get_events(session_id, types=[kind]))

    assert (kills, count("agent.tool_result"), count("session.error")) == ([], STEPS + 1, 0)
    assert SECRET in agent.recalled
    assert client.execute(session_id, "read", {"file_path": "ran"}).text.split() == [
        str(n) for n in range(100, STEPS + 1, 100)
    ]
    figures = {
        "compactions": count("agent.thread_context_compacted"),
        "repeated_share": agent.repeated_bytes / agent.sent_bytes,
        "harness_mb": memory[9],
        "growth_mb": memory[9] - memory[5],
    }
    for name, value in figures.items():
        record_property(name, value)
    print(figures)
    assert figures["compactions"] > 100
    assert figures["repeated_share"] > 0.9
    assert figures["growth_mb"] < 2  # These 2,000 steps log over 3 MB.
