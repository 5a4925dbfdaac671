"""Reading the front matter of a `SKILL.md`."""

import re

import yaml

MAX_FRONT_MATTER = 16_384

_FRONT_MATTER = re.compile(r"\ufeff?\s*---[ \t]*\r?\n(.*?)^---\s*$", re.DOTALL | re.MULTILINE)
_NAME = re.compile(r"[a-z0-9-]{1,64}")


def name_and_description(text: str, folder: str) -> tuple[str, str]:
    """Without a `name`, that of its folder counts. Raises ValueError, naming the cause."""
    if not (found := _FRONT_MATTER.match(text[:MAX_FRONT_MATTER])):
        raise ValueError("SKILL.md must begin with front matter, between two lines of `---`")
    try:
        fields = yaml.load(found[1], yaml.BaseLoader)  # Every value stays text.
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:  # The last two: a bad `\U` escape.
        raise ValueError(f"the front matter of SKILL.md is not YAML: {' '.join(str(error).split())[:300]}") from None
    name, description = (
        (fields.get("name", folder), fields.get("description")) if isinstance(fields, dict) else ("", "")
    )
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise ValueError("the `name` in SKILL.md must have 1 to 64 lower-case letters, digits and hyphens")
    if not (isinstance(description, str) and 0 < len(description.strip()) <= 1024):
        raise ValueError("the `description` in SKILL.md must have 1 to 1,024 characters")
    return name, description.strip().encode(errors="replace").decode()
