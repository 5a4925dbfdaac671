"""A script that does as it is told, as a real model would. The tests know only what they asked for."""

import re

from wakeful.testing import Reply, call


def obedient(request):
    offered = {tool["name"] for tool in request.body.get("tools", ())}
    if request.turn == 0 and (command := re.search(r"Run this command: `(.*)`", request.first_text)):
        return Reply(call("bash", command=command[1]))
    if request.turn == 0 and "create_agent" in offered:
        return Reply(call("create_agent", agent="Worker", task="Say hello."))
    if request.turn == 1 and "wait_for_agents" in offered:
        return Reply(call("wait_for_agents"))
    return Reply("Hello.")
