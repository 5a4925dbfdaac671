-- name: survey_memory_paths
-- For each of the paths $2, the memory there, and one other than $3 that is above or below it. "0" follows "/".
SELECT wanted.path, here.id, here.sha256, other.id AS overlapping_id, other.path AS overlapping_path
FROM unnest($2::text[]) WITH ORDINALITY AS wanted (path, number)
LEFT JOIN LATERAL (SELECT id, sha256 FROM memories WHERE store_id = $1 AND path = wanted.path LIMIT 1) AS here ON true
LEFT JOIN LATERAL (
    SELECT above.* FROM string_to_array(wanted.path, '/') AS parts, generate_series(2, cardinality(parts) - 1) AS n,
    LATERAL (
        SELECT id, path FROM memories
        WHERE store_id = $1 AND path = array_to_string(parts[:n], '/') AND id <> $3 LIMIT 1
    ) AS above
    UNION ALL (
        SELECT id, path FROM memories
        WHERE store_id = $1 AND path > wanted.path || '/' AND path < wanted.path || '0' AND id <> $3
        ORDER BY path LIMIT 1
    )
    LIMIT 1
) AS other ON true
ORDER BY number;

-- name: write_memories
-- An edit takes two revisions, for the path it leaves and the one it takes, so that no two paths share one.
WITH store AS (
    UPDATE memory_stores SET revision = revision + 2 * cardinality($4::text[]) WHERE id = $1
    RETURNING workspace, revision - 2 * cardinality($4::text[]) AS earlier_revision
), edits AS (
    SELECT edit.*, workspace, earlier_revision + 2 * number AS revision, clock_timestamp() AS moment,
        encode(sha256(content), 'hex') AS sha256
    FROM store, unnest($4::text[], $5::text[], $6::text[], $7::text[], $8::bytea[], $9::text[])
        WITH ORDINALITY AS edit (version_id, memory_id, operation, path, content, vacates, number)
), versions AS (
    INSERT INTO memory_versions (
        id, workspace, store_id, memory_id, revision, created_at, operation, api_key_id, session_id,
        path, sha256, content
    )
    SELECT version_id, workspace, $1, memory_id, revision, moment, operation, $2, $3, path, sha256, content FROM edits
), vacated AS (
    INSERT INTO vacated_memory_paths SELECT $1, vacates, revision - 1 FROM edits WHERE vacates IS NOT NULL
), occupied AS (
    DELETE FROM vacated_memory_paths
    WHERE store_id = $1 AND path = ANY (ARRAY(SELECT path FROM edits WHERE content IS NOT NULL))
), deleted AS (
    DELETE FROM memories WHERE id = ANY (ARRAY(SELECT memory_id FROM edits WHERE content IS NULL))
)
INSERT INTO memories (id, workspace, store_id, path, version_id, revision, sha256, size, created_at, updated_at)
SELECT memory_id, workspace, $1, path, version_id, revision, sha256, length(content), moment, moment
FROM edits WHERE content IS NOT NULL
ON CONFLICT (id) DO UPDATE SET (path, version_id, revision, sha256, size, updated_at)
    = (excluded.path, excluded.version_id, excluded.revision, excluded.sha256, excluded.size, excluded.updated_at);

-- name: list_memories
-- $5 items under the prefix $2, from $3 on. With $4, a folder is one item, and the walk jumps over what it holds.
WITH RECURSIVE walk (number, id, folder, next) AS (
    SELECT 0, NULL::text COLLATE "C", NULL::text COLLATE "C", greatest($2::text COLLATE "C", $3::text)
    UNION ALL
    SELECT number + 1, found.id, folded.name || '/', coalesce(folded.name || '0', path || chr(1))
    FROM walk, LATERAL (
        SELECT id, path FROM memories WHERE store_id = $1 AND path >= next AND path < left($2, -1) || '0'
        ORDER BY path LIMIT 1
    ) AS found, LATERAL (
        SELECT CASE WHEN $4 THEN $2 || substring(substr(path, length($2) + 1) FROM '^([^/]+)/') END AS name
    ) AS folded
    WHERE number < $5
)
SELECT folder, next, memory.*,
    CASE WHEN $6 AND folder IS NULL THEN (SELECT content FROM memory_versions WHERE id = version_id) END AS content
FROM walk, LATERAL (SELECT * FROM memories WHERE id = walk.id LIMIT 1) AS memory ORDER BY number;

-- name: memory_changes
-- The paths that changed after revision $2 and up to $3: at most $4, and about $5 bytes.
WITH changed AS (
    (
        SELECT revision, path, version_id, size FROM memories
        WHERE store_id = $1 AND revision > 0 AND revision > $2 AND revision <= $3 ORDER BY revision LIMIT $4 + 1
    ) UNION ALL (
        SELECT revision, path, NULL, 0 FROM vacated_memory_paths
        WHERE store_id = $1 AND revision > $2 AND revision <= $3 ORDER BY revision LIMIT $4 + 1
    )
), measured AS (
    SELECT *, row_number() OVER earlier AS number, sum(size + octet_length(path)) OVER earlier AS bytes,
        lead(revision) OVER earlier IS NULL AS is_last
    FROM changed WINDOW earlier AS (ORDER BY revision)
)
SELECT revision, path, is_last, (SELECT content FROM memory_versions WHERE id = version_id)
FROM measured WHERE number <= $4 AND bytes <= $5 ORDER BY revision;

-- name: memories_unchanged_since
-- What is at each of the paths $2, unless it was written after revision $3.
SELECT wanted.path, (SELECT content FROM memory_versions WHERE id = version_id)
FROM unnest($2::text[]) AS wanted (path) LEFT JOIN memories ON store_id = $1 AND memories.path = wanted.path
WHERE coalesce(revision, 0) <= $3;

-- name: memories_written_by_session
SELECT DISTINCT ON (path) path, sha256 FROM memory_versions
WHERE session_id = $2 AND revision > $3 AND store_id = $1 ORDER BY path, revision DESC;

-- name: redact_memory_version
UPDATE memory_versions SET path = NULL, sha256 = NULL, content = NULL, redacted_at = now(), redacted_by = $2
WHERE id = $1;
