"""`wakeful generate-secrets`. Each secret stands alone, so that a service is given only those that it needs."""

import asyncio
import functools
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from wakeful.kubernetes import Objects
from wakeful.settings import new_secret, save_once
from wakeful.tasks import until_available


def generate(folder: Path | None, postgres_host: str | None) -> None:
    if not folder:
        return asyncio.run(_as_objects(postgres_host))
    for name, variable, value in _fresh(postgres_host):
        (folder / name).mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            save_once(folder / name / variable, value, mode=0o444)  # Only the containers that mount it can get there.
    return None


async def _as_objects(postgres_host: str | None) -> None:
    objects = Objects("secrets")
    for name, variable, value in _fresh(postgres_host):
        secret = {"metadata": {"name": name}, "stringData": {variable: value}}
        is_new = await until_available(functools.partial(objects.create, secret), warn_after=0)
        print(f"The Secret {name} {'was made' if is_new else 'exists'}.")
    await objects.close()


def _fresh(postgres_host: str | None) -> Iterator[tuple[str, str, str]]:
    for name in ("api-key", "internal-token", "encryption-key"):
        yield name, f"WAKEFUL_{name.upper().replace('-', '_')}", new_secret()
    if postgres_host:
        rest = f"{postgres_host}/wakeful?sslmode=disable"
        yield "database", "WAKEFUL_DATABASE_URL", f"postgresql://wakeful:{new_secret()}@{rest}"
        yield "vault-database", "WAKEFUL_VAULT_DATABASE_URL", f"postgresql://wakeful_vault:{new_secret()}@{rest}"
