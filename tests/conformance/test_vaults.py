import anthropic
import pytest

from tests.conformance.operations import drives
from tests.conformance.things import assert_gone, ids, newest

SECRET = "a-secret-of-ours"


@drives("vaults")
def test_archiving_a_vault_archives_its_credentials(api, make, outside_url):
    vault = make.vault(metadata={"a": "1"})
    auth = {"type": "static_bearer", "mcp_server_url": outside_url, "token": SECRET}
    credential = api.vaults.credentials.create(vault.id, auth=auth)
    updated = api.vaults.update(vault.id, display_name="Renamed", metadata={"b": "2"})
    assert (updated.display_name, updated.metadata) == ("Renamed", {"a": "1", "b": "2"})
    assert api.vaults.retrieve(vault.id) == updated
    assert vault.id in newest(api.vaults.list())

    assert api.vaults.archive(vault.id).archived_at
    assert api.vaults.credentials.retrieve(credential.id, vault_id=vault.id).archived_at
    assert api.vaults.delete(vault.id).type == "vault_deleted"
    assert_gone(api.vaults.retrieve, vault.id)


@drives("vaults.credentials")
def test_a_credential_is_unique_in_its_vault_and_never_shows_its_secret(api, make, outside_url):
    credentials, on = api.vaults.credentials, {"vault_id": make.vault().id}
    refresh = {"refresh_token": SECRET, "client_id": "us", "token_endpoint": outside_url}
    refresh["token_endpoint_auth"] = {"type": "client_secret_basic", "client_secret": SECRET}
    oauth = {"type": "mcp_oauth", "mcp_server_url": outside_url, "access_token": SECRET, "refresh": refresh}
    variable = {"type": "environment_variable", "secret_name": "TOKEN", "secret_value": SECRET}
    variable["networking"] = {"type": "limited", "allowed_hosts": ["api.example.com"]}
    first, second = (credentials.create(**on, auth=auth) for auth in (oauth, variable))
    assert (first.auth.refresh.client_id, second.auth.injection_location.body) == ("us", True)
    with pytest.raises(anthropic.ConflictError):
        credentials.create(**on, auth=variable)

    change = {"type": "environment_variable", "secret_value": SECRET * 2, "injection_location": {"body": False}}
    updated = credentials.update(second.id, **on, auth=change)
    assert updated.auth.injection_location.to_dict() == {"header": True, "body": False}
    assert credentials.retrieve(second.id, **on) == updated
    listed = list(credentials.list(**on))
    assert ids(listed) == [second.id, first.id]

    verdict = credentials.mcp_oauth_validate(first.id, **on)
    assert (verdict.credential_id, verdict.has_refresh_token) == (first.id, True)
    assert (verdict.status in ("invalid", "unknown"), verdict.mcp_probe.method) == (True, "initialize")
    assert not any(SECRET in each.to_json() for each in (first, second, updated, verdict, *listed))

    assert credentials.archive(second.id, **on).archived_at
    assert credentials.create(**on, auth=variable).auth.secret_name == "TOKEN"
    assert credentials.delete(first.id, **on).type == "vault_credential_deleted"
    assert_gone(credentials.retrieve, first.id, **on)
