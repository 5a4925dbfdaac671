import anthropic
import pytest

from tests.support import sql
from tests.vault.conftest import canary, limited, oauth, variable
from tests.vault.outside import API


def stored(connected, credential):
    return bool(sql(connected, "SELECT FROM vault.secrets WHERE path LIKE '%/' || $1", credential.id))


def bearer(url="https://mcp.example/x"):
    return {"type": "static_bearer", "mcp_server_url": url, "token": canary()}


def test_a_vault_through_its_life(vaults):
    vault = vaults.create(display_name="V", metadata={"a": "1"})
    assert vaults.list().data[0] == vaults.retrieve(vault.id) == vault
    updated = vaults.update(vault.id, display_name="W", metadata={"a": None, "b": "2"})
    assert (updated.display_name, updated.metadata) == ("W", {"b": "2"})
    assert vaults.archive(vault.id).archived_at
    with pytest.raises(anthropic.BadRequestError, match="archived"):
        vaults.credentials.create(vault.id, auth=bearer())
    assert vaults.delete(vault.id).type == "vault_deleted"
    with pytest.raises(anthropic.NotFoundError):
        vaults.retrieve(vault.id)


def test_credentials_are_write_only(vaults, outside):
    vault = vaults.create(display_name="V")
    client = {"type": "client_secret_basic", "client_secret": canary()}
    made = [
        vaults.credentials.create(vault.id, auth=auth)
        for auth in (bearer(), variable(canary()), oauth(outside, canary(), client=client))
    ]
    made.append(
        vaults.credentials.update(made[0].id, vault_id=vault.id, auth={"type": "static_bearer", "token": canary()})
    )

    assert made[1].auth.injection_location.to_dict() == {"header": True, "body": True}
    assert made[2].auth.refresh.token_endpoint_auth.type == "client_secret_basic"
    assert vaults.credentials.retrieve(made[2].id, vault_id=vault.id) == made[2]
    assert [each.id for each in vaults.credentials.list(vault.id, limit=2)] == [each.id for each in made[2::-1]]
    assert "canary" not in repr(made)


def test_injection_locations_merge_by_flag(vaults):
    vault = vaults.create(display_name="V")
    credential = vaults.credentials.create(vault.id, auth=variable(canary(), injection_location={"header": True}))

    def update(**flags):
        auth = {"type": "environment_variable", "injection_location": flags}
        return vaults.credentials.update(credential.id, vault_id=vault.id, auth=auth).auth.injection_location.to_dict()

    assert credential.auth.injection_location.to_dict() == {"header": True, "body": False}
    assert update(body=True) == {"header": True, "body": True}
    with pytest.raises(anthropic.BadRequestError, match="injection_location"):
        update(header=False, body=False)


def test_a_key_is_unique_until_its_credential_is_archived(vaults):
    vault = vaults.create(display_name="V")
    first = vaults.credentials.create(vault.id, auth=bearer("https://mcp.example/x"))
    with pytest.raises(anthropic.ConflictError, match="mcp_server_url"):
        vaults.credentials.create(vault.id, auth=bearer("https://MCP.example:443/x/"))
    vaults.credentials.archive(first.id, vault_id=vault.id)
    assert vaults.credentials.create(vault.id, auth=bearer("https://MCP.example:443/x/")).archived_at is None


@pytest.mark.parametrize("ending", ["credential.archive", "credential.delete", "vault.archive", "vault.delete"])
def test_archiving_and_deleting_wipe_the_secret(vaults, connected, ending):
    vault = vaults.create(display_name="V")
    credential = vaults.credentials.create(vault.id, auth=bearer())
    assert stored(connected, credential)
    target, action = ending.split(".")
    if target == "vault":
        getattr(vaults, action)(vault.id)
    else:
        getattr(vaults.credentials, action)(credential.id, vault_id=vault.id)
    assert not stored(connected, credential)


def test_another_vaults_path_can_neither_read_nor_wipe_a_credential(vaults, connected):
    vault, other = vaults.create(display_name="V"), vaults.create(display_name="W")
    credential = vaults.credentials.create(vault.id, auth=bearer())
    for action in (vaults.credentials.retrieve, vaults.credentials.archive, vaults.credentials.delete):
        with pytest.raises(anthropic.NotFoundError):
            action(credential.id, vault_id=other.id)
    assert stored(connected, credential)


