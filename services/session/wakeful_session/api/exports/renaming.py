"""New ids for those in a file, so that none collides with an object of this server or leads to one."""

import hmac
import os


class Renaming:
    """Gives the same id each time, and keeps no table. What the file only mentions gets an id that names nothing."""

    def __init__(self) -> None:
        self._key = os.urandom(32)

    def __call__(self, prefix: str, old: str) -> str:
        return f"{prefix}_01{hmac.digest(self._key, old.encode(), 'sha256').hex()[:22]}"
