import asyncio
import os
import subprocess
import sys
import time
from contextlib import AsyncExitStack, closing

import asyncpg
import jwt
import pytest
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support import database_url as embedded_url
from tests.support import sql
from tests.vault.conftest import variable
from tests.vault.outside import API
from wakeful.errors import SetupError, Unavailable
from wakeful.settings import Settings
from wakeful.testing import Installation
from wakeful_vault_proxy.secrets import ROOT, Secrets
from wakeful_vault_proxy.service import open_store
from wakeful_vault_proxy.stores.hashicorp import HashiCorpStore

pytestmark = pytest.mark.slow

POLICY = 'path "secret/+/wakeful/*" { capabilities = ["create", "read", "update", "delete", "list"] }'


@pytest.fixture
async def opened(database_url, tmp_path):
    async with AsyncExitStack() as stack:
        yield lambda **settings: stack.enter_async_context(
            open_store(Settings(data_dir=tmp_path, **settings), database_url)
        )


@pytest.mark.parametrize("kind", ["postgres", "hashicorp"])
async def test_the_contract(opened, request, kind):
    vault = kind == "hashicorp" and request.getfixturevalue("hashicorp")
    _, store = await opened(**{"hashicorp_url": vault.url, "hashicorp_token": vault.token} if vault else {})
    await store.maintain()
    assert (await store.get("one/a"), await store.names("one")) == (None, [])
    for path, value in (("one/a", "old"), ("one/a", "é\0\n"), ("one/b", "b"), ("one-more/c", "c")):
        await store.put(path, {"token": value})
    assert (await store.get("one/a"), sorted(await store.names("one"))) == ({"token": "é\0\n"}, ["a", "b"])
    if vault:
        assert len(vault.secrets.kv.v2.read_secret_metadata("wakeful/one/a")["data"]["versions"]) == 1
    for _ in range(2):
        await store.delete("one/a")
    assert (await store.get("one/a"), await store.names("one")) == (None, ["b"])


async def test_a_row_copied_over_another_opens_nothing(opened):
    database, store = await opened()
    await store.put("i/theirs", {"token": "canary"})
    await database.fetch("UPDATE vault.secrets SET path = 'i/mine'")
    with pytest.raises(InvalidTag):
        await store.get("i/mine")


async def test_the_sweep_takes_only_what_stays_unwanted_and_only_its_own(opened):
    class Sessions:
        async def still_wanted(self, ids):
            return wanted

    database, store = await opened()
    for path in ("ours/kept", "ours/committing", "ours/orphan", f"ours/{ROOT}", "theirs/orphan"):
        await store.put(path, {"token": "x"})
    secrets = Secrets(store, database, "ours")
    for wanted in (["kept"], ["kept", "committing"]):  # noqa: B007
        await secrets.sweep(Sessions())
    assert (sorted(await store.names("ours")), await store.names("theirs")) == (
        ["committing", "kept", ROOT],
        ["orphan"],
    )


def test_the_encryption_key_rotates_under_a_running_server_and_the_old_one_can_go(model, egress_settings, box, outside):
    with Installation(model.url, settings=egress_settings) as wakeful:
        session = box(variable("canary-1"), on=wakeful)
        key_file = wakeful.data_dir / "encryption_key"
        old_key = key_file.read_text()
        environment = os.environ | {"WAKEFUL_DATA_DIR": str(wakeful.data_dir)}
        said = subprocess.check_output([sys.executable, "-m", "wakeful_cli", "rotate-encryption-key"], env=environment)
        assert (said[:15], key_file.stat().st_mode & 0o777) == (b"Moved 2 secrets", 0o600)
        key_file.write_text(key_file.read_text().removesuffix(old_key))
        session.bash(f'curl -sS -H "Authorization: $KEY" {outside.urls[API]}/echo')
        assert outside.requests[-1][2]["Authorization"] == "canary-1"

        (service,) = wakeful.services
        service.stop()
        key_file.write_text(old_key)
        service.start()
        with pytest.raises(SetupError, match="encryption key that is missing"):
            service.wait_until_ready()


def test_the_proxys_role_cannot_read_the_log(connected):
    async def read():
        connection = await asyncpg.connect(embedded_url(connected).replace("wakeful@", "wakeful_vault@"))
        try:
            await connection.fetch("SELECT FROM public.events")
        finally:
            await connection.close()

    assert sql(connected, "SELECT FROM pg_stat_activity WHERE usename = 'wakeful_vault'")
    with pytest.raises(asyncpg.InsufficientPrivilegeError):
        asyncio.run(read())


async def keeps_working_for(seconds, vault, **login):
    with closing(HashiCorpStore(Settings(hashicorp_url=vault.url, **login))) as store:
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            await store.maintain()
            await store.put("i/a", {"token": "x"})
            await asyncio.sleep(0.2)
        assert await store.get("i/a") == {"token": "x"}


async def test_a_short_lived_token_is_renewed_and_one_that_is_refused_says_so(hashicorp):
    hashicorp.sys.create_or_update_policy("wakeful", POLICY)
    token = hashicorp.auth.token.create(policies=["wakeful"], ttl="3s")["auth"]["client_token"]
    await keeps_working_for(5, hashicorp, hashicorp_token=token)
    hashicorp.auth.token.revoke(token)
    with pytest.raises(Unavailable, match="permission denied"):
        await keeps_working_for(1, hashicorp, hashicorp_token=token)


async def test_an_approle_logs_in_again_when_its_token_can_be_renewed_no_more(hashicorp):
    hashicorp.sys.create_or_update_policy("wakeful", POLICY)
    hashicorp.sys.enable_auth_method("approle")
    approle = hashicorp.auth.approle
    approle.create_or_update_approle("proxy", token_policies=["wakeful"], token_ttl="2s", token_max_ttl="3s")
    role_id, secret_id = (
        approle.read_role_id("proxy")["data"]["role_id"],
        approle.generate_secret_id("proxy")["data"]["secret_id"],
    )
    await keeps_working_for(5, hashicorp, hashicorp_role_id=role_id, hashicorp_secret_id=secret_id)


async def test_a_service_account_logs_in(hashicorp, outside, tmp_path):
    """Vault is real. The cluster that it asks about the token is a stand-in."""
    hashicorp.sys.create_or_update_policy("wakeful", POLICY)
    hashicorp.sys.enable_auth_method("kubernetes")
    cluster = {
        "kubernetes_host": outside.urls[API],
        "kubernetes_ca_cert": outside.ca_file.read_text(),
        "disable_local_ca_jwt": True,
    }
    hashicorp.write_data("auth/kubernetes/config", data=cluster)
    hashicorp.auth.kubernetes.create_role("proxy", ["proxy"], ["wakeful"], policies=["wakeful"])
    claims = {
        "kubernetes.io": {"namespace": "wakeful", "serviceaccount": {"name": "proxy", "uid": "1"}},
        "iat": int(time.time()),
        "exp": int(time.time()) + 600,
    }
    (tmp_path / "token").write_text(jwt.encode(claims, ec.generate_private_key(ec.SECP256R1()), "ES256"))
    await keeps_working_for(
        0.1, hashicorp, hashicorp_kubernetes_role="proxy", hashicorp_kubernetes_token_file=tmp_path / "token"
    )
    assert "tokenreviews" in outside.requests[0][1]
