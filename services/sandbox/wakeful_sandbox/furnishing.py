"""Gives a hand its variables, its way out, its files and its repositories, and words what went wrong."""

import functools
import re

from wakeful import handoff
from wakeful.contracts.hands import Origin, Recipe
from wakeful.contracts.session import Repository
from wakeful.contracts.vault_proxy import SandboxSetup
from wakeful.events import error_object
from wakeful.jsontext import Json
from wakeful_sandbox.answers import CloneFailure, SetUp
from wakeful_sandbox.backends import Limits
from wakeful_sandbox.hand.splice import splice
from wakeful_sandbox.hand.wire import Stream
from wakeful_sandbox.link import Handler

# Git gives no status but in its words. The first that matches wins.
_CAUSES = {
    "repository_authentication_error": r"Authentication failed|could not read Username|error: 401",
    "repository_forbidden_error": r"error: 403",
    "repository_not_found_error": r"not found|error: 404",
}


def surroundings(setup: SandboxSetup, recipe: Recipe, limits: Limits) -> Json:
    """The part of a request that says what commands find around them."""
    return {
        "certificates": setup.certificates,
        "mirrors": setup.mirrors,
        "variables": recipe.env | setup.placeholders,
        "disk_bytes": limits.disk_mb * 2**20,
        "repositories": setup.repositories,
    }


def way_out(egress: handoff.Connect[Origin], origin: Origin) -> Handler:
    """The origin comes from the wire, so nothing in a box can pass for another."""
    return functools.partial(_carry, egress, origin)


def errors_of(setup: SandboxSetup, answer: SetUp) -> list[Json]:
    outcomes = zip(setup.repositories, answer.failures, strict=False)
    errors = setup.errors + [_clone_error(repository, failure) for repository, failure in outcomes if failure]
    if answer.unrestored:
        names = listed(answer.unrestored, answer.unrestored_count)
        errors.append(error_object("unknown_error", f"These files could not be restored: {names}."))
    return errors


def listed(first: list[str], count: int) -> str:
    return ", ".join(first) + (f" and {count - len(first):,} more" if count > len(first) else "")


async def _carry(egress: handoff.Connect[Origin], origin: Origin, stream: Stream) -> None:
    await splice(stream, *await egress(origin))


def _clone_error(repository: Repository, failure: CloneFailure) -> Json:
    causes = (kind for kind, words in _CAUSES.items() if failure.step == "clone" and re.search(words, failure.message))
    message = (
        f"{repository.url} is not in {repository.mount_path}, because its {failure.step} failed: {failure.message}"
    )
    return error_object(next(causes, f"repository_{failure.step}_error"), message, repository_url=repository.url)
