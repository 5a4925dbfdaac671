"""Makes an installation large quickly, by copying rows that it wrote itself."""

from tests.support import sql
from wakeful_session.queries import SQL

# The triggers on events only queue webhooks, and there is no endpoint.
_WITHOUT_TRIGGERS = "SET LOCAL session_replication_role = replica"
_BODY = "convert_from(body, 'UTF8')"


def copy_session(wakeful, session_id, copies):
    """Each copy has its log and its hand, and is a second older than the one before."""
    key = _row(wakeful, session_id)["key"]
    made = f"(SELECT key AS copy FROM sessions WHERE id ^@ '{session_id}x') AS copies"
    earlier = {name: f"{name} - copy * interval '1 s'" for name in ("created_at", "updated_at", "status_at")}
    renamed = {"id": "id || 'x' || copy", "thread_id": "thread_id || 'x' || copy"}
    numbers = f"generate_series(1, {copies}) AS copy"
    _run(
        wakeful,
        _copying(wakeful, "sessions", f"sessions, {numbers} WHERE key = {key}", **renamed, **earlier),
        _copying(wakeful, "hands", f"hands, {made} WHERE holder = {key}", id=renamed["id"], holder="copy"),
        _WITHOUT_TRIGGERS,
        _copying(
            wakeful,
            "events",
            f"events, {made} WHERE session = {key} ORDER BY copy, position",
            session="copy",
            id=_with_new_ids("id"),
            body=_as_body(_with_new_ids(_BODY)),
        ),
    )


def repeat_end_of_log(wakeful, session_id, start, copies):
    """The events from `start` on must be one whole context, with its summary and the snapshot that follows it."""
    session = _row(wakeful, session_id)
    key, size = session["key"], session["length"] - start
    moved = rf"""regexp_replace(
        {_BODY}, 'start":\d+', 'start":' || substring({_BODY} FROM 'start":(\d+)')::bigint + copy * {size}
    )"""
    body = f"CASE WHEN type IN ('context.summary', 'state.snapshot') THEN {moved} ELSE {_BODY} END"
    microsecond, last_at = "interval '1 microsecond'", f"'{session['updated_at']}'::timestamptz"
    _run(
        wakeful,
        _WITHOUT_TRIGGERS,
        f"""CREATE TEMPORARY TABLE context ON COMMIT DROP AS
            SELECT * FROM events WHERE session = {key} AND position >= {start} ORDER BY position""",
        _copying(
            wakeful,
            "events",
            # In the order of their positions, as appends would have stored them, without a sort.
            f"generate_series(1, {copies}) AS copy, LATERAL (SELECT * FROM context WHERE copy > 0 OFFSET 0) AS each",
            position=f"position + copy * {size}",
            processed_at=f"{last_at} + (position - {start} + 1 + (copy - 1) * {size}) * {microsecond}",
            id=_with_new_ids("id"),
            body=_as_body(_with_new_ids(body)),
        ),
        f"""UPDATE sessions SET length = length + {copies * size},
            updated_at = updated_at + {copies * size} * {microsecond} WHERE key = {key}""",
    )


def settle(wakeful):
    """Does now what would soon happen by itself, in the middle of a measurement."""
    sql(wakeful, SQL["merge_session_counts"], 1)
    sql(wakeful, "VACUUM ANALYZE")
    sql(wakeful, "CHECKPOINT")


def _as_body(text):
    return f"convert_to({text}, 'UTF8')"


def _with_new_ids(text):
    return f"replace({text}, 'sevt_01', 'sevt_' || copy || 'x')"


def _row(wakeful, session_id):
    return sql(wakeful, "SELECT * FROM sessions WHERE id = $1", session_id)[0]


def _copying(wakeful, table, source, **changed):
    query = "SELECT attname FROM pg_attribute WHERE attrelid = $1::text::regclass AND attnum > 0 AND NOT attisdropped"
    columns = [name for (name,) in sql(wakeful, f"{query} AND attidentity = '' AND attgenerated = ''", table)]
    values = (changed.get(name, name) for name in columns)
    return f"INSERT INTO {table} ({', '.join(columns)}) SELECT {', '.join(values)} FROM {source}"


def _run(wakeful, *statements):
    sql(wakeful, f"DO $$ BEGIN {'; '.join(statements)}; END $$")
