import base64
import json

import anthropic
import pytest

from tests.conformance.operations import drives
from tests.conformance.things import assert_gone, ids, newest, soon


@drives("environments")
def test_an_environment_keeps_what_an_update_leaves_out(api, make):
    networking = {"type": "limited", "allowed_hosts": ["a.invalid"]}
    made = make.environment(config={"type": "cloud", "networking": networking}, metadata={"a": "1", "b": "2"})
    assert (made.config.packages.pip, made.config.networking.allow_mcp_servers) == ([], False)

    change = {"type": "cloud", "networking": {"type": "limited", "allow_mcp_servers": True}}
    updated = api.environments.update(made.id, config=change, metadata={"a": ""})
    assert (updated.config.networking.allowed_hosts, updated.metadata) == (["a.invalid"], {"b": "2"})
    assert updated.config.networking.allow_mcp_servers
    assert api.environments.retrieve(made.id) == updated
    assert made.id in newest(api.environments.list())

    assert api.environments.archive(made.id).archived_at
    with pytest.raises(anthropic.BadRequestError):
        make.session(environment=made)
    assert api.environments.delete(made.id).type == "environment_deleted"
    assert_gone(api.environments.retrieve, made.id)


@drives("environments.work")
def test_a_self_hosted_session_is_work_that_a_worker_leases(api, make):
    environment = make.environment(config={"type": "self_hosted"})
    session = make.session(environment=environment)
    work, on = api.environments.work, {"environment_id": environment.id}
    assert soon(lambda: work.stats(environment.id).depth) == 1

    item = work.poll(environment.id, block_ms=999, anthropic_worker_id="conformance")
    assert (item.data.id, item.state) == (session.id, "queued")
    assert json.loads(base64.urlsafe_b64decode(item.secret + "=="))["sessions_token"]
    assert work.ack(item.id, **on).state == "starting"
    assert work.poll(environment.id) is None

    beat = work.heartbeat(item.id, **on, expected_last_heartbeat="NO_HEARTBEAT", desired_ttl_seconds=120)
    assert (beat.lease_extended, beat.state, beat.ttl_seconds) == (True, "active", 120)
    with pytest.raises(anthropic.APIStatusError) as refusal:
        work.heartbeat(item.id, **on, expected_last_heartbeat="NO_HEARTBEAT")
    assert refusal.value.status_code == 412
    assert work.heartbeat(item.id, **on, expected_last_heartbeat=beat.last_heartbeat).lease_extended

    assert work.update(item.id, **on, metadata={"host": "a"}).metadata == {"host": "a"}
    held = work.retrieve(item.id, **on)
    assert (held.state, held.metadata, held.secret) == ("active", {"host": "a"}, None)
    assert ids(work.list(environment.id)) == [item.id]
    assert work.stop(item.id, **on, force=True).state == "stopped"
    assert not work.heartbeat(item.id, **on).lease_extended
