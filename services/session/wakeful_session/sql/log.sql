-- name: append
-- The function is in the migrations.
SELECT * FROM append_v3($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18);

-- name: why_not_appended
-- An append is known by the id of its last entry ($3).
SELECT epoch = $2 AND owner IS NOT NULL AS owned,
    (SELECT position FROM events WHERE events.id = $3 AND session = key) AS logged_at
FROM sessions WHERE id = $1;

-- name: event_position
SELECT position FROM events WHERE id = $2 AND session = $1;

-- name: event_types
SELECT id, type, coalesce(thread_id, '') AS thread FROM events WHERE id = ANY ($2::text[]) AND session = $1;

-- name: log_heads
SELECT key, id, length, archived_at IS NOT NULL AS archived FROM sessions WHERE id = ANY ($1::text[]);

-- name: enqueue
INSERT INTO inbox (session, workspace, id, type, body)
SELECT $1, $2, * FROM unnest($3::text[], $4::text[], $5::bytea[]);

-- name: inbox_size
SELECT count(*), coalesce(sum(octet_length(body)), 0) AS bytes FROM inbox WHERE session = $1;

-- name: sandbox_call
SELECT position, body FROM events
WHERE id = $2 AND session = $1 AND type IN ('agent.tool_use', 'client.tool_use', 'job.tool_use', 'project.tool_use');
