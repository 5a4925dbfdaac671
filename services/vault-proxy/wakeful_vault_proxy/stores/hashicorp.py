"""HashiCorp Vault or OpenBao, through its KV version 2 engine."""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import hvac
from hvac.exceptions import Forbidden, InvalidPath, VaultError

from wakeful.errors import SetupError, Unavailable
from wakeful.settings import Settings
from wakeful_vault_proxy.stores import Secret


class HashiCorpStore:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._logs_in = bool(settings.hashicorp_role_id or settings.hashicorp_kubernetes_role)
        if not (self._logs_in or settings.hashicorp_token):
            raise SetupError(
                "Set WAKEFUL_HASHICORP_TOKEN, WAKEFUL_HASHICORP_ROLE_ID or WAKEFUL_HASHICORP_KUBERNETES_ROLE."
            )
        self._client = hvac.Client(
            url=settings.hashicorp_url,
            # Given None, hvac would use any token that it finds in the environment or the home folder.
            token=settings.hashicorp_token.get_secret_value().strip() if settings.hashicorp_token else "",
            namespace=settings.hashicorp_namespace,
            verify=str(settings.hashicorp_ca_file) if settings.hashicorp_ca_file else True,
            timeout=10,
        )
        self._kv = self._client.secrets.kv.v2
        self._renew_at = 0.0

    async def get(self, path: str) -> Secret | None:
        found = await self._call(self._kv.read_secret_version, path, raise_on_deleted_version=True)
        return found and dict(found["data"]["data"])

    async def put(self, path: str, secret: Secret) -> None:
        await self._call(self._kv.update_metadata, path, max_versions=1)  # A rotated secret must not linger.
        if not await self._call(self._kv.create_or_update_secret, path, secret=secret):
            raise SetupError(f"Vault has no KV version 2 engine at {self._settings.hashicorp_mount}/.")

    async def delete(self, path: str) -> None:
        await self._call(self._kv.delete_metadata_and_all_versions, path)

    async def names(self, folder: str) -> list[str]:
        found = await self._call(self._kv.list_secrets, folder)
        return list(found["data"]["keys"]) if found else []

    async def maintain(self) -> None:
        if time.monotonic() >= self._renew_at:
            await self._in_thread(self._renew)

    def close(self) -> None:
        self._client.adapter.close()

    async def _call(self, method: Callable[..., Any], path: str, **options: object) -> Any:
        """None for a path that does not exist."""

        def attempt() -> Any:
            with suppress(InvalidPath):
                return method(path=f"wakeful/{path}", mount_point=self._settings.hashicorp_mount, **options)
            return None

        def logged_in() -> Any:
            if self._logs_in:
                with suppress(Forbidden):  # The token may have been revoked, or outlived by an outage.
                    return attempt()
                self._log_in()
            return attempt()

        return await self._in_thread(logged_in)

    async def _in_thread(self, job: Callable[[], Any]) -> Any:
        try:
            return await asyncio.to_thread(job)
        except (VaultError, OSError) as error:
            said = "; ".join(error.errors or ()) if isinstance(error, VaultError) else ""
            cause = " ".join(f"{type(error).__name__} {said}".split())
            raise Unavailable(f"Vault at {self._settings.hashicorp_url} cannot be used ({cause}).") from None

    def _renew(self) -> None:
        """At half of the token's life. Near its maximum age renewals shrink or fail, and then we log in anew."""
        tokens = self._client.auth.token
        try:
            token = tokens.lookup_self()["data"]
            if token["expire_time"] is None:
                self._renew_at = math.inf
                return
            seconds = tokens.renew_self()["auth"]["lease_duration"] if token["renewable"] else token["ttl"]
            is_running_out = seconds < token["creation_ttl"] / 2
        except VaultError:
            if not self._logs_in:
                raise
            is_running_out = True
        if is_running_out and self._logs_in:
            seconds = self._log_in()
        self._renew_at = time.monotonic() + seconds / 2

    def _log_in(self) -> int:
        settings = self._settings
        if settings.hashicorp_role_id:
            secret_id = settings.hashicorp_secret_id.get_secret_value() if settings.hashicorp_secret_id else None
            login = self._client.auth.approle.login(settings.hashicorp_role_id, secret_id)
        else:
            # Read each time, because Kubernetes rotates it.
            jwt = settings.hashicorp_kubernetes_token_file.read_text().strip()
            login = self._client.auth.kubernetes.login(settings.hashicorp_kubernetes_role, jwt)
        return int(login["auth"]["lease_duration"])
