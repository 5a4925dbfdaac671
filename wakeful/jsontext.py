"""JSON as Wakeful stores it: compact UTF-8, key order kept, no unpaired surrogates."""

import math
import re
from typing import Any

import msgspec

Json = dict[str, Any]

MAX_DEPTH = 100

dumps = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode

# Escaped backslashes and whole pairs are matched first, so that only a lone half is captured.
_ESCAPES = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)


def loads(data: bytes) -> Any:
    """Raises ValueError. An unpaired surrogate, which UTF-8 cannot hold, becomes U+FFFD."""
    try:
        return _decode(data)
    except RecursionError:
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep") from None
    except msgspec.DecodeError:
        repaired = _ESCAPES.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], data)
        if repaired == data:
            raise
        return loads(repaired)


def loads_untrusted(data: bytes, max_values: float = math.inf) -> Any:
    """Like `loads`, and refuses nesting that could overflow the stack of whoever reads it later."""
    value = loads(data)
    level, values = [value] if isinstance(value, dict | list) else [], 0
    for _ in range(MAX_DEPTH):
        if not level:
            return value
        values += sum(map(len, level))
        if values > max_values:
            raise ValueError(f"it has more than {max_values:,} values")
        children = (child for parent in level for child in (parent.values() if isinstance(parent, dict) else parent))
        level = [child for child in children if isinstance(child, dict | list)]
    if level:
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep")
    return value
