-- name: heartbeat
WITH beat AS (
    INSERT INTO harnesses VALUES ($1, now()) ON CONFLICT (id) DO UPDATE SET beat_at = now()
)
SELECT id, epoch, revision FROM sessions WHERE owner = $1;

-- name: claim
-- A session with $3 crashes or more is a suspect. A harness runs one suspect at a time, so that
-- the next crash counts against that suspect and no other.
-- $5 names a harness of the workspace $6, or is '' for the built-in one, which serves every workspace.
WITH ordinary AS (
    SELECT key FROM sessions WHERE owner IS NULL AND wake_at <= now() AND crashes < $3
        AND harness = $5 AND ($5 = '' OR workspace = $6)
    ORDER BY wake_at LIMIT $2 FOR NO KEY UPDATE SKIP LOCKED
), suspect AS (
    SELECT key FROM sessions WHERE owner IS NULL AND wake_at <= now() AND crashes >= $3
        AND harness = $5 AND ($5 = '' OR workspace = $6)
        AND NOT EXISTS (SELECT FROM sessions WHERE owner = $1 AND crashes >= $3)
    ORDER BY wake_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
)
UPDATE sessions SET owner = $1, epoch = nextval('epochs')
WHERE key = ANY (ARRAY(SELECT key FROM ordinary UNION ALL SELECT key FROM suspect))
    AND EXISTS (SELECT FROM harnesses WHERE id = $1 AND beat_at > now() - $4::interval)
RETURNING id, epoch, crashes, lost_at;

-- name: settle_losses
UPDATE sessions SET lost_at = NULL WHERE id = ANY ($1::text[]);

-- name: has_other_harness
-- Of the built-in kind: the id of a workspace's own has a slash.
SELECT EXISTS (SELECT FROM harnesses WHERE id <> $1 AND id NOT LIKE '%/%' AND beat_at > now() - $2::interval);

-- name: forget_harness
DELETE FROM harnesses WHERE id = $1;

-- name: forget_silent_harnesses
DELETE FROM harnesses WHERE beat_at <= now() - $1::interval RETURNING id;

-- name: free_ownerless
-- Locks in the order that batches of appends do, so that the two cannot deadlock.
WITH ownerless AS (
    SELECT key FROM sessions
    WHERE owner IS NOT NULL AND owner NOT IN (SELECT id FROM harnesses)
    ORDER BY id FOR NO KEY UPDATE
)
UPDATE sessions SET owner = NULL, wake_at = now(), crashes = crashes + 1, lost_at = now()
WHERE key = ANY (ARRAY(SELECT key FROM ownerless))
RETURNING id;

-- name: leased_session
SELECT sessions.*, coalesce(own_agent, agent_versions.document) AS agent,
    ARRAY(SELECT ROW(id, type, body) FROM inbox WHERE session = key ORDER BY number) AS inbox,
    ARRAY(
        SELECT ROW(id, name, description, networking, tools) FROM hands
        WHERE holder = key AND held_until IS NULL ORDER BY name <> 'main', name
    ) AS hands,
    ARRAY(SELECT ROW(id, kind, document) FROM resources WHERE session = key ORDER BY created_at) AS resources,
    (SELECT cap_standing FROM workspaces WHERE workspaces.key = sessions.workspace),
    (SELECT max(position) FROM events WHERE session = key AND type = 'state.snapshot') AS snapshot_at
FROM sessions JOIN agent_versions ON (agent_versions.agent_id, version) = (sessions.agent_id, agent_version)
WHERE id = $1 AND epoch = $2 AND owner IS NOT NULL;
