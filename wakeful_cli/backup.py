"""`wakeful backup` and `wakeful restore`, for embedded Postgres. docs/operating.md has the format."""

import asyncio
import os
import tempfile
import zipfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import PIPE
from typing import NamedTuple

import asyncpg

from wakeful.database import open_database
from wakeful.errors import InvalidRequest, SetupError
from wakeful.settings import SecretName, Settings, load_settings, sync_folder
from wakeful_cli.lifetime import run_until_signalled
from wakeful_session import embedded
from wakeful_session.queries import MIGRATIONS

_FORMAT = b"Wakeful backup 1"
_DUMP = "database.dump"
_KEYS: tuple[SecretName, ...] = ("api_key", "encryption_key")
_CHUNK_BYTES = 2**20
_ANALYZE_SECONDS = 3600


class _Saved(NamedTuple):
    needs_store: bool


def backup(file: Path) -> int:
    settings = _embedded_settings()
    if not embedded.has_database(settings.data_dir):
        raise SetupError(f"There is no database in {settings.data_dir}. Check WAKEFUL_DATA_DIR.")
    if file.exists():
        raise InvalidRequest(f"{file} exists already. Choose another name.")
    if not (saved := run_until_signalled(_back_up(settings, file))):
        return 130
    print(f"Wrote {file}. It holds keys and secrets, so keep it as private as {settings.data_dir}.")
    if settings.hashicorp_url or settings.encryption_key:
        apart = "HashiCorp Vault" if settings.hashicorp_url else "WAKEFUL_ENCRYPTION_KEY"
        print(f"It is of no use without {apart}, which is not in it.")
    if saved.needs_store:
        print(
            "Files' content is not in it, but in the store at the server's WAKEFUL_BLOB_URL. What is deleted stays "
            "there for its WAKEFUL_BLOB_GRACE_DAYS. To restore this later than that, copy the store now as well."
        )
    return 0


def restore(file: Path) -> int:
    settings = _embedded_settings()
    if settings.data_dir.exists() and any(each.name != "lost+found" for each in settings.data_dir.iterdir()):
        raise SetupError(f"{settings.data_dir} is not empty. Move it away, or set WAKEFUL_DATA_DIR to a new folder.")
    try:
        with zipfile.ZipFile(file) as archive:
            if archive.comment != _FORMAT:
                raise zipfile.BadZipFile("it is not a backup that this release knows")
            if not run_until_signalled(_restore(archive, settings.data_dir)):
                return 130
    except (zipfile.BadZipFile, KeyError, EOFError) as error:
        raise InvalidRequest(f"{file} cannot be restored: {error}.") from None
    print(f"Restored into {settings.data_dir}. Sessions and schedules go on when you run `wakeful serve`.")
    return 0


def _embedded_settings() -> Settings:
    settings = load_settings()
    if settings.database_url or settings.vault_database_url:
        raise SetupError("This is for embedded Postgres. With a database of your own, use its tools, such as pg_dump.")
    return settings


async def _back_up(settings: Settings, file: Path) -> _Saved:
    try:
        with tempfile.NamedTemporaryFile(dir=file.parent, prefix=".wakeful-backup-", delete=False) as draft:
            try:
                with zipfile.ZipFile(draft, "w") as archive:
                    saved = await _fill(archive, settings)
                draft.flush()
                os.fsync(draft.fileno())
                os.rename(draft.name, file)
            finally:
                Path(draft.name).unlink(missing_ok=True)
        sync_folder(file.parent)
    except OSError as error:
        raise SetupError(f"Cannot write {file}: {error.strerror}.") from None
    return saved


async def _fill(archive: zipfile.ZipFile, settings: Settings) -> _Saved:
    archive.comment = _FORMAT
    async with (
        embedded.running_or_started(settings.data_dir) as url,
        _postgres_tool("pg_dump", url, "--format=custom", "--compress=1") as dump,
    ):
        assert dump.stdout
        with archive.open(_DUMP, "w", force_zip64=True) as member:
            while chunk := await dump.stdout.read(_CHUNK_BYTES):
                member.write(chunk)
        needs_store = await _has_packs(url)
    # After the dump, since a rotation meanwhile adds a key and removes none.
    for name in _KEYS:
        if (saved := settings.data_dir / name).exists():
            archive.write(saved, name)
    return _Saved(needs_store)


async def _has_packs(url: str) -> bool:
    """Our settings cannot tell: a cron job seldom has the server's."""
    connection = await asyncpg.connect(url)
    try:
        return bool(await connection.fetchval("SELECT EXISTS (SELECT FROM packs)"))
    except asyncpg.UndefinedTableError:  # An older release made it.
        return False
    finally:
        await connection.close()


async def _restore(archive: zipfile.ZipFile, data_dir: Path) -> bool:
    """The database is moved into place last, so that a failure leaves nothing that looks like an installation."""
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=data_dir, prefix="restoring-") as folder:
        draft = Path(folder)
        keys = {name: archive.read(name) for name in _KEYS if name in archive.namelist()}
        async with embedded.embedded_postgres(draft) as url:
            await _load(archive, url)
        for name, key in keys.items():
            with open(data_dir / name, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as saved:
                saved.write(key)
                saved.flush()
                os.fsync(saved.fileno())
        (draft / "postgres").rename(data_dir / "postgres")
    sync_folder(data_dir)
    return True


async def _load(archive: zipfile.ZipFile, url: str) -> None:
    async with _postgres_tool("pg_restore", url, "--single-transaction", "--clean", "--if-exists") as loading:
        assert loading.stdin
        # If it has left early, its own complaint says why.
        with archive.open(_DUMP) as member, suppress(ConnectionError, RuntimeError):
            while chunk := member.read(_CHUNK_BYTES):
                loading.stdin.write(chunk)
                await loading.stdin.drain()
    # An older backup names no home, and the migration that adds one takes it for the original.
    async with open_database(url, "public", MIGRATIONS) as database, database.connection() as connection:
        await connection.execute("UPDATE installation SET home = NULL; ANALYZE", timeout=_ANALYZE_SECONDS)


@asynccontextmanager
async def _postgres_tool(name: str, url: str, *options: str) -> AsyncIterator[asyncio.subprocess.Process]:
    command = (embedded.program_path(name), f"--dbname={url}", *options)
    process = await asyncio.create_subprocess_exec(*command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env={"LC_ALL": "C"})
    try:
        yield process
        assert process.stdin
        process.stdin.close()
        _, complaint = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        raise SetupError(complaint.decode(errors="replace").strip()[:1000] or f"{name} was killed.")
