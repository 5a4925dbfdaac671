-- name: exported_hands
SELECT hands.*, document AS environment FROM hands JOIN environments ON environments.id = environment_id
WHERE holder = $1 ORDER BY held_from, name <> 'main', name;

-- name: exported_resources
SELECT resources.kind, resources.document, has_token, file_id, files.document AS file, hashes
FROM resources LEFT JOIN files ON files.id = file_id WHERE resources.session = $1 ORDER BY resources.created_at;

-- name: exported_checkpoint_keys
-- Those named in $2, and all that they build on.
WITH RECURSIVE chain AS (
    SELECT key, parent FROM checkpoints WHERE workspace = $1 AND id = ANY ($2::text[])
    UNION
    SELECT earlier.* FROM chain, LATERAL (SELECT key, parent FROM checkpoints WHERE id = chain.parent LIMIT 1) AS earlier
)
SELECT ARRAY(SELECT key FROM chain JOIN checkpoints USING (key) ORDER BY number);

-- name: exported_checkpoints
SELECT id, parent, number, manifest, ARRAY(SELECT hash FROM checkpoint_blobs WHERE checkpoint = key) AS hashes
FROM checkpoints WHERE key = ANY ($1::bigint[]) ORDER BY number;

-- name: exported_hashes
-- Of the checkpoints $2, and of the files of the session $3, end to end. A pack's come together, to be read together.
SELECT coalesce(string_agg(hash, '' ORDER BY pack, start, hash), '') FROM (
    SELECT hash FROM checkpoint_blobs WHERE checkpoint = ANY ($2::bigint[])
    UNION SELECT unnest(hashes) FROM files WHERE session = $3 AND kind <> 'skill'
) AS named, LATERAL (SELECT pack, start FROM blobs WHERE workspace = $1 AND blobs.hash = named.hash LIMIT 1) AS blob;

-- name: import_blobs
-- Unlike store_blobs_v1 it locks no row that exists, which would hold up other sessions until the import ends.
INSERT INTO blobs SELECT $1, hash, now(), data FROM unnest($2::bytea[], $3::bytea[]) AS blob (hash, data)
ORDER BY hash ON CONFLICT DO NOTHING;

-- name: import_checkpoint
-- Returns no row unless its parent is there, with a lower number.
WITH saved AS (
    INSERT INTO checkpoints (workspace, hand, id, parent, number, manifest)
    SELECT $1, $2, $3, $4::text, $5::bigint, $6
    WHERE $4 IS NULL OR EXISTS (SELECT FROM checkpoints WHERE id = $4 AND number < $5) RETURNING key, workspace
), named AS (
    INSERT INTO checkpoint_blobs SELECT key, workspace, unnest($7::bytea[]) FROM saved
)
SELECT true FROM saved;

-- name: import_events
INSERT INTO events (session, workspace, position, processed_at, id, type, thread_id, is_shared, body)
SELECT $1, $2, * FROM unnest(
    $3::bigint[], $4::timestamptz[], $5::text[], $6::text[], $7::text[], $8::boolean[], $9::bytea[]
);

-- name: has_repeated_event
SELECT count(DISTINCT id) < count(*) FROM events WHERE session = $1;
