-- name: append
-- The only statement that writes the log. With an epoch ($2) it is the lease holder's, and does nothing
-- unless that lease and the revision ($3) are current. Without one, the caller has locked the row.
WITH session AS (
    UPDATE sessions SET
        length = length + cardinality($4::text[]),
        revision = revision + $7::boolean::integer,
        updated_at = greatest(statement_timestamp(), updated_at)
            + cardinality($4::text[]) * interval '1 microsecond',
        active = active + CASE WHEN status = 'running'
            THEN greatest(statement_timestamp() - updated_at, '0') ELSE '0' END,
        status = coalesce($8::text, status),
        stop_reason = CASE WHEN $8::text IS NULL THEN stop_reason ELSE $9::text END,
        open_calls = CASE WHEN cardinality($10::text[]) + cardinality($11::text[]) = 0 THEN open_calls
            ELSE ARRAY(SELECT call FROM unnest(open_calls || $10) AS call WHERE call <> ALL ($11)) END,
        input_tokens = input_tokens + ($12::bigint[])[1],
        output_tokens = output_tokens + ($12::bigint[])[2],
        cache_read_input_tokens = cache_read_input_tokens + ($12::bigint[])[3],
        cache_creation_input_tokens = cache_creation_input_tokens + ($12::bigint[])[4],
        crashes = CASE WHEN $13::boolean THEN 0 ELSE crashes END,
        owner = CASE WHEN $14::boolean THEN NULL ELSE owner END,
        wake_at = CASE WHEN $14::boolean OR $15::float8 IS NOT NULL
            THEN statement_timestamp() + $15::float8 * interval '1 second' ELSE wake_at END
    WHERE id = $1 AND ($2::bigint IS NULL OR (epoch = $2 AND owner IS NOT NULL AND revision = $3::bigint))
    RETURNING key, id, workspace, epoch, revision, length, updated_at
), logged AS (
    INSERT INTO events (session, workspace, position, processed_at, id, type, body)
    SELECT session.key, session.workspace,
        session.length - cardinality($4::text[]) + n - 1,
        session.updated_at - (cardinality($4::text[]) - n) * interval '1 microsecond',
        ($4::text[])[n], ($5::text[])[n], ($6::bytea[])[n]
    FROM session, generate_series(1, cardinality($4::text[])) AS n
), taken AS (
    DELETE FROM inbox
    WHERE cardinality($16::text[]) > 0 AND session = (SELECT key FROM session) AND id = ANY ($16)
)
SELECT id, epoch, revision, length, updated_at FROM session;

-- name: why_not_appended
-- An append is known by the id of its last entry ($3).
SELECT epoch = $2 AND owner IS NOT NULL AS owned,
    (SELECT position FROM events WHERE events.id = $3 AND session = key) AS logged_at
FROM sessions WHERE id = $1;

-- name: event_position
SELECT position FROM events WHERE id = $2 AND session = $1;

-- name: event_types
SELECT id, type FROM events WHERE id = ANY ($2::text[]) AND session = $1;

-- name: log_heads
SELECT key, id, length, archived_at IS NOT NULL AS archived FROM sessions WHERE id = ANY ($1::text[]);

-- name: enqueue
INSERT INTO inbox (session, workspace, id, type, body)
SELECT $1, $2, * FROM unnest($3::text[], $4::text[], $5::bytea[]);

-- name: inbox_size
SELECT count(*), coalesce(sum(octet_length(body)), 0) AS bytes FROM inbox WHERE session = $1;
