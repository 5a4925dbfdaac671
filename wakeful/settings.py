"""The `WAKEFUL_*` variables, and the secrets that are generated when they are not set."""

import os
import re
import secrets
import tempfile
from contextlib import suppress
from enum import StrEnum, auto
from pathlib import Path
from typing import Any, Literal, TypeVar

from platformdirs import user_data_path
from pydantic import Field, FilePath, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError

from wakeful.errors import SetupError
from wakeful.hosts import PACKAGE_MANAGERS, host_and_port

SecretName = Literal["api_key", "internal_token", "encryption_key"]
_SchedulingField = Literal[
    "affinity", "imagePullSecrets", "nodeSelector", "priorityClassName", "tolerations", "topologySpreadConstraints"
]

_Kind = TypeVar("_Kind", bound="LogSettings")

# Marks Wakeful's own secrets, so that one is never sent to the model provider by mistake.
SECRET_PREFIX = "wk_"

MIN_COMPACT_AT_TOKENS = 2000

NO_MODEL_KEY = "There is no model key: set ANTHROPIC_API_KEY or WAKEFUL_MODEL_API_KEY, and start again."


class ModelFeature(StrEnum):
    """A part of the Messages API that some providers lack."""

    AUTO_CACHE = auto()
    BETAS = auto()
    CACHE_CONTROL = auto()
    COMPACTION = auto()
    DOCUMENTS = auto()
    EFFORT = auto()
    IMAGES = auto()
    INFERENCE_GEO = auto()
    SEARCH_RESULTS = auto()
    SPEED = auto()
    THINKING = auto()
    URL_SOURCES = auto()
    WEB_SEARCH = auto()


def new_secret() -> str:
    return f"{SECRET_PREFIX}{secrets.token_urlsafe(32)}"


