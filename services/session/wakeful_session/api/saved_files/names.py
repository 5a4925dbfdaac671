r"""Paths as clients see them: UTF-8, with `\xff` for any other byte, and `\x5c` for a backslash that looks so."""

import posixpath
import re

_ESCAPE = rb"x(5c|[89a-f][0-9a-f])"


def shown(stored: str) -> str:
    return re.sub(rb"\\(?=%b)" % _ESCAPE, rb"\\x5c", stored.encode("latin-1")).decode(errors="backslashreplace")


def stored(shown: str) -> str:
    raw = re.sub(rb"\\%b" % _ESCAPE, lambda found: bytes([int(found[1], 16)]), shown.encode())
    return posixpath.normpath("/" + raw.decode("latin-1").lstrip("/"))
