"""schemathesis over our own OpenAPI document. The `FUZZ_*` variables make for another, or a longer, run."""

import os
import re
import select
import socket
import sys
from collections import Counter

import pytest
import schemathesis

from tests.fuzzing import sealed
from tests.fuzzing.fuzzer import Fuzzer
from tests.fuzzing.objects import Objects
from tests.support import http_client
from wakeful.testing import Installation

SEED = int(os.environ.get("FUZZ_SEED", 1))
EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 4))  # for each operation
SPOILINGS = int(os.environ.get("FUZZ_SPOILINGS", 1))  # for each value of an accepted request
OPERATIONS = os.environ.get("FUZZ_OPERATIONS", "")  # a pattern, such as "POST /v1/agents"
BETAS = {
    "/v1/memory_stores": "agent-memory-2026-07-22",
    "/v1/organizations": "webhooks-2026-10-07",
    "/v1/dreams": "managed-agents-2026-04-01,dreaming-2026-04-21",
}


def choose_beta(request):
    for prefix, beta in BETAS.items():
        if request.url.path.startswith(prefix):
            request.headers["anthropic-beta"] = beta


@pytest.mark.slow
@pytest.mark.timeout(45 * (EXAMPLES + SPOILINGS))
def test_no_generated_request_gets_a_server_error(model, stack):
    # No harness runs what is generated. The bait's address is allowed, so only the seal keeps callers from it.
    bait = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    address = f"127.0.0.1:{bait.getsockname()[1]}"
    settings = {"EGRESS_ALLOW_PRIVATE": address, "SANDBOX_POOL": "0"}
    command = (sys.executable, sealed.__file__)
    wakeful = stack.enter_context(Installation(model.url, ["session sandbox vault-proxy"], settings, command))
    http = stack.enter_context(http_client(wakeful))
    http.event_hooks["request"] = [choose_beta]
    url = f"https://{address}/owner/name"

    probe = Objects(http, "", url)
    validated = http.post(f"/v1/vaults/{probe.vault_id}/credentials/{probe.credential_id}/mcp_oauth_validate")
    assert (validated.json()["status"], select.select([bait], [], [], 0)[0]) == ("unknown", [])

    fuzzer = Fuzzer(http, url, SEED, EXAMPLES, SPOILINGS)
    for operation in schemathesis.openapi.from_dict(http.get("/openapi.json").json()).get_all_operations():
        if re.search(OPERATIONS, operation.ok().label):
            fuzzer.run(operation.ok())

    log = wakeful.services[0].log.read_text()
    total = sum(fuzzer.statuses.values(), Counter())
    unreached = {label: dict(seen) for label, seen in fuzzer.statuses.items() if min(seen) >= 300}
    print(f"{len(fuzzer.statuses)} operations: {dict(total)}. Never accepted: {unreached}")
    assert not fuzzer.failures, "\n".join([*fuzzer.failures, log[-20_000:]])
    assert "Traceback" not in log
    assert total[200] > total.total() / (3 + SPOILINGS)  # What is spoilt is mostly refused.
    assert len(unreached) < len(fuzzer.statuses) / 10, unreached
    assert (select.select([bait], [], [], 0)[0], model.requests) == ([], [])
