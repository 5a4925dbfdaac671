-- name: lapsed_work
SELECT id, session_id FROM work_items WHERE environment_id = $1 AND state <> 'stopped' AND (
    coalesce(latest_heartbeat_at, acknowledged_at) + make_interval(secs => ttl_seconds) < now()
    OR (state = 'queued' AND EXISTS (SELECT FROM sessions WHERE id = session_id AND archived_at IS NOT NULL))
);

-- name: sessions_without_a_worker
-- The pause keeps a worker that cannot serve a session from spinning on it.
SELECT id FROM sessions, LATERAL (SELECT max(stopped_at) AS stopped_at FROM work_items WHERE session_id = sessions.id) AS last
WHERE environment_id = $1 AND is_self_hosted AND (status = 'running' OR stop_reason = 'requires_action')
    AND archived_at IS NULL AND NOT EXISTS (SELECT FROM work_items WHERE session_id = sessions.id AND state <> 'stopped')
    AND coalesce(stopped_at < now() - interval '1 second', true)
    AND (coalesce(updated_at > stopped_at, true) OR EXISTS (SELECT FROM unnest(open_calls) AS call WHERE call ^@ 'worker:'));

-- name: queue_work
INSERT INTO work_items (id, workspace, document, environment_id, session_id)
SELECT $1, workspace, '{"metadata":{}}', environment_id, id FROM sessions WHERE id = $2 FOR KEY SHARE
ON CONFLICT DO NOTHING;

-- name: offer_work
UPDATE work_items SET polled_at = now() WHERE id = (
    SELECT id FROM work_items WHERE environment_id = $1 AND state = 'queued'
        AND coalesce(polled_at <= now() - $2::interval, true)
    ORDER BY created_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
) RETURNING *;

-- name: issue_work_token
-- That of an earlier poll stops working.
INSERT INTO api_keys (id, workspace, name, role, environment_id, sha256, work_id, issued_by)
VALUES ($1, $2, $1, 'worker', $3, $4, $1, $5)
ON CONFLICT (id) DO UPDATE SET sha256 = excluded.sha256, issued_by = excluded.issued_by;

-- name: note_polling_worker
WITH forgotten AS (
    DELETE FROM polling_workers WHERE (environment_id, id) IN (
        SELECT environment_id, id FROM polling_workers
        WHERE environment_id = $1 AND id <> $2 AND polled_at < now() - interval '1 minute' FOR UPDATE SKIP LOCKED
    )
)
INSERT INTO polling_workers VALUES ($1, $2, now()) ON CONFLICT (environment_id, id) DO UPDATE SET polled_at = now();

-- name: work_stats
SELECT count(*) FILTER (WHERE polled_at IS NULL) AS depth, count(polled_at) AS pending, min(created_at) AS oldest,
    (SELECT count(*) FROM polling_workers WHERE environment_id = $1 AND polled_at > now() - interval '30 seconds') AS workers
FROM work_items WHERE environment_id = $1 AND state = 'queued';

-- name: extend_work
UPDATE work_items SET state = 'active', ttl_seconds = coalesce($2, ttl_seconds), latest_heartbeat_at = clock_timestamp(),
    acknowledged_at = coalesce(acknowledged_at, now()), started_at = coalesce(started_at, now())
WHERE id = $1 RETURNING *;

-- name: stop_work
UPDATE work_items SET state = $2, stop_requested_at = coalesce(stop_requested_at, now()),
    stopped_at = CASE WHEN $2 = 'stopped' THEN now() END
WHERE id = $1 RETURNING *;

-- name: end_work_tokens
-- A worker that has stopped still has its memories to save.
DELETE FROM api_keys USING work_items WHERE work_id = work_items.id AND stopped_at < now() - interval '5 minutes';