def sync_folder(folder: Path) -> None:
    """A key must be on disk, name and all, before the database holds anything that needs it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def save_once(file: Path, secret: str, mode: int = 0o600) -> None:
    """Whole or not at all. Raises FileExistsError."""
    with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft:
        print(secret, file=draft, flush=True)
        os.fchmod(draft.fileno(), mode)
        os.fsync(draft.fileno())
        try:
            os.link(draft.name, file)
        finally:
            sync_folder(file.parent)


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _pairs(text: str) -> dict[str, str]:
    return {name: value for name, _, value in (pair.partition("=") for pair in _words(text))}


def _switches(text: str) -> dict[str, bool]:
    return {word.lstrip("+-"): not word.startswith("-") for word in _words(text)}


class LogSettings(BaseSettings):
    """Read first, so that a fault in any other setting is reported in the right format."""

    model_config = SettingsConfigDict(env_prefix="WAKEFUL_", env_ignore_empty=True, str_strip_whitespace=True)

    log_format: Literal["text", "json"] = "text"

    @field_validator("log_format", "log_level", mode="before", check_fields=False)
    @classmethod
    def _in_any_case(cls, word: str) -> str:
        return word.strip().lower()


class Settings(LogSettings):
    data_dir: Path = Field(default_factory=lambda: user_data_path("wakeful"))
    database_url: SecretStr | None = None
    api_key: SecretStr | None = None
    internal_token: SecretStr | None = None
    url: str = "http://127.0.0.1:8420"
    preview_domain: str | None = None
    session_url: str | None = None
    sandbox_url: str | None = None
    vault_proxy_url: str | None = None
    advertise_url: str | None = None
    drain_seconds: float = Field(default=0, ge=0, le=3600)
    blob_url: str | None = None
    blob_grace_days: float = Field(default=7, ge=1, le=36_500)
    sandbox: str = "auto"
    sandbox_cpus: float = Field(default=4, ge=0.1)
    sandbox_memory_mb: int = Field(default=8192, ge=64)
    sandbox_processes: int = Field(default=4096, ge=32)
    sandbox_disk_mb: int = Field(default=10_240, ge=16)
    sandbox_idle_seconds: float = Field(default=900, gt=0)
    sandbox_silence_seconds: float = Field(default=300, gt=0)
    sandbox_pool: int = Field(default=2, ge=0)
    checkpoint_mb: int = Field(default=10_240, ge=1)
    checkpoint_files: int = Field(default=300_000, ge=1)
    checkpoint_history_mb: int = Field(default=102_400, ge=1)
    import_mb: int = Field(default=10_240, ge=1)
    docker_image: str | None = None
    docker_file: FilePath | None = None
    docker_base_image: str = "debian:bookworm-slim"
    docker_build_network: str | None = None
    docker_runtime: str | None = None
    docker_allowed_images: str = "docker.io/* ghcr.io/* quay.io/* mcr.microsoft.com/* public.ecr.aws/*"
    kubernetes_image: str | None = None
    kubernetes_namespace: str = "wakeful-sandboxes"
    kubernetes_runtime_class: str | None = None
    kubernetes_request_cpus: float = Field(default=0.05, ge=0.001)
    kubernetes_request_memory_mb: int = Field(default=256, ge=1)
    kubernetes_scheduling: dict[_SchedulingField, Any] = {}
    kubernetes_start_seconds: float = Field(default=600, gt=0)
    kubernetes_probe_port: int = Field(default=8422, ge=0, le=65535)
    package_mirrors: str = ""
    model_provider: Literal["anthropic", "bedrock", "vertex", "foundry", "compatible"] = "anthropic"
    model_api_key: SecretStr | None = None
    model_base_url: str | None = None
    model_ids: str = ""
    model_features: str = ""
    model_max_tokens: int | None = Field(default=None, ge=1)
    model_max_request_bytes: int | None = Field(default=None, ge=1)
    model_attempts: int = Field(default=10, ge=1)
    model_retry_seconds: float = Field(default=1, gt=0)
    model_silence_seconds: float = Field(default=120, gt=0)
    model_stall_seconds: float = Field(default=900, gt=0)
    model_outage_hours: float = Field(default=24, ge=0)
    model_prices: FilePath | None = None
    compact_at_tokens: int = Field(default=150_000, ge=MIN_COMPACT_AT_TOKENS)
    session_budget_usd: float | None = Field(default=None, ge=0.01, le=1e9)
    session_retention_days: float | None = Field(default=None, gt=0, le=36_500)
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    stuck_after_seconds: float = Field(default=1800, gt=0, le=1e9)
    trace_content: bool = False
    egress_allow_private: str = ""
    egress_ca_file: FilePath | None = None
    vault_database_url: SecretStr | None = None
    encryption_key: SecretStr | None = None
    # HashiCorp Vault or OpenBao, in place of Postgres as the store of secrets.
    hashicorp_url: str | None = None
    hashicorp_mount: str = "secret"
    hashicorp_namespace: str | None = None
    hashicorp_ca_file: FilePath | None = None
    hashicorp_token: SecretStr | None = None
    hashicorp_role_id: str | None = None
    hashicorp_secret_id: SecretStr | None = None
    hashicorp_kubernetes_role: str | None = None
    hashicorp_kubernetes_token_file: Path = Path("/var/run/secrets/kubernetes.io/serviceaccount/token")

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, folder: Path) -> Path:
        return folder.expanduser().resolve()

    @field_validator(
        "url", "session_url", "sandbox_url", "vault_proxy_url", "advertise_url", "model_base_url", "hashicorp_url"
    )
    @classmethod
    def _http_url(cls, url: str | None) -> str | None:
        if url:
            host_and_port(url)
        return url and url.rstrip("/")

    @field_validator("preview_domain")
    @classmethod
    def _bare_domain(cls, text: str | None) -> str | None:
        domain = text and text.lower().removeprefix("*.")
        if domain and not re.fullmatch(r"([a-z0-9-]+\.)*[a-z][a-z0-9-]*(:\d{1,5})?", domain):
            raise ValueError("write a domain such as preview.example.net, with no scheme or path")
        return domain

    @field_validator("blob_url")
    @classmethod
    def _object_store(cls, url: str | None) -> str | None:
        if url and not re.fullmatch(r"((s3|gs|az)://[\w.-]+(/[^?#]*)?|file:///[^?#]+)", url):
            raise ValueError("write s3://BUCKET/PREFIX, the same with gs:// or az://, or file:///FOLDER")
        return url

    @field_validator("package_mirrors")
    @classmethod
    def _known_mirrors(cls, text: str) -> str:
        for manager, url in _pairs(text).items():
            if manager not in PACKAGE_MANAGERS:
                raise ValueError(f"write MANAGER=URL, where MANAGER is one of {', '.join(PACKAGE_MANAGERS)}")
            host_and_port(url)
        return text

    @field_validator("model_ids")
    @classmethod
    def _whole_pairs(cls, text: str) -> str:
        if not all(name and value and (name == "*" or "*" not in name) for name, value in _pairs(text).items()):
            raise ValueError("write ID=PROVIDER_ID, where ID is the model id of an agent, or * for all others")
        return text

    @field_validator("model_features")
    @classmethod
    def _known_features(cls, text: str) -> str:
        if _switches(text).keys() - set(ModelFeature):
            raise ValueError(f"write +NAME or -NAME, where NAME is one of {', '.join(ModelFeature)}")
        return text

    def mirrors(self) -> dict[str, str]:
        return _pairs(self.package_mirrors)

    def model_id_map(self) -> dict[str, str]:
        return _pairs(self.model_ids)

    def features_of_model(self, defaults: frozenset[ModelFeature]) -> frozenset[ModelFeature]:
        switches = _switches(self.model_features)
        return frozenset(feature for feature in ModelFeature if switches.get(feature, feature in defaults))

    def lacks_model_key(self) -> bool:
        """Clouds have credentials of their own, and a compatible server may need none."""
        return self.model_provider == "anthropic" and not self.model_key()

    def model_key(self) -> str | None:
        if self.model_api_key:
            return self.model_api_key.get_secret_value().strip()
        if self.model_provider != "anthropic":  # Anthropic's key is for no one else.
            return None
        # Clients of Wakeful put its key in this same variable.
        key = os.environ.get("ANTHROPIC_API_KEY", "").strip()
        return None if key.startswith(SECRET_PREFIX) or key == self.secret("api_key") else key or None

    def secret(self, name: SecretName) -> str | None:
        configured: SecretStr | None = getattr(self, name)
        if configured:
            return configured.get_secret_value().strip()
        saved = self.data_dir / name
        return saved.read_text().strip() if saved.exists() else None

    def ensure_secret(self, name: SecretName) -> str:
        if secret := self.secret(name):
            return secret
        saved = self.data_dir / name
        try:
            self.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):  # Of services that start together, the first one wins.
                save_once(saved, new_secret())
        except OSError as error:  # As in a container, whose secret was not mounted.
            raise SetupError(
                f"WAKEFUL_{name.upper()} is not set, and none can be saved in {self.data_dir}: {error.strerror}. "
                "Set it, or check WAKEFUL_DATA_DIR."
            ) from None
        if not (secret := self.secret(name)):
            raise SetupError(f"{saved} is empty. Delete it to have a new one generated.")
        return secret


def _secret_folders() -> list[Path] | None:
    """A file in one of them is named as a variable, and holds its value. Each mounted secret is a folder."""
    if not (root := os.environ.get("WAKEFUL_SECRETS_DIR")):
        return None
    if not Path(root).is_dir():
        raise SetupError(f"WAKEFUL_SECRETS_DIR is not valid: {root} is not a folder.")
    return [Path(root), *(each for each in sorted(Path(root).iterdir()) if each.is_dir())]


def load_settings() -> Settings:
    return load(Settings)


def load(kind: type[_Kind]) -> _Kind:
    try:
        return kind(_secrets_dir=_secret_folders())  # type: ignore[call-arg]
    except SettingsError as invalid:
        field = str(invalid).split('"')[1]
        raise SetupError(f"WAKEFUL_{field.upper()} is not valid: {invalid.__cause__}.") from None
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        cause = problem["msg"].removeprefix("Value error, ")
        raise SetupError(f"WAKEFUL_{str(problem['loc'][0]).upper()} is not valid: {cause}.") from None
