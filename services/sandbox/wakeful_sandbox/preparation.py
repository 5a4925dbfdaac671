"""Gives a hand its placeholders, certificates and repositories, and words what went wrong."""

import re
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from wakeful.contracts.session import Repository
from wakeful.contracts.vault_proxy import SandboxSetup
from wakeful.events import error_object
from wakeful.jsontext import Json
from wakeful_sandbox.link import Link

# Git gives no status but in its words. The first that matches wins.
_CAUSES = {
    "repository_authentication_error": r"Authentication failed|could not read Username|error: 401",
    "repository_forbidden_error": r"error: 403",
    "repository_not_found_error": r"not found|error: 404",
}


class _CloneFailure(Struct):
    step: Literal["clone", "checkout"]
    message: Annotated[str, Meta(max_length=2000)]


class _Answer(Struct):
    failures: list[_CloneFailure | None]


async def set_up(link: Link, setup: SandboxSetup) -> list[Json]:
    """Returns the errors to show. Raises as `Link.ask` does."""
    answer = await link.ask({"op": "setup", **msgspec.to_builtins(setup)}, _Answer)
    outcomes = zip(setup.repositories, answer.failures, strict=True)
    return setup.errors + [_error(repository, failure) for repository, failure in outcomes if failure]


def _error(repository: Repository, failure: _CloneFailure) -> Json:
    causes = (kind for kind, words in _CAUSES.items() if failure.step == "clone" and re.search(words, failure.message))
    message = (
        f"{repository.url} is not in {repository.mount_path}, because its {failure.step} failed: {failure.message}"
    )
    return error_object(next(causes, f"repository_{failure.step}_error"), message, repository_url=repository.url)
