-- name: gauges
-- Each part reads a partial index, so idle sessions cost nothing. The id of a workspace's own harness has a slash.
SELECT * FROM (
    SELECT count(*) FILTER (WHERE status = 'running') AS running,
        count(*) FILTER (WHERE status = 'rescheduling') AS rescheduling,
        count(*) FILTER (WHERE crashes >= $2) AS suspects,
        coalesce(array_agg(id ORDER BY updated_at) FILTER (
            WHERE status = 'running' AND harness = '' AND updated_at < now() - $1::interval
        ), '{}') AS stuck
    FROM sessions WHERE status <> 'idle'
) AS active, (
    SELECT count(*) FILTER (WHERE harness = '') AS queued,
        count(*) FILTER (WHERE harness <> '') AS queued_for_own,
        extract(epoch FROM now() - min(wake_at) FILTER (WHERE harness = '')) AS queue_age,
        extract(epoch FROM now() - min(wake_at) FILTER (WHERE harness <> '')) AS queue_age_for_own
    FROM sessions WHERE owner IS NULL AND wake_at <= now()
) AS queue, (
    SELECT count(*) AS harnesses, greatest(extract(epoch FROM now() - min(beat_at)), 0) AS heartbeat_age
    FROM harnesses WHERE id NOT LIKE '%/%'
) AS beats;

-- name: turn_start
-- The position after the last end of a turn before $2. The `+ 0` keeps the planner to the index of types.
SELECT coalesce(max(position + 0) + 1, 0) FROM events
WHERE session = (SELECT key FROM sessions WHERE id = $1) AND type = 'session.status_idle' AND position + 0 < $2
    AND body NOT LIKE '{"stop_reason":{"type":"requires_action"%';

-- name: ended_turn
-- The turn at the positions from $2 up to $3.
SELECT agent_id, agent_version, coalesce(own_agent, agent_versions.document) AS agent,
    (
        SELECT processed_at FROM events
        WHERE session = key AND position >= $2 AND position < $3 AND type = 'session.status_running'
        ORDER BY position LIMIT 1
    ) AS started_at
FROM sessions JOIN agent_versions USING (agent_id)
WHERE id = $1 AND version = agent_version;
