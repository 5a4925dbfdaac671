-- name: beat_as_replica
-- Returns the others that have beaten within $3, and forgets those that have long been silent.
WITH beat AS (
    INSERT INTO session_replicas VALUES ($1, $2, now()) ON CONFLICT (id) DO UPDATE SET beat_at = now()
), forgotten AS (
    DELETE FROM session_replicas WHERE id IN (
        SELECT id FROM session_replicas WHERE id <> $1 AND beat_at < now() - interval '1 hour' FOR UPDATE SKIP LOCKED
    )
)
SELECT id, url FROM session_replicas WHERE id <> $1 AND beat_at > now() - $3::interval;

-- name: forget_replica
DELETE FROM session_replicas WHERE id = $1;
