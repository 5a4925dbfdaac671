"""A copy of a database may be served beside the original, so it must not touch the original's boxes and objects."""

import logging

from wakeful.database import Database
from wakeful_session.queries import SQL

logger = logging.getLogger(__name__)


async def part_from_original(database: Database) -> None:
    """Does nothing unless this is the first start on a copy."""
    if original := await database.fetchval(SQL["part_from_original"]):
        logger.warning(
            "This database is a copy, so its sessions go on in new sandboxes. It leaves alone the original's, labelled "
            "%s, and the folder of that name in an object store. If the original is gone, they are yours to remove.",
            original,
        )
