-- name: unsettled_dreams
-- Those that have begun come first, so that a slow start holds up no cancellation in its round.
SELECT * FROM dreams WHERE NOT is_settled ORDER BY status = 'pending', created_at;

-- name: dream_writing_in_place
SELECT id FROM dreams WHERE input_store_id = $1 AND is_in_place AND NOT is_settled;

-- name: end_dream
UPDATE dreams SET status = $2, error = $3, ended_at = now(), is_settled = session_id IS NULL
WHERE id = $1 AND ended_at IS NULL;

-- name: first_missing_session
SELECT wanted FROM unnest($2::text[]) AS wanted
WHERE NOT EXISTS (SELECT FROM sessions WHERE id = wanted AND workspace = $1) LIMIT 1;

-- name: how_dream_session_went
-- Whether it was interrupted, and its last error.
SELECT EXISTS (SELECT FROM events WHERE session = $1 AND type = 'user.interrupt'),
    (SELECT body FROM events WHERE session = $1 AND type = 'session.error' ORDER BY position DESC LIMIT 1);
