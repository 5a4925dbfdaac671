-- name: add_hand
INSERT INTO hands (id, workspace, holder)
SELECT $2, workspace, key FROM sessions WHERE id = $1 AND archived_at IS NULL
ON CONFLICT (holder) DO NOTHING;

-- name: hand
SELECT hands.id, sessions.id AS session_id, epoch AS fence, incarnation, boot_id, since
FROM hands JOIN sessions ON key = holder WHERE sessions.id = $1 AND archived_at IS NULL;

-- name: record_incarnation
-- No call can have reached a hand before its first incarnation.
UPDATE hands SET incarnation = incarnation + 1, boot_id = $3,
    since = CASE WHEN incarnation = 0 THEN 0 ELSE (SELECT length FROM sessions WHERE key = holder) END
WHERE id = $1 AND incarnation = $2;

-- name: holders
SELECT hands.id, sessions.id FROM hands JOIN sessions ON key = holder
WHERE hands.id = ANY ($1::text[]) AND archived_at IS NULL;
