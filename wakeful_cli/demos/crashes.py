"""`wakeful demo`: a scripted agent fixes a failing test while its harness and then its sandbox are killed."""

import re
import time

import psutil

from wakeful import Wakeful
from wakeful.events import text_content
from wakeful.testing import Installation, Reply, ScriptedModel, call
from wakeful_cli.demos import introduce
from wakeful_sandbox.backends.docker.engine import Engine
from wakeful_sandbox.backends.program import COMMAND

_PROJECT = {
    "stats.py": """\
def median(values):
    ordered = sorted(values)
    return ordered[len(ordered) // 2]
""",
    "test_stats.py": """\
import unittest

from stats import median


class MedianTest(unittest.TestCase):
    def test_odd(self):
        self.assertEqual(median([3, 1, 2]), 2)

    def test_even(self):
        self.assertEqual(median([4, 1, 3, 2]), 2.5)
""",
}

_TESTS = "python3 -B -m unittest"
_SLOW_COMMAND = f"echo $WAKEFUL_CALL_ID >> runs.log; sleep 3; {_TESTS}"
_DOOMED_COMMAND = "echo checking; sleep 600"

_SCRIPT = [
    Reply("I'll run the tests first.", call("bash", command=_TESTS)),
    Reply("`test_even` fails. Let me read the code.", call("read", file_path="stats.py")),
    Reply(
        "With an even count, it should average the two middle values.",
        call(
            "edit",
            file_path="stats.py",
            old_string="    return ordered[len(ordered) // 2]",
            new_string="    middle = len(ordered) // 2\n    return (ordered[middle] + ordered[~middle]) / 2",
        ),
    ),
    Reply("Now a slow test run, which notes each time that it starts.", call("bash", command=_SLOW_COMMAND)),
    Reply("One more check, a long one.", call("bash", command=_DOOMED_COMMAND)),
    Reply("The sandbox is new. Let me see whether my fix is still there.", call("bash", command=_TESTS)),
    Reply("I changed `median` to average the two middle values."),
]


def demo() -> int:
    terminal = introduce("Postgres, the services, the sandbox and the crashes")
    with (
        ScriptedModel(_SCRIPT) as model,
        Installation(model.url, ["session sandbox vault-proxy", "harness"], {"SANDBOX_POOL": "0"}) as wakeful,
    ):
        client, session_id = wakeful.client, wakeful.create_session()
        for name, content in _PROJECT.items():
            client.execute(session_id, "write", {"file_path": name, "content": content})
        task = text_content("A test fails in this project. Please fix it.")
        client.emit_event(session_id, {"type": "user.message", "content": task})
        for event in client.get_events(session_id, follow=True):
            terminal.show(event)
            if event.type == "agent.tool_use" and event.data["input"].get("command") == _SLOW_COMMAND:
                while not _runs(client, session_id):
                    time.sleep(0.05)
                harness = wakeful.services[1]
                harness.kill()
                terminal.say(f"\n*** Killed the harness (pid {harness.process.pid}) with SIGKILL.", "bold red")
                successor = wakeful.add("harness")
                terminal.say(f"*** A new one (pid {successor.process.pid}) goes on from the log.\n", "bold red")
            if event.type == "agent.tool_use" and event.data["input"].get("command") == _DOOMED_COMMAND:
                next(client.follow_output(session_id, event.id))
                _kill_sandbox(wakeful, client, session_id)
                terminal.say("\n*** Killed the sandbox with SIGKILL. A new one gets the last checkpoint.\n", "bold red")
            if event.type == "session.status_idle":
                break
        runs = _runs(client, session_id)
        *_, last_result = client.get_events(session_id, types=["agent.tool_result"])
    passed = not last_result.data["is_error"]
    times = "once" if runs == 1 else f"{runs} times"
    verdict = f"\nThe slow command ran {times}, and in the new sandbox the tests {'pass' if passed else 'FAIL'}."
    terminal.say(verdict, "bold green" if passed and runs == 1 else "bold red")
    return 0 if passed and runs == 1 else 1


def _runs(client: Wakeful, session_id: str) -> int:
    noted = client.execute(session_id, "read", {"file_path": "runs.log"})
    return 0 if noted.is_error else len(noted.text.splitlines())


def _kill_sandbox(wakeful: Installation, client: Wakeful, session_id: str) -> None:
    """The installation has only this one. Its processes are our own if it is `local`, and otherwise Docker's."""
    offspring = psutil.Process(wakeful.services[0].process.pid).children(recursive=True)
    if hands := [process for process in offspring if process.cmdline()[: len(COMMAND)] == list(COMMAND)]:
        return hands[0].kill()
    mounts = client.execute(session_id, "read", {"file_path": "/proc/self/mountinfo"}).text
    (container,) = set(re.findall(r"/containers/([0-9a-f]{64})/", mounts))
    return Engine().api.kill(container)
