"""`wakeful rotate-encryption-key`."""

import os
import tempfile

from wakeful.errors import SetupError
from wakeful.settings import Settings, load_settings, new_secret, sync_folder
from wakeful_cli.compose import vault_database_url
from wakeful_cli.lifetime import run_until_signalled
from wakeful_vault_proxy.service import open_store
from wakeful_vault_proxy.stores.postgres import PostgresStore


def rotate() -> None:
    run_until_signalled(_rotate(load_settings()))


async def _rotate(settings: Settings) -> None:
    async with open_store(settings, vault_database_url(settings)) as (_, store):
        if not isinstance(store, PostgresStore):
            raise SetupError("Secrets are kept in HashiCorp Vault, which rotates its own keys.")
        if not settings.encryption_key:
            _add_key(settings)
        place = "WAKEFUL_ENCRYPTION_KEY" if settings.encryption_key else settings.data_dir / "encryption_key"
        print(f"Moved {await store.rewrap()} secrets to the first key in {place}.")
        print("Only older backups of the database need the keys after it.")


def _add_key(settings: Settings) -> None:
    saved = settings.data_dir / "encryption_key"
    if not (older := settings.secret("encryption_key")):
        raise SetupError(f"There is no {saved}. Run this with the vault proxy's settings.")
    with tempfile.NamedTemporaryFile("w", dir=settings.data_dir, delete=False) as draft:
        draft.write(f"{new_secret()}\n{older}\n")
        draft.flush()
        os.fsync(draft.fileno())
    os.replace(draft.name, saved)
    sync_folder(settings.data_dir)
