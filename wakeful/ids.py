"""Ids in the hosted API's shape: a prefix, `01`, and 22 random alphanumerics."""

import os
import string

_ALPHANUMERIC = (string.ascii_letters + string.digits).encode()
_TO_ALPHANUMERIC = bytes(_ALPHANUMERIC[byte % len(_ALPHANUMERIC)] for byte in range(256))


def new_id(prefix: str) -> str:
    return f"{prefix}_01{os.urandom(22).translate(_TO_ALPHANUMERIC).decode()}"
