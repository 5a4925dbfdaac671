"""The vault proxy's metrics and spans. Which host a session asked for is content, and is in its audit trail."""

from typing import get_args

from prometheus_client import Counter

from wakeful.telemetry import tracing
from wakeful_vault_proxy.addresses import Purpose

_DECISIONS = Counter("wakeful_proxy_decisions", "Requests and tunnels that were judged.", ["purpose", "outcome"])
_DECISIONS_OF = {
    (purpose, outcome): _DECISIONS.labels(purpose, outcome)
    for purpose in get_args(Purpose)
    if purpose != "webhooks"  # They belong to no session, and have a record of their own.
    for outcome in ("allowed", "refused", "unreachable")
}


def decided(purpose: Purpose, outcome: str, host: str, port: int) -> None:
    _DECISIONS_OF[purpose, outcome].inc()
    if parent := tracing.current.get():
        where: tracing.Attributes = {"server.address": host, "server.port": port} if tracing.shows_content else {}
        tracing.mark("vault-proxy", f"egress {outcome}", parent, {"wakeful.egress.purpose": purpose, **where})
