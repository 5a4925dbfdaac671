"""The named queries of `sql/`, and its migrations."""

import re
from importlib.resources import files

_FOLDER = files("wakeful_session") / "sql"

MIGRATIONS = _FOLDER / "migrations"

SQL = {
    name: query
    for file in _FOLDER.iterdir()
    if file.is_file()
    for name, query in re.findall(r"^-- name: (\w+)\n(.*?);$", file.read_text(), re.MULTILINE | re.DOTALL)
}
