"""The turn that the programs of both SDKs ask for, and what they must see of it."""

from tests.support import IDLE, RUN, request_of
from wakeful.testing import Reply, call

SHOUT = "tr a-z A-Z < /mnt/session/uploads/in.txt | tee /mnt/session/outputs/out.txt"

TURN = [
    *RUN,
    "user.message",
    *request_of("agent.message", "agent.tool_use"),
    "agent.tool_result",
    *request_of("agent.custom_tool_use"),
    *IDLE,
    "user.custom_tool_result",
    *RUN,
    *request_of("agent.message"),
    *IDLE,
]


def script(request):
    if request.turn == 0:
        return Reply("Reading it.", call("bash", command=SHOUT))
    if request.turn == 1:
        return Reply(call("lookup", word=request.results[0].strip()))
    return Reply(f"It is {request.results[0]}.")


def check_turn(seen):
    assert seen["streamed"] == TURN
    assert seen["listed"] == TURN
    assert seen["said"] == ["Reading it.", "It is the meaning of CAFé."]
    assert seen["outputs"] == {"out.txt": "CAFé"}
