-- name: fleet_rows
-- Only the start of each body, and only the end of each log, so that a row costs the same whatever its session did.
SELECT sessions.*, {progress_and_waits},
    (SELECT greatest(extract(epoch FROM now() - beat_at), 0)::float8 FROM harnesses WHERE id = owner) AS heartbeat_age,
    (
        SELECT substring(document FOR 2000) FROM agent_versions
        WHERE agent_id = sessions.agent_id AND version = agent_version
    ) AS agent_head,
    ARRAY(
        SELECT ROW(split_part(open_call, ':', 1), substring(body FOR 1000), processed_at)
        FROM unnest(open_calls[:20]) WITH ORDINALITY AS open_call, LATERAL (
            SELECT body, processed_at FROM events
            WHERE id = split_part(open_call, ':', 2) COLLATE "C" AND session = key LIMIT 1
        ) AS call ORDER BY ordinality
    ) AS open_heads,
    ARRAY(
        SELECT ROW(id, type, thread_id, CASE
            WHEN type = 'user.tool_result' THEN substring(body FROM octet_length(body) - 60) ELSE substring(body FOR 1000)
        END, processed_at) FROM (
            SELECT * FROM events WHERE session = key AND position >= length - 200 ORDER BY position DESC LIMIT 200
        ) AS tail WHERE type = ANY ($2::text[]) AND archived_at IS NULL
        ORDER BY position DESC LIMIT CASE WHEN status = 'running' THEN 50 ELSE 5 END
    ) AS recent
FROM sessions WHERE key = ANY ($1::bigint[]);

-- name: usage_buckets
-- The last $3 buckets of the width $2.
WITH starts AS (
    SELECT date_bin($2, now(), 'epoch') - back * $2 AS start FROM generate_series(0, $3::integer - 1) AS back
), sums AS (
    SELECT date_bin($2, start, 'epoch') AS start, sum(requests) AS requests, sum(cost) AS cost,
        sum(input_tokens) AS input_tokens, sum(output_tokens) AS output_tokens
    FROM recent_usage WHERE workspace = $1 AND start >= (SELECT min(start) FROM starts) GROUP BY 1
)
SELECT start, coalesce(requests, 0)::bigint AS model_requests, coalesce(cost, 0)::float8 / 1e6 AS cost_usd,
    coalesce(input_tokens, 0)::bigint AS input_tokens, coalesce(output_tokens, 0)::bigint AS output_tokens
FROM starts LEFT JOIN sums USING (start) ORDER BY start;

-- name: forget_old_usage
DELETE FROM recent_usage WHERE start < now() - $1::interval;

-- name: event_time
SELECT processed_at FROM events WHERE session = $1 AND position = $2;

-- name: timeline_events
-- Enough of the types $5 to word them, and of the types $6 to know which call they are about.
SELECT position, id, type, thread_id, CASE
    WHEN type = 'session.error' THEN substring(body FOR 20000)
    WHEN type = 'user.tool_result' THEN substring(body FROM octet_length(body) - 60) -- A worker's ends with the id.
    WHEN type = ANY ($5::text[]) THEN substring(body FOR 400)
    WHEN type = ANY ($6::text[]) THEN substring(body FOR 60)
END, processed_at
FROM events WHERE session = $1 AND position >= $2 AND position < $3 AND type = ANY ($4::text[]) ORDER BY position;

-- name: last_counted_request
-- One that failed or was interrupted early has no tokens.
SELECT body FROM events WHERE session = $1 AND position < $2 AND type = 'span.model_request_end' AND thread_id IS NULL
    AND convert_from(body, 'UTF8') ~ '_tokens":[1-9]'
ORDER BY position DESC LIMIT 1;

-- name: merge_session_counts
-- Of the workspaces that have more than $1 rows.
WITH merged AS (
    DELETE FROM session_counts
    WHERE workspace = ANY (ARRAY(SELECT workspace FROM session_counts GROUP BY workspace HAVING count(*) > $1))
    RETURNING *
)
INSERT INTO session_counts SELECT workspace, sum(sessions), sum(archived) FROM merged GROUP BY workspace;