@pytest.mark.parametrize(
    ("auth", "field"),
    [
        (variable(canary(), name="PATH"), "auth.secret_name"),
        (variable(canary(), name="https_proxy"), "auth.secret_name"),
        (variable(canary(), name="1 X"), "auth.secret_name"),
        (variable(canary(), limited("https://a.example")), "auth.networking.allowed_hosts.0"),
        (variable(canary(), limited("a.example:443")), "auth.networking.allowed_hosts.0"),
        (variable(canary(), limited("*")), "auth.networking.allowed_hosts.0"),
        (variable(canary(), limited(*[API] * 17)), "auth.networking.allowed_hosts"),
        (variable(canary(), injection_location=None), "auth.injection_location"),
        (variable(canary(), injection_location={}), "auth.injection_location"),
        (bearer() | {"token": "canary\nInjected: x"}, "auth.token"),
        (variable("short"), "auth.secret_value"),
        (bearer("ftp://mcp.example"), "auth.mcp_server_url"),
    ],
)
def test_a_bad_credential_is_refused_by_field_without_quoting_its_secret(vaults, auth, field):
    with pytest.raises(anthropic.BadRequestError) as refused:
        vaults.credentials.create(vaults.create(display_name="V").id, auth=auth)
    assert refused.value.api_message.startswith(f"{field}: ")
    assert "canary" not in refused.value.message


def test_a_credentials_type_and_key_cannot_change(vaults):
    vault = vaults.create(display_name="V")
    credential = vaults.credentials.create(vault.id, auth=bearer())
    for auth in ({"type": "mcp_oauth"}, {"type": "static_bearer", "mcp_server_url": "https://elsewhere.example"}):
        with pytest.raises(anthropic.BadRequestError, match=r"auth\."):
            vaults.credentials.update(credential.id, vault_id=vault.id, auth=auth)


@pytest.mark.parametrize(
    ("token_endpoint_status", "status", "refresh_status"),
    [(200, "valid", "succeeded"), (400, "invalid", "failed"), (503, "unknown", "failed")],
)
def test_validation_refreshes_on_a_401_and_shows_no_secret(
    vaults, outside, token_endpoint_status, status, refresh_status
):
    vault = vaults.create(display_name="V")
    credential = vaults.credentials.create(vault.id, auth=oauth(outside, canary()))
    outside.token_endpoint_status = token_endpoint_status
    validation = vaults.credentials.mcp_oauth_validate(credential.id, vault_id=vault.id)

    assert (validation.status, validation.refresh.status, validation.has_refresh_token) == (
        status,
        refresh_status,
        True,
    )
    assert "canary" not in repr(validation)
    assert (validation.mcp_probe and validation.mcp_probe.http_response.body) == (
        None if status == "valid" else "[redacted] is not valid"
    )
    assert (vaults.credentials.retrieve(credential.id, vault_id=vault.id).auth.expires_at.year > 2020) == (
        status == "valid"
    )


@pytest.mark.parametrize(
    ("kind", "in_form", "header"),
    [
        ("none", {"client_id": "client"}, None),
        ("client_secret_post", {"client_id": "client", "client_secret": "secret:1"}, None),
        ("client_secret_basic", {}, "Basic Y2xpZW50OnNlY3JldCUzQTE="),
    ],
)
def test_a_refresh_authenticates_the_client_as_told(vaults, outside, kind, in_form, header):
    auth = oauth(outside, client={"type": kind} | ({} if kind == "none" else {"client_secret": "secret:1"}))
    auth["refresh"]["scope"] = "read"
    vault = vaults.create(display_name="V")
    vaults.credentials.mcp_oauth_validate(vaults.credentials.create(vault.id, auth=auth).id, vault_id=vault.id)
    grant = {"grant_type": "refresh_token", "refresh_token": auth["refresh"]["refresh_token"], "scope": "read"}
    assert outside.refreshes == [(grant | in_form, header)]


def test_a_failed_refresh_does_not_show_the_clients_login(vaults, outside):
    auth = oauth(outside, client={"type": "client_secret_basic", "client_secret": "canary+with/slash="})
    vault, outside.token_endpoint_status = vaults.create(display_name="V"), 400
    validation = vaults.credentials.mcp_oauth_validate(
        vaults.credentials.create(vault.id, auth=auth).id, vault_id=vault.id
    )
    assert outside.refreshes[0][1][20:36] not in validation.refresh.http_response.body
    assert "Basic " in validation.refresh.http_response.body
