import secrets
import shutil
import subprocess
from contextlib import suppress

import hvac
import pytest

from tests.conftest import TIDY
from tests.support import eventually, official_client
from tests.vault.outside import API, OTHER, UNTRUSTED, Outside
from wakeful.testing import Installation
from wakeful.testing.installation import free_port

UNRESTRICTED = {"type": "unrestricted"}
APART = ("session", "sandbox", "vault-proxy", "harness")


def limited(*hosts, **flags):
    return {"type": "limited", "allowed_hosts": list(hosts), **flags}


def canary():
    return f"canary-{secrets.token_hex(12)}"


def variable(value, networking=None, name="KEY", **fields):
    auth = {"type": "environment_variable", "secret_name": name, "secret_value": value}
    return auth | {"networking": networking or limited(API), **fields}


def oauth(outside, access_token="long-expired", expires_at="2020-01-01T00:00:00Z", client=None):
    outside.refresh_token, outside.mcp_tokens = canary(), set()
    refresh = {
        "client_id": "client",
        "refresh_token": outside.refresh_token,
        "token_endpoint": f"{outside.urls[API]}/token",
    }
    refresh["token_endpoint_auth"] = client or {"type": "none"}
    auth = {"type": "mcp_oauth", "mcp_server_url": outside.mcp_url, "access_token": access_token}
    return auth | {"expires_at": expires_at, "refresh": refresh}


def vault_with(wakeful, *auths):
    """Returns the session fields that attach the vault, and the route of each credential."""
    vault_id = wakeful.client.request("POST", "/v1/vaults", {"display_name": "Test"})["id"]
    route = f"/v1/vaults/{vault_id}/credentials"
    made = [wakeful.client.request("POST", route, {"auth": auth})["id"] for auth in auths]
    return {"vault_ids": [vault_id]}, [f"{route}/{id}" for id in made]


def mcp_agent(outside, policy="always_allow", **toolset):
    toolset |= {"type": "mcp_toolset", "mcp_server_name": "test"}
    if policy:
        toolset["default_config"] = {"permission_policy": {"type": policy}}
    tools = [{"type": "agent_toolset_20260401"}, toolset]
    return {"mcp_servers": [{"type": "url", "name": "test", "url": outside.mcp_url}], "tools": tools}


def audit_trail(session, count):
    def trail():
        data = session.wakeful.client.request("GET", f"/v1/sessions/{session.id}/egress")["data"]
        return len(data) >= count and data

    return eventually(trail)


@pytest.fixture(scope="package")
def outside_servers(tmp_path_factory):
    with Outside(tmp_path_factory.mktemp("outside")) as servers:
        yield servers


@pytest.fixture
def outside(outside_servers):
    outside_servers.reset()
    yield outside_servers
    outside_servers.gate.set()


@pytest.fixture(scope="package")
def egress_settings(outside_servers):
    by_name = outside_servers.urls["localhost"].removeprefix("https://")
    allowed = f"{API},{OTHER}/32 sandbox={UNTRUSTED} {by_name}"
    return {"EGRESS_ALLOW_PRIVATE": allowed, "EGRESS_CA_FILE": str(outside_servers.ca_file)}


@pytest.fixture(scope="package")
def connected(model_server, egress_settings):
    """An installation that may reach the test's outside world."""
    with Installation(model_server.url, settings=egress_settings | TIDY) as installation:
        yield installation
        log = installation.services[0].log.read_text()
        assert "Traceback" not in log, log
        assert "canary" not in log


@pytest.fixture
def vaults(connected):
    with official_client(connected) as client:
        yield client.beta.vaults


@pytest.fixture
def box(connected, chat, outside):
    """Makes a session that holds these credentials and, by default, may reach the API and the other host."""

    def start(*auths, networking=None, script=(), on=connected, session=None, **agent):
        fields, routes = vault_with(on, *auths)
        made = chat(script, on, networking=networking or limited(API, OTHER), session=fields | (session or {}), **agent)
        made.credentials = routes
        return made

    return start


@pytest.fixture
def hashicorp(stack, tmp_path):
    assert shutil.which("vault"), "scripts/test provides Vault"
    address, token = f"127.0.0.1:{free_port()}", secrets.token_hex()
    command = [
        "vault",
        "server",
        "-dev",
        "-dev-no-store-token",
        f"-dev-listen-address={address}",
        f"-dev-root-token-id={token}",
    ]
    server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
    stack.callback(server.kill)
    client = hvac.Client(f"http://{address}", token)
    stack.callback(client.adapter.close)

    def is_ready():
        with suppress(OSError, hvac.exceptions.VaultError):
            return client.secrets.kv.v2.read_configuration()

    eventually(is_ready)
    return client
