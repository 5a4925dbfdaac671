"""What we say to the model, which is kept in `prompts/`."""

import functools
import tomllib
from importlib.resources import files

from wakeful.jsontext import Json
from wakeful.toolset import options

_PROMPTS = files("wakeful_harness") / "prompts"

TOOLS = tomllib.loads((_PROMPTS / "tools.toml").read_text())


@functools.cache
def text(name: str) -> str:
    return (_PROMPTS / f"{name}.md").read_text().strip()


def of_role(agent: Json, role: str) -> str:
    """These have no placeholders, so that an agent's own can be any text."""
    return str(options(agent).get("prompts", {}).get(role) or text(f"roles/{role}"))
