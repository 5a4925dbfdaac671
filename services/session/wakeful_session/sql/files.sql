-- name: hold_blobs
SELECT hash FROM blobs WHERE workspace = $1 AND hash = ANY ($2::bytea[]) ORDER BY hash FOR KEY SHARE;

-- name: file_chunks
SELECT workspace, hashes[$2::integer + 1 : $2 + $3::integer] AS hashes FROM files WHERE id = $1;

-- name: copy_file
-- It keeps the workspace of its blobs, which for a built-in skill is the operator's.
INSERT INTO files (id, workspace, document, kind, session, hashes)
SELECT $2, workspace, document, $3, $4, hashes FROM (SELECT * FROM files WHERE id = $1 FOR KEY SHARE) AS original
RETURNING id;

-- name: remove_expired_files
DELETE FROM files WHERE id IN (SELECT id FROM files WHERE expires_at <= now() LIMIT 100 FOR UPDATE SKIP LOCKED);

-- name: mark_deleted
-- For an older SDK that deletes as it pages, and then asks for the files after this one.
INSERT INTO files (id, workspace, created_at, document, kind, hashes, archived_at, expires_at)
VALUES ($1, $2, $3, '{}', 'upload', '{}', now(), now() + interval '1 hour');

-- name: hide_output
-- It is still in its sandbox, and must not be listed again until it changes there.
UPDATE files SET archived_at = now() WHERE id = $1;

-- name: outputs_of
SELECT place, hashes FROM files WHERE session = $1 AND place IS NOT NULL;

-- name: add_outputs
INSERT INTO files (id, workspace, document, kind, session, place, hashes) VALUES ($1, $2, $3, 'output', $4, $5, $6)
ON CONFLICT DO NOTHING;

-- name: remove_outputs
DELETE FROM files WHERE session = $1 AND place = ANY ($2::text[]);

-- name: mounts
SELECT resources.id, kind, document, file_id FROM resources JOIN hands ON holder = session
WHERE hands.id = $1 AND name = 'main' AND held_until IS NULL AND kind <> 'github_repository' ORDER BY created_at;

-- name: mount
SELECT resources.workspace, resources.document, file_id, sessions.id AS session_id
FROM resources JOIN sessions ON key = session JOIN hands ON holder = session
WHERE hands.id = $1 AND held_until IS NULL AND resources.id = $2;
