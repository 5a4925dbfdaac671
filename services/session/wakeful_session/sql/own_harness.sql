-- name: leases_and_interrupts
SELECT id AS session_id, epoch,
    EXISTS (SELECT FROM inbox WHERE session = key AND type = 'user.interrupt') AS is_interrupted
FROM sessions WHERE owner = $1 ORDER BY epoch;

-- name: unanswered_calls
-- Only the last reply can have any. What is said of a call begins with its id.
WITH recent AS (
    SELECT id, type, position, body FROM events WHERE session = $1 AND thread_id IS NULL AND position > (
        SELECT position FROM events WHERE session = $1 AND type = 'span.model_request_start' AND thread_id IS NULL
        ORDER BY position DESC LIMIT 1
    )
), said AS MATERIALIZED (
    SELECT type, position, split_part(encode(substring(body FOR 200), 'escape'), '"', 4) AS call_id
    FROM recent WHERE type IN ('call.started', 'agent.tool_result')
)
SELECT id, body, (SELECT position FROM said WHERE call_id = id) AS started_at
FROM recent WHERE type = 'agent.tool_use' AND id NOT IN (SELECT call_id FROM said WHERE type = 'agent.tool_result')
ORDER BY position;

-- name: last_body_beginning
SELECT body FROM events WHERE session = $1 AND type = ANY ($2::text[])
    AND substring(body FOR octet_length($3::bytea)) = $3
ORDER BY position DESC LIMIT 1;

-- name: interrupted_and_unclaimed
SELECT sessions.*, coalesce(own_agent, agent_versions.document) AS agent
FROM sessions JOIN agent_versions ON (agent_versions.agent_id, version) = (sessions.agent_id, agent_version)
WHERE harness <> '' AND owner IS NULL AND wake_at <= now() - $1::interval
    AND EXISTS (SELECT FROM inbox WHERE session = key AND type = 'user.interrupt')
LIMIT 100 FOR NO KEY UPDATE OF sessions SKIP LOCKED;

-- name: whole_inbox
SELECT id, type, body FROM inbox WHERE session = $1 ORDER BY number;
