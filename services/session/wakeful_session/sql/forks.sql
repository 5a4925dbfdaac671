-- name: end_of_request
-- If the event at $2 is inside a model request, where that ends. A reply is taken whole or not at all.
SELECT position FROM (
    SELECT position, type FROM events WHERE session = $1 AND position >= $2
        AND thread_id IS NOT DISTINCT FROM (SELECT thread_id FROM events WHERE session = $1 AND position = $2)
        AND type IN ('span.model_request_start', 'span.model_request_end') ORDER BY position LIMIT 1
) AS next WHERE type = 'span.model_request_end';

-- name: fork_session
INSERT INTO sessions (
    id, workspace, agent_id, agent_version, own_agent, document, forked_from, length, budget,
    environment_id, networking, is_self_hosted, vault_ids, thread_id, updated_at
)
SELECT $2, workspace, $3, $4, $5, $6, $7, $8, $9,
    environment_id, networking, is_self_hosted, vault_ids, thread_id, greatest(now(), updated_at)
FROM sessions WHERE key = $1 RETURNING key;

-- name: fork_events
INSERT INTO events (session, position, processed_at, workspace, format, id, type, thread_id, is_shared, body)
SELECT $2, position, processed_at, workspace, format, id, type, thread_id, is_shared, body
FROM events WHERE session = $1 AND position < $3;

-- name: hands_held_before
SELECT id, name, checkpoint, held_from, CASE WHEN held_until < $2 THEN held_until END AS held_until
FROM hands WHERE holder = $1 AND held_from < $2;

-- name: last_logged_checkpoint
-- Its body begins with the name of its hand.
SELECT body FROM events WHERE session = $1 AND position >= $2 AND position < $3
    AND type IN ('sandbox.checkpoint', 'sandbox.added') AND substring(body FOR octet_length($4::bytea)) = $4
ORDER BY position DESC LIMIT 1;

-- name: checkpoint
SELECT id, number, created_at FROM checkpoints WHERE workspace = $1 AND id = $2;

-- name: inherited_checkpoints
SELECT hands.id AS hand_id, checkpoints.id, number, checkpoints.created_at
FROM sessions JOIN hands ON holder = sessions.key JOIN checkpoints ON checkpoints.id = checkpoint
WHERE sessions.workspace = $1 AND sessions.id = $2 AND held_until IS NULL AND hand <> hands.id
    AND (incarnation = 0 OR name = $3);

-- name: start_from_checkpoint
UPDATE hands SET checkpoint = checkpoints.id, checkpoint_number = number FROM checkpoints
WHERE hands.id = $1 AND checkpoints.id = $2 AND checkpoints.workspace = hands.workspace RETURNING true;

-- name: last_position_of
SELECT position FROM events WHERE session = $1 AND position < $2 AND type = ANY ($3::text[]) AND thread_id IS NULL
ORDER BY position DESC LIMIT 1;

-- name: events_of_types
SELECT id, type, body FROM events
WHERE session = $1 AND position >= $2 AND position < $3 AND type = ANY ($4::text[]) AND thread_id IS NULL
ORDER BY position;
